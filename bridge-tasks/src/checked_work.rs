//! A worktree is applied only if its checks have passed on exactly the files that it has.

use bridge_api::{ErrorCode, Failure};
use bridge_queue::{Changes, Record, Task};
use bridge_workdir::TaskFolder;

use crate::{failures::workdir_failure, snapshots::Snapshots, store::Store};

/// Notes that a worktree has passed, when `done` worked in it and ran all the checks of the task that owns it.
pub async fn mark(snapshots: &Snapshots, store: &Store, done: &Task) -> Result<(), Failure> {
    if done.spec.checks.is_empty() {
        return Ok(());
    }
    let owner = match bridge_queue::worktree_owner(&snapshots.workdirs.worktrees(), &done.spec.cwd) {
        Some(owner) => store.record(owner).await?.map(|record| record.task),
        None => Some(done.clone()),
    };
    let has_passed = |owner: &Task| {
        owner.changes == Changes::InWorktree
            && owner.folder() == done.folder()
            && owner.spec.checks.iter().all(|check| done.spec.checks.contains(check))
    };
    let Some(owner) = owner.filter(has_passed) else { return Ok(()) };
    let _turn = snapshots.locks.lock(&owner.id).await;
    if owner.id != done.id {
        snapshots.refresh(&owner).await?;
    }
    let marked = snapshots.on_folder(&owner, TaskFolder::mark_checked).await;
    marked.map_err(|error| workdir_failure(error, "cannot note the checks of", owner.folder()))
}

/// Refuses recorded changes that have not passed.
pub async fn require(snapshots: &Snapshots, record: &Record) -> Result<(), Failure> {
    let task = &record.task;
    if task.spec.checks.is_empty() {
        return Ok(());
    }
    let is_as_checked = snapshots.on_folder(task, TaskFolder::is_as_checked).await;
    let is_done = record.end().is_some_and(|end| end.failure.is_none());
    let (code, why) =
        match is_as_checked.map_err(|error| workdir_failure(error, "cannot apply to", &task.spec.cwd))? {
            Some(true) => return Ok(()),
            // Version 0.1.0 stored no mark.
            None if is_done => return Ok(()),
            None => (ErrorCode::CheckFailed, "its checks have not passed"),
            Some(false) => (ErrorCode::ChecksStale, "its files have changed since its checks passed"),
        };
    let fix = "continue its session until they pass, or pass force: true";
    Err(Failure::new(code, "will not apply", &task.id, why, fix))
}
