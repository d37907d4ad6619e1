//! A task as people read it.

use bridge_api::{ChangedFile, Check, Progress, Report, Status, Task, tools::UnappliedWorktrees};
use serde_json::json;

use super::pending_text;
use crate::{
    escape,
    layout::{self, plain},
};

/// The agent's answer, the facts, and the commands that the user may want next.
pub fn describe(task: &Task) -> String {
    let mut fields = vec![("status", plain(&task.status))];
    fields.extend(task.failure.as_ref().map(|failure| ("error", failure.error.clone())));
    fields.push(("progress", progress(task)));
    fields.extend(task.result.iter().flat_map(result_fields));
    fields.push(("state", plain(&task.change_state)));
    fields.push(("worktree", plain(&task.worktree)));
    if let Some(report) = &task.result {
        let stats = &report.stats;
        let usage =
            format!("{} steps, {} tokens in, {} out", stats.steps, stats.input_tokens, stats.output_tokens);
        fields.extend([("kept", plain(&report.worktree_kept)), ("usage", usage)]);
        fields.extend(
            stats.cost.as_ref().map(|cost| ("cost", format!("{:.4} {}", cost.amount, cost.currency))),
        );
        fields.push(("presented", report.presented.join(", ")));
    }
    fields.extend([("task", plain(&task.task_id)), ("session", plain(&task.session_id))]);

    let mut parts = Vec::from_iter(task.result.as_ref().map(|report| report.assistant_text.clone()));
    parts.push(layout::fields(&fields));
    for check in task.result.iter().flat_map(|report| &report.checks) {
        if !check.passed() && !check.output.is_empty() {
            parts.push(layout::quoted(&format!("output of {}", check.command), check.output.trim_end()));
        }
    }
    parts.extend(task.pending.iter().map(pending_text::with_commands));
    parts.extend(next_commands(task));
    layout::paragraphs(parts)
}

fn result_fields(report: &Report) -> [(&'static str, String); 15] {
    let summary = &report.agent_summary;
    [
        ("refused", lines(&report.refused, |it| format!("{}: {}", it.what, it.why))),
        ("checks changed", lines(&report.checks_changed, String::clone)),
        ("ignored changes", lines(&report.ignored_changes, String::clone)),
        ("other changes", lines(&report.other_changes, String::clone)),
        ("disarmed", lines(&report.disarmed, String::clone)),
        ("discarded", lines(&report.discarded, String::clone)),
        ("changes", summary.changes.clone()),
        ("verification", summary.verification.clone()),
        ("leftovers", summary.leftovers.clone()),
        ("files", files(report)),
        ("commits", lines(&report.commits, |it| format!("{} {}", it.id, it.subject))),
        ("conflicts", lines(&report.conflicts, |it| format!("{}: {}", it.path, it.why))),
        ("checks", lines(&report.checks, check_line)),
        ("repairs", if report.repairs > 0 { report.repairs.to_string() } else { String::new() }),
        ("background", lines(&report.background, |it| format!("{} {}", it.command, plain(&it.url)))),
    ]
}

fn next_commands(task: &Task) -> Option<String> {
    let id = &task.task_id;
    if task.status == Status::NeedsInput {
        return Some(format!("After answering: hermes-dsh-bridge wait {id}"));
    }
    if let Some(other) = task.progress.as_ref().and_then(Progress::task_to_apply) {
        return Some(format!(
            "It can start only once the worktree of {other} is applied.\n\
             To apply:   hermes-dsh-bridge call task_apply '{}'\n\
             After that: hermes-dsh-bridge wait {id}",
            json!({"taskId": other})
        ));
    }
    if task.status.is_final() && task.worktree.is_some() {
        let arguments = json!({"taskId": id});
        return Some(format!(
            "To apply:   hermes-dsh-bridge call task_apply '{arguments}'\n\
             To discard: hermes-dsh-bridge call task_undo '{arguments}'"
        ));
    }
    None
}

fn lines<T>(items: &[T], describe: impl Fn(&T) -> String) -> String {
    items.iter().map(|item| escape::one_line(describe(item).trim_end()) + "\n").collect()
}

/// What the bridge saw change, a file a line.
fn files(report: &Report) -> String {
    if let Some(why) = &report.files_unknown {
        return format!("unknown: {why}");
    }
    let Some(files) = &report.files else { return String::new() };
    match report.omitted_files {
        0 if files.is_empty() => "none changed".into(),
        0 => lines(files, file_line),
        omitted => format!("{}and {omitted} more", lines(files, file_line)),
    }
}

fn file_line(file: &ChangedFile) -> String {
    let counts = file.added.zip(file.removed).map(|(added, removed)| format!(" (+{added} -{removed})"));
    format!("{} {}{}", plain(&file.status), escape::one_line(&file.path), counts.unwrap_or_default())
}

fn check_line(check: &Check) -> String {
    match check.exit_code {
        Some(0) => format!("passed: {}", check.command),
        Some(code) => format!("failed with exit code {code}: {}", check.command),
        None => format!("timed out: {}", check.command),
    }
}

/// One line on the worktrees that wait.
pub fn unapplied(UnappliedWorktrees { count, oldest, oldest_hours }: &UnappliedWorktrees) -> String {
    format!("{count} neither applied nor discarded; that of {oldest} for {oldest_hours} hours")
}

/// One line on what an unfinished task is doing.
pub fn progress(task: &Task) -> String {
    escape::one_line(&match &task.progress {
        None => String::new(),
        Some(Progress::Waiting { waiting_for }) => format!("waiting for {waiting_for}"),
        Some(Progress::Working(work)) => {
            format!(
                "step {}, {} tokens: {}",
                work.steps + 1,
                work.tokens,
                work.tool.as_deref().unwrap_or("model")
            )
        }
    })
}
