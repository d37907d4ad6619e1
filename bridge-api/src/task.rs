//! A task as callers see it.

use std::path::PathBuf;

use bridge_core::{SessionId, TaskId};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Elapsed, Failure, LocalTime, Pending, Report};

/// How [`Progress::Waiting`] begins for a task that can start only once another's worktree is applied.
const WAITING_FOR_APPLY: &str = "task_apply of ";

/// Where a task stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It waits for its folder, its session or a free agent.
    Queued,
    /// An agent is on it.
    Running,
    /// Its agent waits for an approval or an answer.
    NeedsInput,
    /// Its last turn completed with an answer.
    Done,
    /// It ended in any other way.
    Error,
    /// Someone stopped it.
    Cancelled,
}

impl Status {
    /// Every status.
    pub const ALL: [Self; 6] =
        [Self::Queued, Self::Running, Self::NeedsInput, Self::Done, Self::Error, Self::Cancelled];

    /// Whether the task has ended.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Error | Self::Cancelled)
    }

    /// The name that replies and the store use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::NeedsInput => "needs_input",
            Self::Done => "done",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
        }
    }
}

// Deriving would turn the variants' docs into a `oneOf`, which some clients drop.
impl schemars::JsonSchema for Status {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Status".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "enum": Self::ALL})
    }
}

/// Where a task's changes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeState {
    /// In its folder, where it made them.
    InPlace,
    /// In its worktree.
    Unapplied,
    /// Brought from its worktree into its project.
    Applied,
    /// Given up with its worktree.
    Discarded,
    /// Taken back out of its folder.
    Undone,
}

/// What an unfinished task is doing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Progress {
    /// Its agent has not begun.
    Waiting {
        /// The cause, in words.
        waiting_for: String,
    },
    /// Its agent has begun.
    Working(Activity),
}

impl Progress {
    /// The progress of a task that can start only once the worktree of `task` is applied.
    pub fn waiting_for_apply(task: &TaskId) -> Self {
        Self::Waiting { waiting_for: format!("{WAITING_FOR_APPLY}{task}") }
    }

    /// The task whose apply this one waits for, which only the caller can bring about.
    pub fn task_to_apply(&self) -> Option<TaskId> {
        let Self::Waiting { waiting_for } = self else { return None };
        waiting_for.strip_prefix(WAITING_FOR_APPLY).map(TaskId::from)
    }
}

/// What a task's agent has done so far.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Activity {
    /// Steps that have ended.
    pub steps: u64,
    /// Uncached input and output tokens.
    pub tokens: u64,
    /// The tool that is running.
    pub tool: Option<String>,
    /// The time since the last event.
    pub idle_ms: Elapsed,
}

/// A task, with its fields in order of importance.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// Its id.
    pub task_id: TaskId,
    /// Where it stands.
    pub status: Status,
    /// Why it did not succeed.
    #[serde(flatten)]
    pub failure: Option<Failure>,
    /// What it waits for, while it needs input.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<Pending>,
    /// What it is doing, until it has ended.
    pub progress: Option<Progress>,
    /// Its name in lists.
    #[serde(skip)]
    pub title: String,
    /// Its session, once it has one.
    pub session_id: Option<SessionId>,
    /// Its folder.
    pub cwd: PathBuf,
    /// Where its changes are, once it has ended with any.
    pub change_state: Option<ChangeState>,
    /// Its private copy of that folder, until it is applied or discarded.
    pub worktree: Option<PathBuf>,
    /// When it was accepted.
    pub created_at: LocalTime,
    /// When it ended.
    pub finished_at: Option<LocalTime>,
    /// What it did, once it has ended. A task that failed keeps what there was.
    pub result: Option<Report>,
}
