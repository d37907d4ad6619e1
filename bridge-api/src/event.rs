//! What happens to tasks. The journal stores these, and the JSON of one is the body of a webhook call.

use std::path::PathBuf;

use bridge_core::{SandboxMode, SessionId, TaskId};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{ChangeState, ChangedFile, ErrorCode, Pending, Status};

/// Something that has happened.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event_type")]
#[expect(missing_docs, reason = "the variants' docs cover their fields")]
pub enum Event {
    /// A task was accepted, or is to run again.
    #[serde(rename = "task.accepted")]
    TaskAccepted { task: TaskHeading },
    /// A task has its session, and its prompt is about to be sent.
    #[serde(rename = "task.started")]
    TaskStarted { task: TaskHeading },
    /// A task ended as done.
    #[serde(rename = "task.done")]
    TaskDone { task: EndedTask },
    /// A task ended in an error.
    #[serde(rename = "task.error")]
    TaskError { task: EndedTask },
    /// A task was cancelled.
    #[serde(rename = "task.cancelled")]
    TaskCancelled { task: EndedTask },
    /// A task's worktree was applied.
    #[serde(rename = "task.applied")]
    TaskApplied { task: TaskHeading },
    /// A task's changes were taken back, or its worktree was discarded.
    #[serde(rename = "task.undone")]
    TaskUndone { task: TaskHeading },
    /// A task waits for an approval.
    #[serde(rename = "approval.pending")]
    ApprovalPending { task: TaskHeading, approval: Pending },
    /// A task waits for an answer.
    #[serde(rename = "question.pending")]
    QuestionPending { task: TaskHeading, question: Pending },
    /// Something that belongs in the audit log.
    #[serde(rename = "audit")]
    Audit(AuditEntry),
}

impl Event {
    /// The id that it has each time that it is raised, if it is one that a webhook can be told of.
    pub fn id(&self) -> Option<String> {
        match self {
            Self::TaskDone { task } | Self::TaskError { task } | Self::TaskCancelled { task } => {
                Some(match task.retries {
                    0 => format!("{}-ended", task.heading.id),
                    retries => format!("{}-ended-{retries}", task.heading.id),
                })
            }
            Self::ApprovalPending { approval: pending, .. }
            | Self::QuestionPending { question: pending, .. } => Some(pending.id.as_str().to_owned()),
            _ => None,
        }
    }

    /// The name under which a webhook asks for it, if one can.
    pub fn webhook_type(&self) -> Option<EventType> {
        match self {
            Self::TaskDone { .. } => Some(EventType::TaskDone),
            Self::TaskError { .. } => Some(EventType::TaskError),
            Self::TaskCancelled { .. } => Some(EventType::TaskCancelled),
            Self::ApprovalPending { .. } => Some(EventType::ApprovalPending),
            Self::QuestionPending { .. } => Some(EventType::QuestionPending),
            _ => None,
        }
    }
}

/// What a webhook can be told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[expect(missing_docs, reason = "docs on the variants would turn the schema into a union")]
pub enum EventType {
    #[serde(rename = "task.done")]
    TaskDone,
    #[serde(rename = "task.error")]
    TaskError,
    #[serde(rename = "task.cancelled")]
    TaskCancelled,
    #[serde(rename = "approval.pending")]
    ApprovalPending,
    #[serde(rename = "question.pending")]
    QuestionPending,
}

impl EventType {
    /// All of them.
    pub const ALL: [Self; 5] =
        [Self::TaskDone, Self::TaskError, Self::TaskCancelled, Self::ApprovalPending, Self::QuestionPending];
}

/// Which task an event is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskHeading {
    /// Its id.
    pub id: TaskId,
    /// Its status after the event.
    pub status: Status,
    /// Its name in lists.
    pub title: String,
    /// Its folder.
    pub cwd: PathBuf,
}

/// How a task ended. Each webhook call starts a new conversation in Hermes, so this carries its own context.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndedTask {
    /// Which task it is.
    #[serde(flatten)]
    pub heading: TaskHeading,
    /// Its session.
    pub session_id: Option<SessionId>,
    /// Why it is not done.
    pub error: Option<String>,
    /// The code of that.
    pub code: Option<ErrorCode>,
    /// What its agent says that it changed, or else its answer.
    pub summary: Option<String>,
    /// The changed files that its result lists.
    pub files: Option<Vec<ChangedFile>>,
    /// How often it had been run again before this end.
    #[serde(default)]
    pub retries: usize,
    /// Where its changes are.
    pub change_state: Option<ChangeState>,
    /// Its worktree, if that is still to be applied.
    pub worktree: Option<PathBuf>,
}

/// A line of the audit log, without its time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum AuditEntry {
    /// An approval was decided.
    Approval(Decision),
    /// A question was answered or declined.
    Question(Decision),
    /// A session's tier was changed.
    Tier(TierChange),
}

/// How an approval or question ended.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    /// The request.
    pub id: String,
    /// The session that asked.
    pub session: SessionId,
    /// The task that asked.
    pub task: Option<TaskId>,
    /// The tool whose call it was about.
    pub tool: Option<String>,
    /// That call's arguments, as JSON text.
    pub args: String,
    /// What was decided.
    pub outcome: DecisionOutcome,
    /// Who decided.
    pub by: Actor,
}

/// What was decided about an approval or question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DecisionOutcome {
    /// The call may run.
    AllowedOnce,
    /// It may not, or the question gets no answer.
    Rejected,
    /// The question was answered.
    Answered,
    /// The agent stopped waiting.
    Withdrawn,
}

/// A change of a session's tier.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TierChange {
    /// The session.
    pub session: SessionId,
    /// The task that was running in it.
    pub task: Option<TaskId>,
    /// The old tier, if known.
    pub from: Option<SandboxMode>,
    /// The new tier, if known.
    pub to: Option<SandboxMode>,
    /// Who changed it.
    pub by: Actor,
}

/// Who made a decision or a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Actor {
    /// A caller of the bridge answered.
    #[serde(rename = "caller")]
    Caller,
    /// The bridge refused by itself.
    #[serde(rename = "timeout or settings")]
    Bridge,
    /// Someone answered in Harness, or the agent stopped waiting.
    #[serde(rename = "elsewhere")]
    Elsewhere,
    /// A caller of the bridge set the tier.
    #[serde(rename = "set_policy")]
    SetPolicy,
    /// The session's events showed the new tier.
    #[serde(rename = "seen in Harness")]
    SeenInHarness,
}
