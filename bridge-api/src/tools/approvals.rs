//! Tools that show and answer what agents wait for.

use bridge_core::{SessionId, harness::Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    page::{Page, Paging},
    tasks::TaskReply,
};
use crate::{ApprovalsMode, Failure, Pending};

/// Asks for the pending approvals and questions, or for the whole arguments of one approval.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalList {
    /// Page this approval's whole args, if argsTruncated.
    pub approval_id: Option<String>,
    pub args_offset: Option<usize>,
    #[serde(flatten)]
    pub paging: Paging,
}

/// The reply of `approval_list`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ApprovalListReply {
    /// Without an `approvalId`.
    Pending(PendingPage),
    /// With one.
    Arguments(ArgumentsPage),
}

/// A page of what agents wait for, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingPage {
    pub bridge: ApprovalsMode,
    /// When an unanswered approval is rejected.
    pub timeout_ms: u64,
    /// How many wait in all.
    pub pending: usize,
    #[serde(flatten)]
    pub page: Page,
    pub approvals: Vec<Pending>,
    pub questions: Vec<Pending>,
}

/// A stretch of an approval's arguments, as JSON text. Offsets count characters.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArgumentsPage {
    pub approval_id: String,
    pub session_id: SessionId,
    pub args_offset: usize,
    pub truncated: bool,
    pub next_args_offset: Option<usize>,
    pub args_text: String,
}

/// Answers an approval.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalRespond {
    pub approval_id: String,
    pub session_id: SessionId,
    pub outcome: Decision,
    /// Then wait this long for the task, and return it.
    pub wait_ms: Option<u64>,
}

/// The answer to an approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(description = "")]
pub enum Decision {
    AllowedOnce,
    Rejected,
}

/// Answers an agent's questions.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QuestionRespond {
    pub question_id: String,
    pub answers: Vec<Reply>,
    pub wait_ms: Option<u64>,
}

/// What came of an answer.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AnswerReply {
    pub ok: bool,
    pub receipt: Receipt,
    #[serde(flatten)]
    pub failure: Option<Failure>,
    /// The task that asked, if the call waited for it.
    pub task: Option<TaskReply>,
}

/// Whether Harness's log shows an answer as the decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Receipt {
    Accepted,
    NotPending,
}
