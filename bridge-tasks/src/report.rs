//! Fits a task's result into a size that is cheap for the caller to read.

use bridge_api::{AgentSummary, Background, Check, Detail, Report, ToolCall};
use bridge_core::{files::Commit, text};
use bridge_queue::TaskResult;
use serde::Serialize;

const REPORT_SIZE: usize = 12_000;
const ANSWER_SIZE: usize = 8_000;
/// A brief result gets more than its last tool call only while it stays below this size.
const BRIEF_SIZE: usize = 2_500;
const BRIEF_CALLS: usize = 3;
const BRIEF_ARGUMENTS_SIZE: usize = 200;
const BRIEF_OUTPUT_SIZE: usize = 300;
const CHECKS_SIZE: usize = 4_000;
const CHECK_COMMAND_SIZE: usize = 60;
const FILES_SIZE: usize = 3_000;
const FILES_UNKNOWN_SIZE: usize = 400;
const LISTED_COMMANDS: usize = 5;
const COMMAND_SIZE: usize = 150;
const LISTED_FINDINGS: usize = 5;
const COMMIT_ID_SIZE: usize = 12;
const PATH_SIZE: usize = 120;
const FINDING_SIZE: usize = 300;
const ANSWER_CUT: &str = "For all of it, call session_log with this sessionId and types: [\"assistant/message\"], \
    and page with textOffset.";
const ONLY_COMMITS: &str = "No file differs, but git stored new work in the worktree: a commit, a stash or staged \
    content. task_apply brings only what its files show, so first have this session check that work out.";

/// The room goes first to the answer, then to what the bridge saw, and last to what the agent says and called.
pub fn fit(result: &TaskResult, detail: Detail) -> Report {
    let mut report = Report { answer_cut: Some(ANSWER_CUT.into()), ..outline(result) };
    let mut room = (REPORT_SIZE - 1).saturating_sub(json_size(&report));
    report.assistant_text = text::cut_middle(&result.answer, ANSWER_SIZE.min(room * 5 / 6)).into_owned();
    report.answer_cut.take_if(|_| report.assistant_text == result.answer);
    room = room.saturating_sub(text::size(&report.assistant_text));
    for add in [add_check_output, add_files, add_summary] {
        add(&mut report, result, &mut room);
    }
    add_tool_calls(&mut report, result, room, detail);
    report
}

/// All that has a small bound of its own.
fn outline(result: &TaskResult) -> Report {
    let listed = |all: &[String]| {
        all.iter().take(LISTED_FINDINGS).map(|it| text::cut(it, FINDING_SIZE).into()).collect()
    };
    let paths =
        |all: &[String]| all.iter().take(LISTED_FINDINGS).map(|it| text::cut(it, PATH_SIZE).into()).collect();
    let lists = [
        &result.checks_changed,
        &result.ignored_changes,
        &result.other_changes,
        &result.disarmed,
        &result.discarded,
        &result.presented,
    ];
    let counts = lists.iter().map(|list| list.len()).chain([result.refused.len()]);
    let unlisted: usize = counts.map(|count| count.saturating_sub(LISTED_FINDINGS)).sum();
    Report {
        session_id: result.session.clone(),
        refused: result.refused.iter().take(LISTED_FINDINGS).cloned().collect(),
        conflicts: result.conflicts.iter().take(LISTED_FINDINGS).cloned().collect(),
        commits: result.commits[result.commits.len().saturating_sub(LISTED_FINDINGS)..]
            .iter()
            .map(shorten_commit)
            .collect(),
        lock_files_changed: paths(&result.lock_files_changed),
        saved_to: result.saved_to.clone(),
        checks_changed: paths(&result.checks_changed),
        ignored_changes: paths(&result.ignored_changes),
        other_changes: paths(&result.other_changes),
        disarmed: listed(&result.disarmed),
        discarded: listed(&result.discarded),
        omitted_findings: result.omitted.findings + unlisted,
        assistant_text: String::new(),
        answer_cut: None,
        presented: listed(&result.presented),
        agent_summary: AgentSummary::default(),
        checks: result.checks.iter().map(without_output).collect(),
        repairs: result.repairs,
        files: result.files_unknown.is_none().then(Vec::new),
        files_unknown: result.files_unknown.as_ref().map(|why| text::cut(why, FILES_UNKNOWN_SIZE).into()),
        worktree_kept: result.only_commits.then(|| ONLY_COMMITS.into()),
        omitted_files: result.omitted.files + result.files.len(),
        interrupted: result.interruptions,
        background: background(&result.background),
        stats: result.stats.clone(),
        tool_calls: Vec::new(),
        tool_results: Vec::new(),
        omitted_tool_calls: result.omitted.tool_uses + result.tool_uses.len(),
    }
}

