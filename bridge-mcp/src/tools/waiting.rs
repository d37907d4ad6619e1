//! What every tool that waits for tasks has in common.

use std::time::Duration;

use bridge_core::{Failure, TaskId};
use bridge_tasks::{Progress, Status, Task, Wait, Waited};
use serde_json::{Value, json};

use super::Bridge;
use crate::call;

/// The longest that one call blocks.
pub const MAX_WAIT: Duration = Duration::from_secs(3600);
/// `approval_list` has the rest.
const ATTENTION_LIMIT: usize = 2;

pub(super) fn limit(wait_ms: Option<u64>, default: Duration) -> Duration {
    wait_ms.map_or(default, Duration::from_millis).min(MAX_WAIT)
}

pub(super) async fn wait(
    bridge: &Bridge,
    ids: &[TaskId],
    how: Wait,
    limit: Duration,
) -> Result<Waited, Failure> {
    let (tasks, watched) = (bridge.tasks.clone(), ids.to_vec());
    let describe = move || {
        let open = watched.iter().filter_map(|id| tasks.get(id).ok()).find(|task| !task.status.is_final());
        open.as_ref().map(describe).unwrap_or_default()
    };
    bridge.tasks.wait(ids, how, call::patience(limit, describe)).await
}

/// Waits for one task, and gives it as a reply.
pub(super) async fn task(bridge: &Bridge, id: TaskId, how: Wait, limit: Duration) -> Result<Value, Failure> {
    let Waited { tasks, attention: others } = wait(bridge, &[id], how, limit).await?;
    let mut reply = json!(tasks.first());
    reply["next"] = match tasks.first().map(|task| (task.status, &task.progress)) {
        Some((_, Some(progress @ Progress::Waiting { waiting_for }))) if progress.needs_apply() => {
            waiting_for.as_str().into()
        }
        Some((Status::NeedsInput, _)) => "approval_respond or question_respond, with waitMs".into(),
        Some((Status::Queued | Status::Running, _)) => "task_result, with waitMs".into(),
        _ if reply["worktree"].is_string() => {
            "task_apply or task_undo. Ignored files were absent from the worktree.".into()
        }
        _ => Value::Null,
    };
    reply["attention"] = attention(&others);
    Ok(reply)
}

/// Other tasks that need input. The first few come with what they ask, so no further call is needed.
pub(super) fn attention(others: &[Task]) -> Value {
    let entry = |(index, task): (usize, &Task)| json!({"taskId": task.task_id, "pending": (index < ATTENTION_LIMIT).then_some(&task.pending)});
    if others.is_empty() { Value::Null } else { others.iter().enumerate().map(entry).collect() }
}

fn describe(task: &Task) -> String {
    match (&task.progress, task.status) {
        (_, Status::NeedsInput) | (None, _) => task.status.as_str().to_owned(),
        (Some(Progress::Waiting { waiting_for, .. }), _) => format!("waiting for {waiting_for}"),
        (Some(Progress::Working(work)), _) => {
            format!(
                "step {}, {} tokens: {}",
                work.steps + 1,
                work.tokens,
                work.tool.as_deref().unwrap_or("model")
            )
        }
    }
}
