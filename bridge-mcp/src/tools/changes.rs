//! Tools for what a task changed.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, sync::Arc};

use bridge_api::{
    ErrorCode, Failure,
    tools::{ChangeReply, Conflict, DiffPage, Patch, TaskApply, TaskDiff, TaskUndo},
};
use bridge_core::TaskId;
use bridge_fs_jail::names;
use bridge_tasks::ChangeOutcome;
use bridge_workdir::{ApplyOutcome, Saved};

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
        Tool::new(Reads, task_diff, "The unified diff of what a finished task really changed."),
        Tool::new(Acts, task_apply, "Merges a worktree task's changes into its cwd, all or nothing."),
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

async fn task_apply(
    bridge: Arc<Bridge>,
    TaskApply { task_id, force }: TaskApply,
) -> Result<ChangeReply, Failure> {
    let note = "Ignored files and commits are not brought over.";
    Ok(change_reply(&task_id, bridge.tasks.changes.apply(&task_id, force).await?, note))
}

async fn task_undo(bridge: Arc<Bridge>, TaskUndo { task_id }: TaskUndo) -> Result<ChangeReply, Failure> {
    let note = "Commits are not taken back. An edit made during one of the task's commands counts as the task's; savedTo has it.";
    Ok(change_reply(&task_id, bridge.tasks.changes.undo(&task_id).await?, note))
}

/// `note` goes with a change of the folder's files.
fn change_reply(id: &TaskId, moved: ChangeOutcome, note: &str) -> ChangeReply {
    let done = |note: &str| ChangeReply { ok: true, note: Some(note.into()), ..ChangeReply::default() };
    match moved {
        ChangeOutcome::Nothing(why) => ChangeReply { files: Some(0), ..done(why) },
        ChangeOutcome::Discarded { saved, commits } => {
            let (saved_to, note) = match saved {
                Saved::Files(files) => (files, "Its ignored files are gone."),
                Saved::Worktree(copy) => {
                    (Some(copy), "Its changes could not be copied, so savedTo is the whole worktree.")
                }
            };
            ChangeReply { discarded: true, saved_to, commits_saved_to: commits, ..done(note) }
        }
        ChangeOutcome::Files { outcome: ApplyOutcome::Done { files, saved, not_restored }, commits } => {
            let not_restored =
                not_restored.iter().take(LISTED_PATHS).map(|path| names::show(path).into()).collect();
            ChangeReply {
                files: Some(files),
                not_restored,
                saved_to: saved,
                commits_saved_to: commits,
                ..done(note)
            }
        }
        ChangeOutcome::Files { outcome: ApplyOutcome::Conflicts(all), .. } => {
            let why = format_args!("{} paths conflict, so nothing was changed", all.len());
            let fix = "see task_diff, and merge by hand or in a new task";
            let listed = all.iter().take(LISTED_PATHS);
            ChangeReply {
                ok: false,
                failure: Some(Failure::new(ErrorCode::Conflicts, "conflicts with", id, why, fix)),
                conflicts: listed
                    .map(|it| Conflict { path: names::show(&it.path).into(), why: it.why.into() })
                    .collect(),
                ..ChangeReply::default()
            }
        }
    }
}
