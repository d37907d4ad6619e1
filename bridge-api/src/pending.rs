//! An approval or question as callers see it.

use std::sync::Arc;

use bridge_core::{SandboxMode, SessionId, TaskId, harness::Question, tool_call};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use crate::{Elapsed, LocalTime};

/// Something that an agent waits for, with all that is needed to answer it.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    /// What to answer.
    #[serde(flatten)]
    pub id: PendingId,
    /// The session that asks.
    pub session_id: SessionId,
    /// The task that asks, if it is one of the bridge's.
    pub task_id: Option<TaskId>,
    /// The tool whose call needs approval.
    pub tool_name: Option<String>,
    /// The call's real arguments, from the session's log.
    pub args: Option<Value>,
    /// Whether `args` is cut.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub args_truncated: bool,
    /// The agent's reason, which is only its claim.
    pub reason: Option<String>,
    /// The call in the session's log.
    pub call_id: Option<String>,
    /// What is asked, if this is not an approval.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
    /// When it was asked.
    pub requested_at: LocalTime,
    /// How long the agent has waited.
    pub waited_ms: Elapsed,
    /// When it is refused if nobody answers.
    pub expires_at: Option<LocalTime>,
    /// The call's arguments, as whole JSON text.
    #[serde(skip)]
    pub whole_args: Arc<str>,
}

impl Pending {
    /// The tier that an approval would let the call run in.
    pub fn escalates_to(&self) -> Option<SandboxMode> {
        tool_call::escalation(&self.whole_args, self.reason.as_deref())
    }
}

/// The id of an approval or of a question.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PendingId {
    /// For `approval_respond`.
    #[serde(rename = "approvalId")]
    Approval(String),
    /// For `question_respond`.
    #[serde(rename = "questionId")]
    Question(String),
}

impl PendingId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        let (Self::Approval(id) | Self::Question(id)) = self;
        id
    }
}

/// Whose approvals and questions are relayed: those of every session, those of the bridge's tasks, or none, in
/// which case the tasks' are refused at once. Harness's Web UI can always answer first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[expect(missing_docs, reason = "docs on the variants would turn the schema into a union")]
#[serde(rename_all = "lowercase")]
pub enum ApprovalsMode {
    #[default]
    Web,
    Builtin,
    Off,
}
