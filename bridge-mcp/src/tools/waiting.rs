//! What every tool that waits for tasks has in common.

use std::time::Duration;

use bridge_api::{
    Failure, Progress, Status, Task,
    tools::{Attention, MAX_WAIT, TaskReply},
};
use bridge_core::TaskId;
use bridge_tasks::{Wait, Waited};

use crate::{Bridge, call};

/// How many other tasks come with what they ask. `approval_list` has the rest.
const ATTENTION_LIMIT: usize = 2;

pub(super) fn limit(wait_ms: Option<u64>, default: Duration) -> Duration {
    wait_ms.map_or(default, Duration::from_millis).min(MAX_WAIT)
}

pub(super) async fn for_tasks(
    bridge: &Bridge,
    ids: &[TaskId],
    how: Wait,
    limit: Duration,
) -> Result<Waited, Failure> {
    let (reader, awaited) = (bridge.tasks.reader.clone(), ids.to_vec());
    let describe = Box::new(move || {
        awaited.iter().find_map(|id| reader.get_unfinished(id)).as_ref().map(describe).unwrap_or_default()
    });
    bridge.tasks.reader.wait(ids, how, call::timeout_or_hang_up(limit, describe)).await
}

pub(super) async fn for_task(
    bridge: &Bridge,
    id: TaskId,
    how: Wait,
    limit: Duration,
) -> Result<TaskReply, Failure> {
    let mut waited = for_tasks(bridge, &[id], how, limit).await?;
    let task = waited.tasks.remove(0);
    let next = next_call(&task).map(str::to_owned);
    Ok(TaskReply { task, repeated: false, next, attention: attention(waited.attention), truncated: false })
}

fn next_call(task: &Task) -> Option<&str> {
    match (task.status, &task.progress) {
        (_, Some(progress @ Progress::Waiting { waiting_for })) if progress.task_to_apply().is_some() => {
            Some(waiting_for)
        }
        (Status::NeedsInput, _) => Some("approval_respond or question_respond, with waitMs"),
        (Status::Queued | Status::Running, _) => Some("task_result, with waitMs"),
        (Status::Done, _) if task.worktree.is_some() => Some("task_apply or task_undo"),
        _ if task.worktree.is_some() => Some("task_retry or task_undo"),
        _ => None,
    }
}

/// Other tasks that need input. The first few come with what they ask, so no further call is needed.
pub(super) fn attention(others: Vec<Task>) -> Vec<Attention> {
    let entry = |(index, task): (usize, Task)| Attention {
        task_id: task.task_id,
        pending: (index < ATTENTION_LIMIT).then_some(task.pending),
    };
    others.into_iter().enumerate().map(entry).collect()
}

fn describe(task: &Task) -> String {
    match (&task.progress, task.status) {
        (_, Status::NeedsInput) | (None, _) => task.status.as_str().to_owned(),
        (Some(Progress::Waiting { waiting_for, .. }), _) => format!("waiting for {waiting_for}"),
        (Some(Progress::Working(work)), _) => {
            let tool = work.tool.as_deref().unwrap_or("model");
            format!("step {}, {} tokens: {tool}", work.steps + 1, work.tokens)
        }
    }
}
