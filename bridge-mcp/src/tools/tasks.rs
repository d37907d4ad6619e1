//! Tools that hand work to Harness and fetch its outcome.

use std::{path::PathBuf, sync::Arc, time::Duration};

use bridge_core::{ErrorCode, Failure, TaskId, text};
use bridge_tasks::{OnApproval, Status, Task, TaskRequest, Until, Wait};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Bridge, Tool, waiting};
use crate::{
    call,
    page::{self, Paging, merged},
    registry::Effect::{Acts, Reads},
    reply::Reply,
};

const SUMMARY_SIZE: usize = 300;

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "agent_run",
            Acts,
            agent_run,
            "Hand a coding task to DeepSeek Harness, an agent with a shell and files, and wait for its \
             result. It cannot see this conversation: put what it must know in context. If status is \
             queued or running, the task goes on: call task_result, and do not send it again. If it is \
             needs_input, answer what is in pending.",
        ),
        Tool::new(
            "task_inbox",
            Acts,
            task_inbox,
            "Like agent_run, but returns the taskId at once. For long work, or several tasks before one \
             task_wait. Tasks survive restarts.",
        ),
        Tool::new(
            "task_result",
            Reads,
            task_result,
            "A task's status, and its result once it has ended. Pass waitMs instead of polling.",
        ),
        Tool::new(
            "task_wait",
            Reads,
            task_wait,
            "Blocks until tasks end or one needs input, and sums each up.",
        ),
        Tool::new("task_list", Reads, task_list, "Tasks, newest first."),
        Tool::new(
            "task_cancel",
            Acts,
            task_cancel,
            "Stops a task and all that it started, or what an ended one left running. Its changes, session and partial result stay.",
        ),
        Tool::new(
            "task_steer",
            Acts,
            task_steer,
            "Gives a running task a message, which it sees at its next step.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Submit {
    #[serde(flatten)]
    request: TaskRequest,
    /// How long this call may block. Keep it under your tool timeout.
    wait_ms: Option<u64>,
    /// wait blocks through approvals, for a user who answers in Harness's Web UI.
    on_approval: Option<OnApproval>,
}

async fn submit(bridge: &Bridge, call: Submit, default_wait: Duration) -> Result<Value, Failure> {
    let id = bridge.tasks.submit(TaskRequest { caller_path: call::caller_path(), ..call.request }).await?;
    let how = Wait { on_approval: call.on_approval.unwrap_or_default(), ..Wait::default() };
    waiting::task(bridge, id, how, waiting::limit(call.wait_ms, default_wait)).await
}

async fn agent_run(bridge: Arc<Bridge>, call: Submit) -> Result<Value, Failure> {
    submit(&bridge, call, bridge.wait).await.map(lift_result)
}

async fn task_inbox(bridge: Arc<Bridge>, call: Submit) -> Result<Value, Failure> {
    submit(&bridge, call, Duration::ZERO).await
}