fn shorten_commit(Commit { id, subject }: &Commit) -> Commit {
    Commit { id: id.chars().take(COMMIT_ID_SIZE).collect(), subject: text::cut(subject, PATH_SIZE).into() }
}

fn without_output(check: &Check) -> Check {
    Check { command: text::cut(&check.command, CHECK_COMMAND_SIZE).into(), output: String::new(), ..*check }
}

fn background(all: &[Background]) -> Vec<Background> {
    let shorten = |it: &Background| Background {
        command: text::cut(&it.command, COMMAND_SIZE).into(),
        url: it.url.clone(),
    };
    let mut listed: Vec<_> = all.iter().map(shorten).collect();
    // Servers come first, since their URLs are what the caller needs.
    listed.sort_by_key(|it| it.url.is_none());
    // The line that counts the rest takes the room of one.
    if all.len() > LISTED_COMMANDS + 1 {
        listed.truncate(LISTED_COMMANDS);
        listed.push(Background {
            command: format!("…[{} more commands]", all.len() - LISTED_COMMANDS),
            url: None,
        });
    }
    listed
}

/// Checks for a reply of their own.
pub fn fit_checks(checks: &[Check]) -> Vec<Check> {
    checks_within(checks, CHECKS_SIZE)
}

/// A failure's output gets far more room than a success's.
fn checks_within(checks: &[Check], room: usize) -> Vec<Check> {
    let weight = |check: &Check| if check.passed() { 1 } else { 8 };
    let share = room / checks.iter().map(weight).sum::<usize>().max(8);
    checks
        .iter()
        .map(|check| Check {
            output: text::tail(&check.output, share * weight(check)).into(),
            ..without_output(check)
        })
        .collect()
}

fn add_check_output(report: &mut Report, result: &TaskResult, room: &mut usize) {
    report.checks = checks_within(&result.checks, CHECKS_SIZE.min(*room / 2));
    *room = room.saturating_sub(report.checks.iter().map(|check| text::size(&check.output)).sum());
}

fn add_files(report: &mut Report, result: &TaskResult, room: &mut usize) {
    let reserved = *room - FILES_SIZE.min(*room / 2);
    for file in &result.files {
        let Some(left) = room.checked_sub(json_size(file) + 1).filter(|left| *left >= reserved) else {
            break;
        };
        *room = left;
        report.files.get_or_insert_default().push(file.clone());
        report.omitted_files -= 1;
    }
}

/// Shortest first, so that a short field leaves its unused share to the long ones.
fn add_summary(report: &mut Report, result: &TaskResult, room: &mut usize) {
    report.agent_summary = result.summary.clone();
    let AgentSummary { changes, verification, leftovers, .. } = &mut report.agent_summary;
    let mut fields = [changes, verification, leftovers];
    fields.sort_by_key(|field| field.len());
    for (field, sharers) in fields.into_iter().zip([3, 2, 1]) {
        *field = text::cut(field, *room / sharers).into_owned();
        *room = room.saturating_sub(text::size(field));
    }
}

