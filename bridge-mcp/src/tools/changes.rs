//! Tools for what a task changed.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf, sync::Arc};

use bridge_api::{
    ErrorCode, Failure,
    tools::{ChangeReply, DiffPage, Patch, TaskApply, TaskDiff, TaskUndo},
};
use bridge_core::TaskId;
use bridge_fs_jail::names;
use bridge_tasks::ChangeOutcome;
use bridge_workdir::Saved;

use crate::{
    Bridge,
    page::ROWS_SIZE,
    tool::{
        Effect::{Acts, Reads},
        Tool,
    },
};

const LISTED_PATHS: usize = 30;

pub(super) fn tools() -> Vec<Tool<Bridge>> {
    vec![
        Tool::new(Reads, task_diff, "The unified diff of what a task has really changed so far."),
        Tool::new(
            Acts,
            task_apply,
            "Merges a worktree task's changes into its cwd, all or nothing, if its checks pass on the result.",
        ),
        Tool::new(
            Acts,
            task_undo,
            "Takes a task's changes back, keeping later edits, or discards its worktree.",
        ),
    ]
}

async fn task_diff(bridge: Arc<Bridge>, request: TaskDiff) -> Result<DiffPage, Failure> {
    let (path, offset) = (request.path.as_deref().map(names::parse), request.offset.unwrap_or(0));
    // The text is escaped once in the reply and once more by the client.
    let page = bridge
        .tasks
        .changes
        .diff(&request.task_id, path.as_deref(), request.binary, offset, ROWS_SIZE / 2)
        .await?;
    let diff = names::show(OsStr::from_bytes(&page.diff).as_ref()).into_owned();
    let mut patch = Patch { diff, note: None, not_shown: Vec::new() };
    if offset == 0 && !page.unshown.is_empty() {
        let count = page.unshown.len();
        patch.note = Some(format!("{count} changed files are too large, sensitive or unreadable to show"));
        patch.not_shown =
            page.unshown.iter().take(LISTED_PATHS).map(|path| names::show(path).into()).collect();
    }
    Ok(DiffPage { offset, truncated: page.next.is_some(), next_offset: page.next, patch })
}

async fn task_apply(bridge: Arc<Bridge>, request: TaskApply) -> Result<ChangeReply, Failure> {
    let id = request.task_id.clone();
    let mut reply =
        change_reply(&id, bridge.tasks.applier.apply(request).await?, "Ignored files are not brought over.");
    if !reply.conflicts.is_empty() {
        reply.failure = Some(bridge_tasks::conflict_failure(&id));
    }
    if !reply.lock_files_changed.is_empty() {
        reply.note = Some("A lock file has changed, so install the project's dependencies again.".into());
    }
    Ok(reply)
}

async fn task_undo(bridge: Arc<Bridge>, TaskUndo { task_id }: TaskUndo) -> Result<ChangeReply, Failure> {
    let note = "Commits are not taken back. An edit made during one of the task's commands counts as the task's; savedTo has it.";
    Ok(change_reply(&task_id, bridge.tasks.applier.undo(&task_id).await?, note))
}

/// `note` goes with a change that was made.
fn change_reply(id: &TaskId, outcome: ChangeOutcome, note: &str) -> ChangeReply {
    let done = |note: &str| ChangeReply { ok: true, note: Some(note.into()), ..ChangeReply::default() };
    let listed =
        |paths: Vec<PathBuf>| paths.iter().take(LISTED_PATHS).map(|path| names::show(path).into()).collect();
    match outcome {
        ChangeOutcome::Nothing(why) => ChangeReply { files: Some(0), ..done(why) },
        ChangeOutcome::Discarded { saved, commits } => {
            let (saved_to, note) = match saved {
                Saved::Files(files) => (files, "Its large ignored files are gone."),
                Saved::Worktree(copy) => {
                    (Some(copy), "Its changes could not be copied, so savedTo is the whole worktree.")
                }
            };
            ChangeReply { discarded: true, saved_to, commits_saved_to: commits, ..done(note) }
        }
        ChangeOutcome::Made(landed) => ChangeReply {
            files: Some(landed.files),
            checks: landed.checks,
            commit: landed.commit,
            branch: landed.branch,
            lock_files_changed: listed(landed.lock_files),
            not_restored: listed(landed.not_restored),
            saved_to: landed.saved,
            commits_saved_to: landed.commits_saved,
            ..done(note)
        },
        ChangeOutcome::MergeCheckFailed(checks) => {
            let failure = checks.iter().find(|check| !check.passed()).map(bridge_tasks::merge_check_failure);
            ChangeReply { failure, checks, ..ChangeReply::default() }
        }
        ChangeOutcome::Conflicts(conflicts) => {
            let (why, fix) = (
                "later changes are in the way, so nothing was changed",
                "see task_diff, and merge by hand or in a new task",
            );
            ChangeReply {
                failure: Some(Failure::new(ErrorCode::Conflicts, "conflicts with", id, why, fix)),
                conflicts,
                ..ChangeReply::default()
            }
        }
    }
}
