//! A worktree is applied only if its checks have passed on exactly the files that it has.

use bridge_api::{ErrorCode, Failure};
use bridge_queue::{Record, Task};
use bridge_workdir::{Checked, TaskFolder};

use crate::{failures::workdir_failure, snapshots::Snapshots, worktrees::Worktrees};

/// Notes how the checks of a task that has ended came out, if it worked in a worktree. They count as passed only if
/// all those of the task that owns the worktree were among them.
pub async fn mark(worktrees: &Worktrees, ended: &Record) -> Result<(), Failure> {
    let snapshots = &worktrees.snapshots;
    let (task, failure) = (&ended.task, ended.end().and_then(|end| end.failure.as_ref()));
    if task.spec.checks.is_empty() || failure.is_some_and(|failure| failure.code != ErrorCode::CheckFailed) {
        return Ok(());
    }
    let Some(owner) = worktrees.owner_of(task).await? else { return Ok(()) };
    let _turn = snapshots.locks.lock(&owner.id).await;
    let marked = if failure.is_some() {
        snapshots.on_folder(&owner, TaskFolder::mark_not_passed).await
    } else if ran_all_checks_of(task, &owner) {
        if owner.id != task.id {
            snapshots.refresh(&owner).await?;
        }
        snapshots.on_folder(&owner, TaskFolder::mark_passed).await
    } else {
        Ok(())
    };
    marked.map_err(|error| workdir_failure(error, "cannot note the checks of", owner.folder()))
}

fn ran_all_checks_of(task: &Task, owner: &Task) -> bool {
    owner.folder() == task.folder() && owner.spec.checks.iter().all(|check| task.spec.checks.contains(check))
}

/// Refuses recorded changes that have not passed.
pub async fn require(snapshots: &Snapshots, record: &Record) -> Result<Checked, Failure> {
    let task = &record.task;
    let checked = snapshots.on_folder(task, TaskFolder::checked).await;
    let is_done = record.end().is_some_and(|end| end.failure.is_none());
    let (code, why) =
        match checked.map_err(|error| workdir_failure(error, "cannot apply to", &task.spec.cwd))? {
            checked @ (Checked::Passed | Checked::BeforeMerge) => return Ok(checked),
            // A task that version 0.1.0 stored has no mark, whatever its checks.
            Checked::Unknown if is_done || task.spec.checks.is_empty() => return Ok(Checked::Unknown),
            Checked::Unknown | Checked::NotPassed => (ErrorCode::CheckFailed, "its checks have not passed"),
            Checked::Stale => (ErrorCode::ChecksStale, "its files have changed since its checks passed"),
        };
    let fix = "use task_retry until they pass, or pass force: true";
    Err(Failure::new(code, "will not apply", &task.id, why, fix))
}
