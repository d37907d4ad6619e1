//! Tools that hand work to Harness and fetch its outcome.

use std::{sync::Arc, time::Duration};

use bridge_core::{Failure, TaskId};
use bridge_tasks::{Task, TaskRequest};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Bridge, Tool};
use crate::registry::Effect::{Acts, Reads};

/// The longest that one call blocks.
pub const MAX_WAIT: Duration = Duration::from_secs(3600);

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "agent_run",
            Acts,
            agent_run,
            "Hand a coding task to DeepSeek Harness, an agent with a shell and files, and wait for its \
             result. It cannot see this conversation: put what it must know in context. If status is \
             queued or running, the task goes on; call task_result, and do not send it again.",
        ),
        Tool::new(
            "task_result",
            Reads,
            task_result,
            "A task's status, and its result once it has ended. Pass waitMs instead of polling.",
        ),
    ]
}

fn wait_limit(wait_ms: Option<u64>, default: Duration) -> Duration {
    wait_ms.map_or(default, Duration::from_millis).min(MAX_WAIT)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AgentRun {
    #[serde(flatten)]
    request: TaskRequest,
    /// How long this call may block, at most an hour. Keep it under your tool timeout.
    wait_ms: Option<u64>,
}

async fn agent_run(bridge: Arc<Bridge>, call: AgentRun) -> Result<Value, Failure> {
    let id = bridge.tasks.submit(call.request).await?;
    let task = bridge.tasks.wait(&id, wait_limit(call.wait_ms, bridge.wait)).await?;
    Ok(lift_result(json!(task)))
}

/// Turns a task into the reply of `agent_run`, which has the fields of `result` at the top level.
pub fn lift_result(mut task: Value) -> Value {
    if let Value::Object(fields) = &mut task
        && let Some(Value::Object(result)) = fields.shift_remove("result")
    {
        fields.extend(result);
    }
    task
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TaskResult {
    task_id: TaskId,
    /// Block this long for the task to end, at most an hour. Default 0.
    wait_ms: Option<u64>,
}

async fn task_result(bridge: Arc<Bridge>, call: TaskResult) -> Result<Task, Failure> {
    bridge.tasks.wait(&call.task_id, wait_limit(call.wait_ms, Duration::ZERO)).await
}
