//! Tools that hand work to Harness and fetch its result.

use std::{sync::Arc, time::Duration};

use bridge_api::{
    ErrorCode, Failure, Status, Task, TaskRequest,
    tools::{
        AgentRun, CancelReply, FlatTaskReply, Page, SteerReply, Submission, TaskCancel, TaskInbox, TaskList,
        TaskPage, TaskReply, TaskResult, TaskRetry, TaskRow, TaskSteer, TaskSummary, TaskWait, WaitReply,
    },
};
use bridge_core::text;
use bridge_tasks::{Accepted, TaskFilter, Wait};
use serde::Serialize;

use super::{scope::parse_since, waiting};
use crate::{
    Bridge, call,
    page::{self, Paged},
    tool::{
        Effect::{Acts, Reads},
        Tool,
    },
};

const SUMMARY_SIZE: usize = 300;

pub(super) fn tools() -> Vec<Tool<Bridge>> {
    vec![
        Tool::new(
            Acts,
            agent_run,
            "Hand a coding task to DeepSeek Harness, an agent with a shell and files, and wait for its \
             result. It cannot see this conversation: put what it must know in context. If status is \
             queued or running, the task goes on: call task_result, and do not send it again. If it is \
             needs_input, answer what is in pending.",
        ),
        Tool::new(
            Acts,
            task_inbox,
            "Like agent_run, but returns the taskId at once. For long work, or several tasks before one task_wait.",
        )
        .without_argument_descriptions(),
        Tool::new(
            Reads,
            task_result,
            "A task's status, and its result once it has ended. Pass waitMs instead of polling.",
        ),
        Tool::new(Reads, task_wait, "Blocks until tasks end or one needs input, and sums each up."),
        Tool::paged(task_list, "Tasks, newest first."),
        Tool::new(
            Acts,
            task_cancel,
            "Stops a task and all that it started or left running. Its changes stay.",
        ),
        Tool::new(
            Acts,
            task_retry,
            "Runs an ended task again, with the plan that failed with it. For conflicts and failed checks: its worktree \
             first gets the project's newer state.",
        ),
        Tool::new(Acts, task_steer, "Gives a running task a message, which it sees at its next step."),
    ]
}

async fn submit(
    bridge: &Bridge,
    submission: Submission,
    default_wait: Duration,
) -> Result<TaskReply, Failure> {
    let Submission { request, wait_ms, on_approval, detail } = submission;
    let (intake, limit) = (&bridge.tasks.intake, waiting::limit(wait_ms, default_wait));
    let request = TaskRequest { caller_path: call::caller_path(), ..request };
    let Accepted { id, repeated } = intake.submit(request, !limit.is_zero()).await?;
    let how = Wait {
        on_approval: on_approval.unwrap_or_default(),
        detail: detail.unwrap_or_default(),
        ..Wait::default()
    };
    let reply = waiting::for_task(bridge, id.clone(), how, limit).await?;
    // A call that waits is unanswered from its start, and a repeat of it may have been answered since.
    let was_heard = !call::has_hung_up();
    if was_heard || limit.is_zero() {
        intake.replied(id, was_heard);
    }
    Ok(TaskReply { repeated, ..reply })
}

async fn agent_run(bridge: Arc<Bridge>, AgentRun(submission): AgentRun) -> Result<FlatTaskReply, Failure> {
    submit(&bridge, submission, bridge.default_wait).await.map(FlatTaskReply)
}

async fn task_inbox(bridge: Arc<Bridge>, TaskInbox(submission): TaskInbox) -> Result<TaskReply, Failure> {
    submit(&bridge, submission, Duration::ZERO).await
}

async fn task_result(bridge: Arc<Bridge>, request: TaskResult) -> Result<TaskReply, Failure> {
    let how = Wait {
        on_approval: request.on_approval.unwrap_or_default(),
        ignore_others: request.attention == Some(false),
        outlast_apply: request.attention == Some(false),
        detail: request.detail.unwrap_or_default(),
        ..Wait::default()
    };
    waiting::for_task(&bridge, request.task_id, how, waiting::limit(request.wait_ms, Duration::ZERO)).await
}

