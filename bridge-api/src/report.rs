//! What a task did, as callers are told.

use bridge_core::{
    SessionId, Stats,
    files::{Commit, FileStatus},
};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// What a task did. As JSON, it is under 12,000 characters.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The session that has the whole story.
    pub session_id: SessionId,
    /// The first conflicts that kept its worktree from landing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
    /// What it asked for and did not get.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Refused>,
    /// The first files that a check's command names and the task changed, ignored or not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks_changed: Vec<String>,
    /// The first ignored files and folders that it changed or removed. In a worktree, also those that it made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_changes: Vec<String>,
    /// The first files that changed only while nothing of the task was at work. They are not in `files`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_changes: Vec<String>,
    /// What it left in git folders that git would have run, and was disarmed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disarmed: Vec<String>,
    /// Files that it wrote in its private home folder, which are gone with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discarded: Vec<String>,
    /// How many entries the lists above leave out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted_findings: usize,
    /// The agent's answer; for a task that ended early, the last thing that it said.
    pub assistant_text: String,
    /// How to get the rest of that answer, if its middle is left out.
    pub answer_cut: Option<String>,
    /// The first files that the agent handed over as the result of its work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub presented: Vec<String>,
    /// The agent's own summary.
    #[serde(flatten)]
    pub agent_summary: AgentSummary,
    /// The checks, as the bridge last ran them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// How often failed checks went back to the agent.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub repairs: usize,
    /// The files that the bridge saw change, as many as fit. `None` if it could not look.
    pub files: Option<Vec<ChangedFile>>,
    /// The newest commits that it made, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<Commit>,
    /// The lock files that its own landing has changed. The project's dependencies may need to be installed again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lock_files_changed: Vec<String>,
    /// A folder with what that landing replaced, and its worktree's small ignored files.
    pub saved_to: Option<std::path::PathBuf>,
    /// Why the bridge could not look at its files.
    pub files_unknown: Option<String>,
    /// Why its worktree is kept although no file differs.
    pub worktree_kept: Option<String>,
    /// How many changed files are left out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted_files: usize,
    /// How often Harness stopped in the middle of the task.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub interrupted: usize,
    /// Commands that the task left running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub background: Vec<Background>,
    /// The figures of this task alone.
    pub stats: Stats,
    /// The newest tool calls that fit, oldest first.
    pub tool_calls: Vec<ToolCall>,
    /// The output of each of `tool_calls`; empty for one that never ended.
    pub tool_results: Vec<String>,
    /// How many earlier calls are left out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted_tool_calls: usize,
}

impl Report {
    /// What the agent says that it changed, or else its answer.
    pub fn summary(&self) -> &str {
        if self.agent_summary.changes.is_empty() { &self.assistant_text } else { &self.agent_summary.changes }
    }
}

/// What the agent says that it did. A field that it left out is empty.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentSummary {
    /// Whether it did all that the task asked.
    pub finished: Option<bool>,
    /// What it changed.
    pub changes: String,
    /// How it checked that.
    pub verification: String,
    /// What remains.
    pub leftovers: String,
}

/// An approval or a host that a task had to do without.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refused {
    /// Which of the two it is.
    pub kind: RefusedKind,
    /// The command, the tool with its arguments, or the host.
    pub what: String,
    /// The cause, in words.
    pub why: String,
}

/// What kind of thing was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RefusedKind {
    /// A tool call that needed an approval.
    Approval,
    /// A host that the sandbox's proxy did not let through.
    Host,
}

/// A command that a task left running.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Background {
    /// Its command line.
    pub command: String,
    /// Where the user can reach it, if it is a server.
    pub url: Option<String>,
}

/// A call of one of the agent's tools.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    /// The tool.
    pub name: String,
    /// Its arguments, as JSON text.
    pub args: String,
}

/// A command that the bridge ran after the agent.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    /// The command.
    pub command: String,
    /// `None` if it timed out.
    pub exit_code: Option<i32>,
    /// Whether the time limit ended it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
    /// The tail of its output.
    pub output: String,
}

impl Check {
    /// Whether it exited with 0.
    pub fn passed(&self) -> bool {
        self.exit_code == Some(0)
    }
}

/// A path that stands in the way of an apply or an undo.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conflict {
    /// Its path from the task's folder.
    pub path: String,
    /// The cause, in words.
    pub why: String,
    /// Both sides of the lines that clash, between git's markers.
    pub hunks: Option<String>,
}

/// A file that a task changed.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangedFile {
    /// Its path from the task's folder.
    pub path: String,
    /// What became of it.
    pub status: FileStatus,
    /// Lines added; `None` for a file that is binary, very large or sensitive.
    pub added: Option<u64>,
    /// Lines removed, likewise.
    pub removed: Option<u64>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}
