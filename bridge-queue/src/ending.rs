//! Makes a task's end from its attempt and the evidence.

use bridge_api::{Background, ChangedFile, ErrorCode, Failure, Refused, RefusedKind};
use bridge_core::{files::is_lock_file, text};
use jiff::Timestamp;

use crate::{
    Settings,
    attempt::Attempt,
    record::{Binding, Changes, End, Record, Stage, Task},
    result::{Omitted, TaskResult, ToolUse},
    step::{Ending, Evidence, RefusedHost, SessionEnd, SessionFuture},
    turns::{REFUSED_SIZE, REPAIR_MARK},
    verdict,
};
use bridge_core::Stats;

const SCHEDULED: &str = "(a scheduled prompt, whose turns are cancelled)";

/// What a task's end depends on, besides the task itself.
pub struct Circumstances<'a> {
    pub now: Timestamp,
    /// Whether an unfinished task goes on in this one's worktree.
    pub has_follow_up: bool,
    pub settings: &'a Settings,
}

/// The end of a task that never started.
pub fn unstarted(task: &Task, failure: Failure, now: Timestamp) -> Ending {
    let stage = Stage::Ended(End { at: now, failure: Some(failure), session: None, events: None });
    Ending { record: Record { task: task.clone(), stage }, result: None, session: None }
}

pub fn of_attempt(task: &Task, attempt: &Attempt, evidence: &Evidence, around: &Circumstances<'_>) -> Ending {
    let failure = judge(task, attempt, evidence).err();
    let background = left_running(attempt, evidence);
    let binding = attempt.checkpoint.binding.as_ref();
    let agent_may_go_on = binding.is_some() && !attempt.seen_to_end;
    let work_may_arrive = agent_may_go_on || !background.is_empty() || around.has_follow_up;

    let changes = match (&task.changes, &evidence.files) {
        _ if evidence.was_applied => Changes::Applied,
        (Changes::InPlace, Some(Err(_))) => Changes::Uncompared,
        (Changes::InPlace, None) if attempt.may_have_written() => {
            let (why, fix) =
                ("another task was let write there at the same time", "look at the folder itself");
            Changes::Unknown(Failure::new(
                ErrorCode::NoSnapshot,
                "cannot tell what changed in",
                task.folder().display(),
                why,
                fix,
            ))
        }
        (Changes::InPlace, _)
            if changed_files(evidence).is_empty() && evidence.ignored_changes.is_empty() =>
        {
            Changes::Unchanged
        }
        // A worktree is given up only if it has no work, in files or in git, and none can come.
        (Changes::InWorktree, Some(Ok(files)))
            if files.is_empty() && !evidence.has_commits && !work_may_arrive =>
        {
            Changes::Unchanged
        }
        (changes, _) => changes.clone(),
    };
    let files_unknown = match (&changes, &evidence.files) {
        (Changes::Unknown(failure), _) | (_, Some(Err(failure))) => Some(failure.error.clone()),
        _ => None,
    };
    let result = binding.map(|binding| TaskResult {
        background,
        files_unknown,
        ..result(binding, attempt, evidence, around.settings)
    });
    let session = binding.map(|binding| session_end(binding, attempt, failure.is_none()));
    let events = binding.map(|binding| binding.after_seq + 1..=attempt.turns.last_seq);
    let stage =
        Stage::Ended(End { at: around.now, failure, session: attempt.bound_session().cloned(), events });
    Ending { record: Record { task: Task { changes, ..task.clone() }, stage }, result, session }
}

