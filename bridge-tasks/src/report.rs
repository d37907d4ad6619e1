//! A task's result, fitted into a size that is cheap for the caller to read.

use std::path::PathBuf;

use bridge_core::{SessionId, text};
use bridge_fs_jail::names;
use bridge_workdir::{FileChange, FileStatus};
use serde::Serialize;

use crate::{
    Account, Background, ChangedFile, Check, Refused, Report, ToolCall,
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

fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_string(value).map_or(0, |json| json.chars().count())
}

pub fn report(session_id: SessionId, turns: &Turns, mut evidence: Evidence) -> Report {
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
    let mut report = Report {
        session_id,
        refused: evidence.refused,
        disarmed: listed(&evidence.disarmed),
        discarded: listed(&discarded),
        omitted_findings: counts.iter().map(|count| count.saturating_sub(LISTED_FINDINGS)).sum(),
        assistant_text: String::new(),
        agent_summary: Account::default(),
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
        let status = match status {
            FileStatus::Added => bridge_api::FileStatus::Added,
            FileStatus::Modified => bridge_api::FileStatus::Modified,
            FileStatus::Deleted => bridge_api::FileStatus::Deleted,
        };
        let file = ChangedFile { path: names::show(&path).into(), status, added, removed };
        let Some(left) = room.checked_sub(json_size(&file) + 1).filter(|left| *left >= reserved) else {
            break;
        };
        room = left;
        report.files.get_or_insert_default().push(file);
        report.omitted_files -= 1;
    }

    // Shortest first, so that a short field leaves its unused share to the long ones.
    report.agent_summary = turns.account.clone();
    let Account { changes, verification, leftovers } = &mut report.agent_summary;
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
            let report = super::report("s".into(), &turns, evidence);
            assert_eq!(report.files.as_ref().unwrap().len() + report.omitted_files, 900);
            assert!(json_size(&report) < REPORT_SIZE);
            assert_eq!(report.agent_summary.verification, "ok");
            assert_eq!(report.tool_calls.len() + report.omitted_tool_calls, 500);
            assert!(report.tool_calls.last().is_none_or(|call| call.name == "n499"));

            let bare = super::report("s".into(), &turns, Evidence { background, ..Evidence::default() });
            assert!(json_size(&bare) < REPORT_SIZE);
            assert!(account_size > 10 || bare.tool_calls.last().unwrap().name == "n499");
        }
    }
}
