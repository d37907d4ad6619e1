//! Tools for what a task changed.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, sync::Arc};

use bridge_core::{ErrorCode, Failure, TaskId};
use bridge_fs_jail::names;
use bridge_tasks::Moved;
use bridge_workdir::{Outcome, Saved};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Bridge, Tool};
use crate::{
    page::{ITEMS_SIZE, merged},
    registry::Effect::{Acts, Reads},
};

const LISTED_PATHS: usize = 30;

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new("task_diff", Reads, task_diff, "The unified diff of what a finished task really changed."),
        Tool::new(
            "task_apply",
            Acts,
            task_apply,
            "Merges a worktree task's changes into its cwd, all or nothing.",
        ),
        Tool::new(
            "task_undo",
            Acts,
            task_undo,
            "Takes a task's changes back, keeping later edits, or discards its worktree.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Diff {
    task_id: TaskId,
    /// Only this file or folder.
    path: Option<String>,
    offset: Option<u64>,
}

async fn task_diff(bridge: Arc<Bridge>, call: Diff) -> Result<Value, Failure> {
    let (path, offset) = (call.path.as_deref().map(names::parse), call.offset.unwrap_or(0));
    // The text is escaped once in the reply and once more by the client.
    let page = bridge.tasks.diff(&call.task_id, path.as_deref(), offset, ITEMS_SIZE / 2).await?;
    let unshown: Vec<_> = page.unshown.iter().take(LISTED_PATHS).map(|path| names::show(path)).collect();
    let note = format!("{} changed files are too large, sensitive or unreadable to show", page.unshown.len());
    let left_out = (offset == 0 && !unshown.is_empty()).then(|| json!({"note": note, "notShown": unshown}));
    // Bytes that are not UTF-8 are spelled as in a name, so that a client can get them back.
    let diff = names::show(OsStr::from_bytes(&page.diff).as_ref());
    let reply =
        json!({"offset": offset, "truncated": page.next.is_some(), "nextOffset": page.next, "diff": diff});
    Ok(merged(reply, left_out.unwrap_or_default()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct OfTask {
    task_id: TaskId,
}

async fn task_apply(bridge: Arc<Bridge>, OfTask { task_id }: OfTask) -> Result<Value, Failure> {
    Ok(reply(
        &task_id,
        bridge.tasks.apply(&task_id).await?,
        "Ignored files and commits are not brought over.",
    ))
}

async fn task_undo(bridge: Arc<Bridge>, OfTask { task_id }: OfTask) -> Result<Value, Failure> {
    let note = "Ignored files and commits are not restored. An edit made while the task ran counts as the task's; savedTo has it.";
    Ok(reply(&task_id, bridge.tasks.undo(&task_id).await?, note))
}

fn reply(id: &TaskId, moved: Moved, note: &str) -> Value {
    match moved {
        Moved::Nothing(why) => json!({"ok": true, "files": 0, "note": why}),
        Moved::Discarded { saved, commits } => {
            let (files, note) = match saved {
                Saved::Files(files) => (files, "Its ignored files are gone."),
                Saved::Worktree(copy) => {
                    (Some(copy), "Its changes could not be copied, so savedTo is the whole worktree.")
                }
            };
            json!({"ok": true, "discarded": true, "savedTo": files, "commitsSavedTo": commits, "note": note})
        }
        Moved::Files { outcome: Outcome::Done { files, saved }, commits } => {
            json!({"ok": true, "files": files, "savedTo": saved, "commitsSavedTo": commits, "note": note})
        }
        Moved::Files { outcome: Outcome::Conflicts(all), .. } => {
            let why = format_args!("{} paths conflict, so nothing was changed", all.len());
            let failure = Failure::new(
                ErrorCode::Conflicts,
                "conflicts with",
                id,
                why,
                "see task_diff, and merge by hand or in a new task",
            );
            let listed =
                all.iter().take(LISTED_PATHS).map(|it| json!({"path": names::show(&it.path), "why": it.why}));
            merged(
                merged(json!({"ok": false}), json!(failure)),
                json!({"conflicts": listed.collect::<Vec<_>>()}),
            )
        }
    }
}