fn judge(task: &Task, attempt: &Attempt, evidence: &Evidence) -> Result<(), Failure> {
    let verdict = match attempt.checkpoint.stop.as_ref().or(evidence.sandbox_failure.as_ref()) {
        Some(failure) => Err(failure.clone()),
        None => verdict::judge_turns(&attempt.turns).and_then(|()| {
            match attempt.checks.iter().find(|check| !check.passed()) {
                Some(failed) if attempt.has_merged => return Err(verdict::merge_check_failure(failed)),
                _ => verdict::judge_checks(&attempt.checks, task.spec.sandbox, &evidence.refused_hosts)?,
            }
            if attempt.conflicts.is_empty() { Ok(()) } else { Err(verdict::conflict_failure(&task.id)) }
        }),
    };
    // Without its folder all else fails too, in words that hide the cause.
    let was_cancelled = verdict.as_ref().is_err_and(|failure| failure.code == ErrorCode::Cancelled);
    if evidence.folder_is_gone && attempt.checkpoint.binding.is_some() && !was_cancelled {
        let (why, fix) =
            ("it was deleted or moved while the task ran", "restore it, and send the task again");
        return Err(Failure::new(
            ErrorCode::FolderGone,
            "lost the folder",
            task.folder().display(),
            why,
            fix,
        ));
    }
    verdict
}

fn changed_files(evidence: &Evidence) -> &[ChangedFile] {
    if let Some(Ok(files)) = &evidence.files { files } else { &[] }
}

/// What runs in the sandbox, the session's commands from earlier tasks, and a scheduled prompt.
fn left_running(attempt: &Attempt, evidence: &Evidence) -> Vec<Background> {
    let work = &attempt.turns.background;
    let earlier =
        attempt.jobs.iter().filter(|job| !work.open_jobs.contains(&job.id)).map(|job| &*job.command);
    let others = earlier.chain(work.scheduled.then_some(SCHEDULED));
    let others = others.map(|command| Background { command: command.to_owned(), url: None });
    evidence.background.iter().cloned().chain(others).collect()
}

fn result(binding: &Binding, attempt: &Attempt, evidence: &Evidence, settings: &Settings) -> TaskResult {
    let (turns, files) = (&attempt.turns, changed_files(evidence));
    let lock_files = files.iter().filter(|file| evidence.was_applied && is_lock_file(file.path.as_ref()));
    let tool_uses = turns.digest.calls.iter().map(|call| ToolUse {
        name: call.name.clone(),
        arguments: call.arguments.clone(),
        output: call.result.clone().unwrap_or_default(),
    });
    let refused_hosts = evidence.refused_hosts.iter().map(|RefusedHost { host, obstacle }| Refused {
        kind: RefusedKind::Host,
        what: text::cut(host, REFUSED_SIZE).into_owned(),
        why: obstacle.clone().unwrap_or_else(|| "it is not among the task's hosts".into()),
    });
    TaskResult {
        session: binding.session.clone(),
        answer: turns.whole_answer(),
        summary: turns.whole_summary(),
        checks: attempt.checks.clone(),
        checks_changed: evidence.checks_changed.clone(),
        repairs: turns.sent(REPAIR_MARK),
        interruptions: turns.interruptions,
        files: files.to_vec(),
        commits: evidence.commits.clone(),
        saved_to: attempt.saved_to.clone(),
        lock_files_changed: lock_files.map(|file| file.path.clone()).collect(),
        conflicts: attempt.conflicts.clone(),
        ignored_changes: evidence.ignored_changes.clone(),
        other_changes: evidence.other_changes.clone(),
        files_unknown: None,
        only_commits: files.is_empty() && evidence.has_commits,
        background: Vec::new(),
        refused: turns.approvals.denied(settings.approval_timeout).chain(refused_hosts).collect(),
        disarmed: evidence.disarmed.clone(),
        discarded: evidence.discarded.clone(),
        stats: Stats::priced(
            turns.figures.counters(),
            turns.figures.spends(),
            &attempt.subagents,
            &settings.prices,
        ),
        presented: turns.digest.presented.clone(),
        omitted: Omitted { tool_uses: turns.digest.call_count - tool_uses.len(), ..Omitted::default() },
        tool_uses: tool_uses.collect(),
    }
}

fn session_end(binding: &Binding, attempt: &Attempt, is_done: bool) -> SessionEnd {
    let scheduled = attempt.turns.background.scheduled;
    let future = match &binding.pool_key {
        _ if scheduled || !attempt.jobs.is_empty() => SessionFuture::Watched { scheduled },
        Some(key) if is_done && !attempt.turns.used_by_others => SessionFuture::Reused(key.clone()),
        _ => SessionFuture::Released,
    };
    SessionEnd { id: binding.session.clone(), last_seq: attempt.turns.last_seq, future }
}