/// Turns a task into the reply of `agent_run`, which has the fields of `result` at the top level.
pub fn lift_result(mut task: Value) -> Value {
    let result = task.as_object_mut().and_then(|fields| fields.shift_remove("result"));
    merged(task, result.unwrap_or_default())
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TaskResult {
    task_id: TaskId,
    /// Block this long for the task to end. Default 0.
    wait_ms: Option<u64>,
    on_approval: Option<OnApproval>,
    /// false: do not return when other tasks need input.
    attention: Option<bool>,
}

async fn task_result(bridge: Arc<Bridge>, call: TaskResult) -> Result<Value, Failure> {
    let on_approval = call.on_approval.unwrap_or_default();
    let how = Wait { on_approval, ignore_others: call.attention == Some(false), ..Wait::default() };
    waiting::task(&bridge, call.task_id, how, waiting::limit(call.wait_ms, Duration::ZERO)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TaskWait {
    /// Default: all unfinished.
    task_ids: Option<Vec<TaskId>>,
    /// Default all.
    until: Option<Until>,
    wait_ms: Option<u64>,
    attention: Option<bool>,
}

async fn task_wait(bridge: Arc<Bridge>, call: TaskWait) -> Result<Value, Failure> {
    let ids = call.task_ids.filter(|ids| !ids.is_empty()).unwrap_or_else(|| bridge.tasks.unfinished());
    let how = Wait {
        until: call.until.unwrap_or_default(),
        ignore_others: call.attention == Some(false),
        ..Wait::default()
    };
    let mut waited = waiting::wait(&bridge, &ids, how, waiting::limit(call.wait_ms, bridge.wait)).await?;
    // If not all fit, those that call for action must.
    waited.tasks.sort_by_key(|task| {
        (task.status != Status::NeedsInput, task.failure.is_none(), !task.status.is_final())
    });
    let tasks: Vec<_> = waited.tasks.iter().map(summary).collect();
    let tasks = &tasks[..page::fitting(&tasks).0];
    let omitted = Some(ids.len() - tasks.len()).filter(|count| *count > 0);
    let unfinished = waited.tasks.iter().filter(|task| !task.status.is_final()).count();
    Ok(
        json!({"unfinished": unfinished, "tasks": tasks, "omitted": omitted, "attention": waiting::attention(&waited.attention)}),
    )
}

fn summary(task: &Task) -> Value {
    let failure = task.failure.as_ref();
    json!({
        "taskId": task.task_id,
        "status": task.status,
        "title": task.title,
        "error": failure.map(|failure| &failure.error),
        "code": failure.map(|failure| &failure.code),
        "pending": (!task.pending.is_empty()).then_some(&task.pending),
        "refused": task.result.as_ref().map(|report| &report.refused).filter(|refused| !refused.is_empty()),
        "progress": task.progress,
        "worktree": task.worktree,
        "files": task.result.as_ref().and_then(|report| Some(report.files.as_ref()?.len() + report.omitted_files)),
        "summary": task.result.as_ref().map(|report| text::cut(report.summary(), SUMMARY_SIZE)),
    })
}

#[derive(Deserialize, JsonSchema)]
struct TaskList {
    status: Option<Status>,
    cwd: Option<PathBuf>,
    #[serde(flatten)]
    paging: Paging,
}

async fn task_list(
    bridge: Arc<Bridge>,
    TaskList { status, cwd, paging }: TaskList,
) -> Result<Reply, Failure> {
    let listing = bridge.tasks.list(status, cwd.as_deref(), paging.offset(), paging.limit())?;
    let rows = listing.tasks.into_iter().map(|task| {
        json!({
            "id": task.task_id,
            "status": task.status,
            "title": task.title,
            "cwd": task.cwd,
            "sessionId": task.session_id,
            "createdAt": task.created_at,
            "error": task.failure.as_ref().map(|failure| text::cut(&failure.error, SUMMARY_SIZE)),
        })
    });
    Ok(paging.reply(listing.total, "tasks", rows).with(json!({"active": bridge.tasks.load().queue_active})))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TaskCancel {
    task_id: TaskId,
}

async fn task_cancel(bridge: Arc<Bridge>, call: TaskCancel) -> Result<Value, Failure> {
    let (was, task) = bridge.tasks.cancel(&call.task_id).await?;
    let had_ended = task.status.is_final() && task.status != Status::Cancelled;
    let too_late = had_ended && !bridge.tasks.stop_background(&task.task_id).await?;
    let failure = too_late.then(|| {
        Failure::new(
            ErrorCode::AlreadyFinished,
            "nothing to cancel",
            &task.task_id,
            "it has ended",
            "see task_result",
        )
    });
    let next = (!task.status.is_final()).then_some("it is still stopping: task_result, with waitMs");
    Ok(merged(json!({"ok": !too_late, "status": task.status, "was": was, "next": next}), json!(failure)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TaskSteer {
    task_id: TaskId,
    message: String,
}

async fn task_steer(bridge: Arc<Bridge>, call: TaskSteer) -> Result<Value, Failure> {
    bridge.tasks.steer(&call.task_id, call.message).await.map(|()| json!({"ok": true}))
}
