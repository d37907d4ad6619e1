//! Lands a running task's worktree, for `land: auto`.

use bridge_api::Failure;
use bridge_queue::{Landing, Task};
use bridge_workdir::{ApplyOutcome, OnConflict, TaskFolder, Update};
use tokio::sync::OwnedMutexGuard;

use crate::{
    folder_lock::FolderLock,
    live_queue::LiveQueue,
    worktrees::{self, MAX_MERGES, Worktrees},
};

/// A task's turn to land. It lasts over the checks on a merge, and ends when the agent has to work again.
#[derive(Default)]
pub struct LandingTurn {
    guard: Option<OwnedMutexGuard<()>>,
    merges: usize,
}

impl LandingTurn {
    /// Waits for the turn, and then for the project. It can be dropped at any point.
    pub async fn wait<'a>(
        &mut self,
        worktrees: &Worktrees,
        queue: &'a LiveQueue,
        task: &'a Task,
    ) -> Option<FolderLock<'a>> {
        if self.guard.is_none() {
            self.guard = Some(worktrees.turn_to_land(task).await);
        }
        FolderLock::when_free(queue, task).await
    }

    /// The project must be locked.
    pub async fn land(
        &mut self,
        worktrees: &Worktrees,
        task: &Task,
        may_repair: bool,
    ) -> Result<Landing, Failure> {
        let snapshots = &worktrees.snapshots;
        let _turn = snapshots.locks.lock(&task.id).await;
        // A crash can have come between the apply and the task's end.
        if snapshots.on_folder(task, TaskFolder::receipt).await.is_some() || !snapshots.refresh(task).await? {
            return Ok(Landing::Over);
        }
        let conflicts = worktrees.with_unresolved(task, Vec::new()).await?;
        if !conflicts.is_empty() {
            return Ok(Landing::Conflicts { conflicts, in_worktree: true });
        }
        if task.spec.checks.is_empty() || !worktrees.is_behind(task).await? {
            worktrees.sandboxes.stop_in_worktree(task).await?;
            if let ApplyOutcome::Done { .. } =
                snapshots.try_on_folder(task, "cannot apply to", |folder, _| folder.apply()).await?
            {
                return Ok(Landing::Over);
            }
        }
        self.merges += 1;
        if self.merges > MAX_MERGES {
            return Err(worktrees::never_still(task));
        }
        Ok(
            match worktrees
                .update(task, if may_repair { OnConflict::Leave } else { OnConflict::Refuse })
                .await?
            {
                Update::Made(conflicts) if conflicts.is_empty() => Landing::Merged,
                Update::Made(new) => Landing::Conflicts {
                    conflicts: worktrees.with_unresolved(task, new).await?,
                    in_worktree: true,
                },
                Update::Refused(conflicts) => {
                    Landing::Conflicts { conflicts: worktrees::shown(&conflicts), in_worktree: false }
                }
            },
        )
    }
}
