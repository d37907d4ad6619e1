//! What a caller asks of a task.

use std::{num::NonZeroU64, path::PathBuf};

use bridge_core::{SandboxMode, SessionId, TaskId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A coding task.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskRequest {
    /// What to do, and how to tell that it is done.
    pub task: String,
    /// Facts from your memory that the agent needs.
    pub context: Option<String>,
    /// The project folder. Must exist.
    pub cwd: Option<PathBuf>,
    /// Continue this session, in its folder and tier.
    pub session_id: Option<SessionId>,
    /// Names the task and its session.
    pub title: Option<String>,
    /// Agent preset.
    pub preset: Option<String>,
    /// Where the agent may write without approval.
    pub sandbox: Option<SandboxMode>,
    /// Paths that it may read beyond its repository.
    #[serde(default)]
    pub read: Vec<PathBuf>,
    /// More hosts, beyond package registries: name, *.name, localhost:5432 or *.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// The `PATH` of the command line that sends the task. It is no argument, since it opens folders.
    #[serde(skip)]
    pub caller_path: Option<String>,
    /// provider/model, or a model id.
    pub model: Option<String>,
    /// Reasoning effort, such as off, high or max.
    pub effort: Option<String>,
    /// Start a new session, not the folder's last one.
    #[serde(default)]
    pub fresh: bool,
    /// Shell commands run afterwards. Done only if all pass. With sessionId, inherited.
    pub checks: Option<Vec<String>>,
    /// How often a failed check goes back to it. Default 0.
    pub max_repairs: Option<u8>,
    /// The model for those repairs.
    pub repair_model: Option<String>,
    /// worktree: work in a private copy, beside other tasks, until task_apply.
    pub isolation: Option<Isolation>,
    /// auto: apply the worktree once it is done, merging and repairing as needed.
    pub land: Option<Land>,
    /// Shell commands run before the agent starts.
    #[serde(default)]
    pub setup: Vec<String>,
    /// Task ids to be done and applied first. Their summaries join the context.
    #[serde(default)]
    pub after: Vec<TaskId>,
    /// The same key gives the same task.
    pub idempotency_key: Option<String>,
    /// Stop after this long. Default 2 hours.
    pub timeout_ms: Option<NonZeroU64>,
    /// Stop after this many model calls.
    pub max_steps: Option<NonZeroU64>,
    /// Stop after this many uncached tokens.
    pub max_tokens: Option<NonZeroU64>,
    /// Stop after this cost, by default in USD.
    pub max_cost: Option<f64>,
}

/// How many of a task's tool calls its result has: the last few, or as many as fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline, description = "")]
#[expect(missing_docs, reason = "docs on the variants would turn the schema into a union")]
pub enum Detail {
    #[default]
    Brief,
    Full,
}

/// Where a task works: in its folder, or in a private copy of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline, description = "")]
#[expect(missing_docs, reason = "docs on the variants would turn the schema into a union")]
pub enum Isolation {
    None,
    Worktree,
}

/// Who applies a worktree: the caller, or the bridge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline, description = "")]
#[expect(missing_docs, reason = "docs on the variants would turn the schema into a union")]
pub enum Land {
    Manual,
    Auto,
}

/// Whether a wait ends when an answer is needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline, description = "")]
#[expect(missing_docs, reason = "docs on the variants would turn the schema into a union")]
pub enum OnApproval {
    #[default]
    Return,
    Wait,
}

/// How many of the awaited tasks must have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline, description = "")]
#[expect(missing_docs, reason = "docs on the variants would turn the schema into a union")]
pub enum Until {
    Any,
    #[default]
    All,
}
