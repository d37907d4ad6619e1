//! A task's result, fitted into a size that is cheap for the caller to read.

use std::path::PathBuf;

use bridge_core::{SessionId, Stats, text};
use bridge_fs_jail::names;
use bridge_workdir::{FileChange, FileStatus};
use serde::{Deserialize, Serialize};

use crate::{
    Account, Refused,
    turns::{REPAIR_MARK, Turns},
};

const REPORT_SIZE: usize = 12_000;
const ANSWER_SIZE: usize = 8_000;
const CHECKS_SIZE: usize = 4_000;
const FILES_SIZE: usize = 3_000;
const LISTED_COMMANDS: usize = 5;
const COMMAND_SIZE: usize = 150;
const LISTED_FINDINGS: usize = 5;
const FINDING_SIZE: usize = 300;
const ONLY_COMMITS: &str = "No file differs, but git stored new work in the worktree: a commit, a stash or staged \
    content. task_apply brings only files, so first have this session check that work out.";

/// What a task did. As JSON, it is under 12,000 characters.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The session that has the whole story.
    pub session_id: SessionId,
    /// What it asked for and did not get.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Refused>,
    /// What it left in git folders that git would have run, and was disarmed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disarmed: Vec<String>,
    /// Files that it wrote in its private home folder, which are gone with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discarded: Vec<String>,
    /// How many entries those three lists leave out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted_findings: usize,
    /// The agent's answer; for a task that ended early, the last thing that it said.
    pub assistant_text: String,
    /// The agent's own account.
    #[serde(flatten)]
    pub account: Account,
    /// The checks, as the bridge last ran them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// How often failed checks went back to the agent.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub repairs: usize,
    /// The files that the bridge saw change, as many as fit. `None` if it could not look.
    pub files: Option<Vec<ChangedFile>>,
    /// Why it could not.
    pub files_unknown: Option<String>,
    /// Why its worktree is kept although no file differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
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

/// A command that a task left running.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredBackground")]
pub struct Background {
    /// Its command line.
    pub command: String,
    /// Where the user can reach it, if it is a server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// The first release stored the command alone.
#[derive(Deserialize)]
#[serde(untagged)]
enum StoredBackground {
    Command(String),
    Whole { command: String, url: Option<String> },
}

impl From<StoredBackground> for Background {
    fn from(stored: StoredBackground) -> Self {
        match stored {
            StoredBackground::Command(command) => command.into(),
            StoredBackground::Whole { command, url } => Self { command, url },
        }
    }
}

impl From<String> for Background {
    fn from(command: String) -> Self {
        Self { command, url: None }
    }
}

/// A call of one of the agent's tools.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    /// The tool.
    pub name: String,
    /// Its arguments, as JSON text.
    pub args: String,
}

/// A command that the bridge ran after the agent.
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
    pub(crate) fn passed(&self) -> bool {
        self.exit_code == Some(0)
    }
}

/// A file that a task changed.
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

/// What the bridge saw for itself.
#[derive(Default)]
pub struct Evidence {
    pub checks: Vec<Check>,
    pub files: Vec<FileChange>,
    pub files_unknown: Option<String>,
    /// No file in its worktree differs, but git has stored something new there.
    pub only_commits: bool,
    pub background: Vec<Background>,
    pub refused: Vec<Refused>,
    pub disarmed: Vec<String>,
    pub discarded: Vec<PathBuf>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_string(value).map_or(0, |json| json.chars().count())
}

impl Report {
    /// What the agent says that it changed, or else its answer.
    pub fn summary(&self) -> &str {
        if self.account.changes.is_empty() { &self.assistant_text } else { &self.account.changes }
    }