fn add_tool_calls(report: &mut Report, result: &TaskResult, mut room: usize, detail: Detail) {
    let (count, arguments_size, output_size, mut wanted_size) = match detail {
        Detail::Brief => (
            BRIEF_CALLS,
            BRIEF_ARGUMENTS_SIZE,
            BRIEF_OUTPUT_SIZE,
            BRIEF_SIZE.saturating_sub(json_size(report)),
        ),
        Detail::Full => (usize::MAX, REPORT_SIZE, REPORT_SIZE, room),
    };
    for used in result.tool_uses.iter().rev().take(count) {
        let call =
            ToolCall { name: used.name.clone(), args: text::cut(&used.arguments, arguments_size).into() };
        let output = text::cut_middle(&used.output, output_size).into_owned();
        let size = json_size(&(&call, &output));
        if size > room || (size > wanted_size && !report.tool_calls.is_empty()) {
            break;
        }
        (room, wanted_size) = (room - size, wanted_size.saturating_sub(size));
        report.tool_calls.insert(0, call);
        report.tool_results.insert(0, output);
        report.omitted_tool_calls -= 1;
    }
}

fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_string(value).map_or(0, |json| json.chars().count())
}

#[cfg(test)]
mod tests {
    use bridge_api::ChangedFile;
    use bridge_core::files::FileStatus;
    use bridge_queue::{Omitted, ToolUse};

    use super::*;

    fn long() -> String {
        "\"汉\n".repeat(20_000)
    }

    fn talkative(summary_size: usize) -> TaskResult {
        let tool_use = |number| ToolUse {
            name: format!("n{number}"),
            arguments: "a".repeat(400),
            output: "o".repeat(800),
        };
        TaskResult {
            session: "s".into(),
            answer: long(),
            presented: Vec::new(),
            summary: AgentSummary {
                changes: "x".repeat(summary_size),
                verification: "ok".into(),
                ..AgentSummary::default()
            },
            checks: Vec::new(),
            checks_changed: Vec::new(),
            repairs: 0,
            interruptions: 0,
            files: Vec::new(),
            saved_to: None,
            lock_files_changed: Vec::new(),
            commits: Vec::new(),
            conflicts: Vec::new(),
            ignored_changes: Vec::new(),
            other_changes: Vec::new(),
            files_unknown: None,
            only_commits: false,
            background: vec![Background { command: long(), url: None }; 9],
            refused: Vec::new(),
            disarmed: Vec::new(),
            discarded: Vec::new(),
            stats: Default::default(),
            tool_uses: (436..500).map(tool_use).collect(),
            omitted: Omitted { tool_uses: 436, ..Omitted::default() },
        }
    }

    #[test]
    fn a_huge_result_fits_and_counts_what_it_leaves_out() {
        for summary_size in [10, 20_000] {
            let check = Check { command: long(), exit_code: Some(1), timed_out: false, output: long() };
            let file =
                ChangedFile { path: "a".into(), status: FileStatus::Added, added: Some(1), removed: Some(0) };
            let report = fit(
                &TaskResult {
                    checks: vec![check; 10],
                    files: vec![file; 900],
                    disarmed: vec![long(); 20],
                    discarded: vec![long(); 10],
                    ..talkative(summary_size)
                },
                Detail::Full,
            );
            assert!(json_size(&report) < REPORT_SIZE);
            assert_eq!(report.files.as_ref().unwrap().len() + report.omitted_files, 900);
            assert_eq!(report.tool_calls.len() + report.omitted_tool_calls, 500);
            assert_eq!((report.agent_summary.verification.as_str(), report.omitted_findings), ("ok", 20));
        }
    }

    #[test]
    fn the_newest_calls_are_kept() {
        let report = fit(&talkative(10), Detail::Full);
        assert!(json_size(&report) < REPORT_SIZE);
        assert_eq!(report.tool_calls.last().unwrap().name, "n499");
    }

    #[test]
    fn a_cut_answer_keeps_its_end_and_says_where_the_rest_is() {
        let report = fit(&TaskResult { answer: long() + "The end.", ..talkative(10) }, Detail::Brief);
        assert!(report.assistant_text.ends_with("The end.") && report.answer_cut.is_some());
        assert_eq!((report.tool_calls.len(), report.omitted_tool_calls), (1, 499));
    }
}
