//! Tools that hand work to Harness and fetch its result.

use std::{path::PathBuf, time::Duration};

use bridge_core::{SessionId, TaskId};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::page::{Page, Paging};
use crate::{
    ChangeState, Detail, Failure, LocalTime, OnApproval, Pending, Progress, Refused, Report, Status, Task,
    TaskRequest, Until,
};

/// The longest that one call blocks.
pub const MAX_WAIT: Duration = Duration::from_secs(3600);

/// A new task, and how to wait for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Submission {
    #[serde(flatten)]
    pub request: TaskRequest,
    /// How long this call may block. Keep it under your tool timeout.
    pub wait_ms: Option<u64>,
    /// wait blocks through approvals, for a user who answers in Harness's Web UI.
    pub on_approval: Option<OnApproval>,
    /// full adds more tool calls.
    pub detail: Option<Detail>,
}

/// Submits a task, and by default waits for it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct AgentRun(pub Submission);

/// Submits a task, and by default returns at once.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct TaskInbox(pub Submission);

/// Asks for one task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskResult {
    pub task_id: TaskId,
    /// Default 0.
    pub wait_ms: Option<u64>,
    pub on_approval: Option<OnApproval>,
    pub detail: Option<Detail>,
    /// false: do not return when other tasks need input.
    pub attention: Option<bool>,
}

/// A task, and what its caller should do about it.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskReply {
    #[serde(flatten)]
    pub task: Task,
    /// Whether the call was matched to an earlier, identical one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeated: bool,
    /// The call to make next, in words.
    pub next: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attention: Vec<Attention>,
    /// Set on the way out if the reply had to be cut to fit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

/// A [`TaskReply`] whose JSON has the fields of `result` at the top level.
#[derive(Clone, Debug)]
pub struct FlatTaskReply(pub TaskReply);

// `#[serde(flatten)]` would write `sessionId` twice, since the task and its result both have one.
impl Serialize for FlatTaskReply {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut reply = serde_json::to_value(&self.0).map_err(ser::Error::custom)?;
        if let Value::Object(fields) = &mut reply
            && let Some(Value::Object(result)) = fields.shift_remove("result")
        {
            fields.extend(result);
        }
        reply.serialize(out)
    }
}

impl<'de> Deserialize<'de> for FlatTaskReply {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let fields = Value::deserialize(input)?;
        let mut reply = TaskReply::deserialize(&fields).map_err(de::Error::custom)?;
        reply.task.result = Report::deserialize(&fields).ok();
        Ok(Self(reply))
    }
}

/// A task that needs input, other than those that the call is about.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attention {
    pub task_id: TaskId,
    /// What it asks. Only the first few tasks have it, and `approval_list` has the rest.
    pub pending: Option<Vec<Pending>>,
}

/// Waits for several tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskWait {
    /// Default: all unfinished.
    pub task_ids: Option<Vec<TaskId>>,
    /// Default all.
    pub until: Option<Until>,
    pub wait_ms: Option<u64>,
    pub attention: Option<bool>,
}

/// The awaited tasks, with those that call for action first.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitReply {
    /// How many of them have not ended.
    pub unfinished: usize,
    pub tasks: Vec<TaskSummary>,
    /// How many did not fit, if any.
    pub omitted: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attention: Vec<Attention>,
}

/// An awaited task, in short.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskSummary {
    pub task_id: TaskId,
    pub status: Status,
    pub title: String,
    #[serde(flatten)]
    pub failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<Pending>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Refused>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks_changed: Vec<String>,
    pub progress: Option<Progress>,
    pub change_state: Option<ChangeState>,
    pub worktree: Option<PathBuf>,
    /// How many files it changed.
    pub files: Option<usize>,
    /// The start of what the agent says that it did.
    pub summary: Option<String>,
}

/// Asks for tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TaskList {
    pub status: Option<Status>,
    pub cwd: Option<PathBuf>,
    /// Words in its title, text or answer.
    pub query: Option<String>,
    /// A file or folder that it changed.
    pub path: Option<PathBuf>,
    pub since: Option<String>,
    #[serde(flatten)]
    pub paging: Paging,
}

/// A page of tasks, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskPage {
    #[serde(flatten)]
    pub page: Page,
    /// How many tasks have not ended, whatever was asked for.
    pub active: usize,
    pub tasks: Vec<TaskRow>,
}

/// A task in a list.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskRow {
    pub id: TaskId,
    /// The same as `id`, under the name that the other tools take.
    pub task_id: TaskId,
    pub status: Status,
    pub title: String,
    pub cwd: PathBuf,
    pub session_id: Option<SessionId>,
    pub change_state: Option<ChangeState>,
    pub created_at: LocalTime,
    /// The start of its failure's message.
    pub error: Option<String>,
}

/// Runs an ended task again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskRetry {
    pub task_id: TaskId,
    /// More words for the agent.
    pub message: Option<String>,
    /// Default 0.
    pub wait_ms: Option<u64>,
}

/// Stops a task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskCancel {
    pub task_id: TaskId,
}

/// What came of a cancel.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CancelReply {
    pub ok: bool,
    pub status: Status,
    /// The status before the call.
    pub was: Status,
    /// The call to make next, in words.
    pub next: Option<String>,
    #[serde(flatten)]
    pub failure: Option<Failure>,
}

/// Gives a running task a message.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskSteer {
    pub task_id: TaskId,
    pub message: String,
}

/// Says that Harness has the message.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SteerReply {
    pub ok: bool,
}

#[cfg(test)]
mod tests {
    use bridge_core::Stats;

    use super::*;

    #[test]
    fn a_flat_reply_reads_back_and_names_its_session_once() {
        let time = serde_json::to_string(&LocalTime(jiff::Timestamp::UNIX_EPOCH)).unwrap();
        let stats = serde_json::to_string(&Stats::default()).unwrap();
        let task = format!(r#""taskId":"t","status":"done","sessionId":"s","cwd":"/app","createdAt":{time}"#);
        let result = format!(
            r#""assistantText":"Hi","changes":"","verification":"","leftovers":"","stats":{stats},"toolCalls":[],"toolResults":[]"#
        );
        for flat in [format!("{{{task}}}"), format!(r#"{{{task},"next":"task_apply",{result}}}"#)] {
            let reply: FlatTaskReply = serde_json::from_str(&flat).unwrap();
            assert_eq!(serde_json::to_string(&reply).unwrap(), flat);
        }
    }
}