async fn task_wait(bridge: Arc<Bridge>, request: TaskWait) -> Result<WaitReply, Failure> {
    let ids =
        request.task_ids.filter(|ids| !ids.is_empty()).unwrap_or_else(|| bridge.tasks.reader.unfinished());
    let how = Wait {
        until: request.until.unwrap_or_default(),
        ignore_others: request.attention == Some(false),
        ..Wait::default()
    };
    let limit = waiting::limit(request.wait_ms, bridge.default_wait);
    let mut waited = waiting::for_tasks(&bridge, &ids, how, limit).await?;
    let unfinished = waited.tasks.iter().filter(|task| !task.status.is_final()).count();
    // Not all may fit, so those that need input come first, then the failed, then the other ended ones.
    waited.tasks.sort_by_key(|task| {
        (task.status != Status::NeedsInput, task.failure.is_none(), !task.status.is_final())
    });
    let mut tasks: Vec<_> = waited.tasks.into_iter().map(task_summary).collect();
    tasks.truncate(page::count_fitting(&tasks));
    let omitted = Some(ids.len() - tasks.len()).filter(|count| *count > 0);
    Ok(WaitReply { unfinished, tasks, omitted, attention: waiting::attention(waited.attention) })
}

fn task_summary(task: Task) -> TaskSummary {
    let report = task.result.as_ref();
    TaskSummary {
        task_id: task.task_id,
        status: task.status,
        title: task.title,
        failure: task.failure,
        pending: task.pending,
        refused: report.map(|report| report.refused.clone()).unwrap_or_default(),
        checks_changed: report.map(|report| report.checks_changed.clone()).unwrap_or_default(),
        progress: task.progress,
        change_state: task.change_state,
        worktree: task.worktree,
        files: report.and_then(|report| Some(report.files.as_ref()?.len() + report.omitted_files)),
        summary: report.map(|report| text::cut(report.summary(), SUMMARY_SIZE).into()),
    }
}

async fn task_list(bridge: Arc<Bridge>, request: TaskList) -> Result<TaskPage, Failure> {
    let TaskList { status, cwd, query, path, since, paging } = request;
    let words = query.iter().flat_map(|query| query.split_whitespace()).map(Into::into).collect();
    let filter =
        TaskFilter { status, cwd, words, path, since: since.as_deref().map(parse_since).transpose()? };
    let listing = bridge.tasks.reader.list(filter, paging.offset(), paging.limit()).await?;
    Ok(TaskPage {
        page: paging.page(listing.tasks.len(), listing.total),
        active: bridge.tasks.reader.load().queue_active,
        tasks: listing.tasks.into_iter().map(task_row).collect(),
    })
}

fn task_row(task: Task) -> TaskRow {
    TaskRow {
        id: task.task_id.clone(),
        task_id: task.task_id,
        status: task.status,
        title: task.title,
        cwd: task.cwd,
        session_id: task.session_id,
        change_state: task.change_state,
        created_at: task.created_at,
        error: task.failure.map(|failure| text::cut(&failure.error, SUMMARY_SIZE).into()),
    }
}

impl Paged for TaskPage {
    fn page_and_rows(&mut self) -> (&mut Page, &mut Vec<impl Serialize>) {
        (&mut self.page, &mut self.tasks)
    }
}

async fn task_cancel(
    bridge: Arc<Bridge>,
    TaskCancel { task_id }: TaskCancel,
) -> Result<CancelReply, Failure> {
    let (was, task) = bridge.tasks.controls.cancel(&task_id).await?;
    let had_ended = task.status.is_final() && task.status != Status::Cancelled;
    let too_late = had_ended && !bridge.tasks.controls.stop_background(&task_id).await?;
    Ok(CancelReply {
        ok: !too_late,
        status: task.status,
        was,
        next: (!task.status.is_final()).then(|| "it is still stopping: task_result, with waitMs".into()),
        failure: too_late.then(|| {
            let (why, fix) = ("it has ended", "see task_result");
            Failure::new(ErrorCode::AlreadyFinished, "nothing to cancel", &task_id, why, fix)
        }),
    })
}

async fn task_retry(
    bridge: Arc<Bridge>,
    TaskRetry { task_id, message, wait_ms }: TaskRetry,
) -> Result<TaskReply, Failure> {
    bridge.tasks.retrier.retry(&task_id, message).await?;
    waiting::for_task(&bridge, task_id, Wait::default(), waiting::limit(wait_ms, Duration::ZERO)).await
}

async fn task_steer(bridge: Arc<Bridge>, request: TaskSteer) -> Result<SteerReply, Failure> {
    bridge.tasks.controls.steer(&request.task_id, request.message).await?;
    Ok(SteerReply { ok: true })
}
