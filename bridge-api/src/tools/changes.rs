//! Tools for what a task changed.

use std::path::PathBuf;

use bridge_core::TaskId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Check, Conflict, Failure};

/// Asks for a task's diff.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskDiff {
    pub task_id: TaskId,
    /// Only this file or folder.
    pub path: Option<String>,
    pub offset: Option<u64>,
    /// Include binary files, for git apply.
    #[serde(default)]
    pub binary: bool,
}

/// A stretch of a diff. Offsets count bytes.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiffPage {
    pub offset: u64,
    pub truncated: bool,
    pub next_offset: Option<u64>,
    #[serde(flatten)]
    pub patch: Patch,
}

/// The text of a diff, and what it leaves out.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Patch {
    /// A byte that is not UTF-8 is spelled as in a file's name, so that a client can get it back.
    pub diff: String,
    /// Why some files are not shown. Only the first page says so.
    pub note: Option<String>,
    /// The first of those files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_shown: Vec<String>,
}

/// Merges a worktree task's changes into its folder.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskApply {
    pub task_id: TaskId,
    /// Even if its checks have not passed.
    #[serde(default)]
    pub force: bool,
    /// Default files. commit also commits them. branch only makes a branch, with the agent's commits.
    #[serde(rename = "as")]
    pub form: Option<ApplyAs>,
    /// Of the commit.
    pub message: Option<String>,
    pub branch: Option<String>,
}

/// The form in which changes land.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline, description = "")]
pub enum ApplyAs {
    #[default]
    Files,
    Commit,
    Branch,
}

/// Takes a task's changes back, or discards its worktree.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskUndo {
    pub task_id: TaskId,
}

/// What came of an apply or an undo.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangeReply {
    pub ok: bool,
    #[serde(flatten)]
    pub failure: Option<Failure>,
    /// The first paths that stand in the way. If there is one, nothing was changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
    /// The checks on the merged result, if they had to run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// The commit that has the changes.
    pub commit: Option<String>,
    /// The branch that was made.
    pub branch: Option<String>,
    /// The lock files that changed, after which the project's dependencies may need to be installed again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lock_files_changed: Vec<String>,
    /// Whether a worktree was given up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub discarded: bool,
    /// How many files were written or removed.
    pub files: Option<usize>,
    /// The first files that an undo left as they are, since their old version was not kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_restored: Vec<String>,
    /// A folder with all that was replaced or discarded.
    pub saved_to: Option<PathBuf>,
    /// Where the worktree's `.git` now is, if the agent stored anything in it.
    pub commits_saved_to: Option<PathBuf>,
    pub note: Option<String>,
}
