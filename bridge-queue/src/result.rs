//! What a task did, as it is stored: not yet cut to the size of a reply. Its JSON is part of the format of the
//! task store.

use std::path::PathBuf;

use bridge_api::{AgentSummary, Background, ChangedFile, Check, Conflict, Refused};
use bridge_core::{SessionId, Stats, files::Commit};
use serde::{Deserialize, Serialize};

/// What a task did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskResult {
    /// The session that has the whole story.
    pub session: SessionId,
    /// The agent's answer; for a task that ended early, the last thing that it said.
    pub answer: String,
    /// The files that the agent handed over as the result of its work.
    #[serde(default)]
    pub presented: Vec<String>,
    /// What the agent says that it did.
    pub summary: AgentSummary,
    /// The checks, as they were last run.
    pub checks: Vec<Check>,
    /// The files that a check's command names and the task changed.
    pub checks_changed: Vec<String>,
    /// How often failed checks went back to the agent.
    pub repairs: usize,
    /// How often Harness stopped in the middle of the task.
    pub interruptions: usize,
    /// The files that changed.
    pub files: Vec<ChangedFile>,
    /// The commits that it made.
    #[serde(default)]
    pub commits: Vec<Commit>,
    /// Where its own landing has saved files.
    #[serde(default)]
    pub saved_to: Option<PathBuf>,
    /// The lock files that its own landing has changed.
    #[serde(default)]
    pub lock_files_changed: Vec<String>,
    /// What kept its worktree from landing.
    #[serde(default)]
    pub conflicts: Vec<Conflict>,
    /// The ignored files and folders that it changed or removed.
    #[serde(default)]
    pub ignored_changes: Vec<String>,
    /// The files that others changed meanwhile.
    #[serde(default)]
    pub other_changes: Vec<String>,
    /// Why it is not known which files changed.
    pub files_unknown: Option<String>,
    /// No file in its worktree differs, but git has stored something new there.
    pub only_commits: bool,
    /// What it left running.
    pub background: Vec<Background>,
    /// What it asked for and did not get.
    pub refused: Vec<Refused>,
    /// What it left in git folders that git would have run.
    pub disarmed: Vec<String>,
    /// What it wrote in its private home folder.
    pub discarded: Vec<String>,
    /// The figures of this task alone.
    pub stats: Stats,
    /// Its newest tool calls, oldest first. The session has them all, with their whole text.
    pub tool_uses: Vec<ToolUse>,
    /// How much the lists above lack.
    pub omitted: Omitted,
}

/// A tool call and its output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolUse {
    /// The tool.
    pub name: String,
    /// Its arguments, as JSON text.
    pub arguments: String,
    /// Empty if the call never ended.
    pub output: String,
}

/// How many entries a result lacks. Only results from format 1 of the store lack files or findings.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Omitted {
    /// Earlier tool calls.
    pub tool_uses: usize,
    /// Changed files.
    pub files: usize,
    /// Entries of `refused`, `disarmed` and `discarded`.
    pub findings: usize,
}

impl TaskResult {
    /// What the agent says that it changed, or else its answer.
    pub fn headline(&self) -> &str {
        if self.summary.changes.is_empty() { &self.answer } else { &self.summary.changes }
    }
}