    pub(crate) fn new(session_id: SessionId, turns: &Turns, mut evidence: Evidence) -> Self {
        // Servers come first, since their URLs are what the caller needs.
        evidence.background.sort_by_key(|it| it.url.is_none());
        let shorten = |it: &Background| Background {
            command: text::cut(&it.command, COMMAND_SIZE).into(),
            url: it.url.clone(),
        };
        let mut background: Vec<_> = evidence.background.iter().take(LISTED_COMMANDS).map(shorten).collect();
        if let more @ 1.. = evidence.background.len().saturating_sub(LISTED_COMMANDS) {
            background.push(format!("…[{more} more commands]").into());
        }
        let discarded: Vec<_> = evidence.discarded.iter().map(|path| names::show(path).into()).collect();
        let counts = [evidence.refused.len(), evidence.disarmed.len(), discarded.len()];
        let listed = |all: &[String]| {
            all.iter().take(LISTED_FINDINGS).map(|it| text::cut(it, FINDING_SIZE).into()).collect()
        };
        evidence.refused.truncate(LISTED_FINDINGS);
        let mut report = Self {
            session_id,
            refused: evidence.refused,
            disarmed: listed(&evidence.disarmed),
            discarded: listed(&discarded),
            omitted_findings: counts.iter().map(|count| count.saturating_sub(LISTED_FINDINGS)).sum(),
            assistant_text: String::new(),
            account: Account::default(),
            checks: evidence
                .checks
                .iter()
                .map(|check| Check {
                    command: text::cut(&check.command, 60).into(),
                    output: String::new(),
                    ..*check
                })
                .collect(),
            repairs: turns.sent(REPAIR_MARK),
            files: evidence.files_unknown.is_none().then(Vec::new),
            files_unknown: evidence.files_unknown.map(|why| text::cut(&why, 400).into()),
            worktree_kept: evidence.only_commits.then(|| ONLY_COMMITS.into()),
            omitted_files: evidence.files.len(),
            interrupted: turns.interruptions,
            background,
            stats: turns.figures.counters().into(),
            tool_calls: Vec::new(),
            tool_results: Vec::new(),
            omitted_tool_calls: turns.digest.call_count,
        };
        let mut room = (REPORT_SIZE - 1).saturating_sub(json_size(&report));
        report.assistant_text = text::cut(&turns.digest.text, ANSWER_SIZE.min(room * 5 / 6)).into_owned();
        room = room.saturating_sub(text::size(&report.assistant_text));

        // Evidence comes before the agent's own account, and a failure's output before a success's.
        let weight = |check: &Check| if check.passed() { 1 } else { 8 };
        let share = CHECKS_SIZE.min(room / 2) / evidence.checks.iter().map(weight).sum::<usize>().max(8);
        for (shown, whole) in report.checks.iter_mut().zip(&evidence.checks) {
            shown.output = text::tail(&whole.output, share * weight(whole)).into_owned();
            room = room.saturating_sub(text::size(&shown.output));
        }
        let reserved = room - FILES_SIZE.min(room / 2);
        for FileChange { path, status, added, removed } in evidence.files {
            let file = ChangedFile { path: names::show(&path).into(), status, added, removed };
            let Some(left) = room.checked_sub(json_size(&file) + 1).filter(|left| *left >= reserved) else {
                break;
            };
            room = left;
            report.files.get_or_insert_default().push(file);
            report.omitted_files -= 1;
        }

        // Shortest first, so that a short field leaves its unused share to the long ones.
        report.account = turns.account.clone();
        let Account { changes, verification, leftovers } = &mut report.account;
        let mut fields = [changes, verification, leftovers];
        fields.sort_by_key(|field| field.len());
        for (field, sharers) in fields.into_iter().zip([3, 2, 1]) {
            *field = text::cut(field, room / sharers).into_owned();
            room = room.saturating_sub(text::size(field));
        }

        for call in turns.digest.calls.iter().rev() {
            let result = call.result.clone().unwrap_or_default();
            let call = ToolCall { name: call.name.clone(), args: call.arguments.clone() };
            let Some(left) = room.checked_sub(json_size(&(&call, &result))) else { break };
            room = left;
            report.tool_calls.insert(0, call);
            report.tool_results.insert(0, result);
            report.omitted_tool_calls -= 1;
        }
        report
    }
}

#[cfg(test)]
mod tests {
    use bridge_core::{Event, EventKind};

    use super::*;

    #[test]
    fn a_huge_task_fits_and_keeps_its_newest_calls() {
        let long = "\"汉\n".repeat(20_000);
        for account_size in [10, 20_000] {
            let mut turns = Turns::new("t".into());
            turns.digest.text.clone_from(&long);
            turns.account = Account {
                changes: "x".repeat(account_size),
                verification: "ok".into(),
                leftovers: "".into(),
            };
            for number in 0..500 {
                let kind = EventKind::ToolCall {
                    call_id: "c".into(),
                    name: format!("n{number}"),
                    arguments: long.clone(),
                };
                turns.digest.push(&Event { seq: 0, time: 0, kind });
            }
            let check =
                Check { command: long.clone(), exit_code: Some(1), timed_out: false, output: long.clone() };
            let file =
                FileChange { path: "a".into(), status: FileStatus::Added, added: Some(1), removed: Some(0) };
            let background = vec![Background::from(long.clone()); 9];
            let evidence = Evidence {
                checks: vec![check; 10],
                files: vec![file; 900],
                background: background.clone(),
                disarmed: vec![long.clone(); 20],
                discarded: vec![long.clone().into(); 10],
                ..Evidence::default()
            };
            let report = Report::new("s".into(), &turns, evidence);
            assert_eq!(report.files.as_ref().unwrap().len() + report.omitted_files, 900);
            assert!(json_size(&report) < REPORT_SIZE);
            assert_eq!(report.account.verification, "ok");
            assert_eq!(report.tool_calls.len() + report.omitted_tool_calls, 500);
            assert!(report.tool_calls.last().is_none_or(|call| call.name == "n499"));

            let bare = Report::new("s".into(), &turns, Evidence { background, ..Evidence::default() });
            assert!(json_size(&bare) < REPORT_SIZE);
            assert!(account_size > 10 || bare.tool_calls.last().unwrap().name == "n499");
        }
    }
}
