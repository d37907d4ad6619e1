//! Lands a running task's worktree, for `land: auto`.

use bridge_api::Failure;
use bridge_queue::{Landing, Queue, Task};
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
    /// The fingerprint of its files as they passed the checks, once that is known.
    checked: Option<Option<[u8; 32]>>,
}

impl LandingTurn {
    /// Waits for the turn, and then for the project. It can be dropped at any point. `None` if another task is to go on
    /// in the worktree, since that one waits for this task's end.
    pub async fn wait<'a>(
        &mut self,
        worktrees: &Worktrees,
        queue: &'a LiveQueue,
        task: &'a Task,
    ) -> Result<Option<FolderLock<'a>>, Failure> {
        if self.checked.is_none() {
            let _turn = worktrees.snapshots.locks.lock(&task.id).await;
            self.checked = Some(worktrees.snapshots.refresh(task).await?);
        }
        loop {
            if self.guard.is_none() {
                self.guard = Some(worktrees.turn_to_land(task).await);
            }
            let other = match FolderLock::for_landing(queue, task).await {
                Ok(lock) => return Ok(Some(lock)),
                Err(other) => other,
            };
            // A caller's apply must not wait for the turn for as long as that task runs.
            self.guard = None;
            let is_over = |queue: &mut Queue| match queue.follow_up_in_worktree(&task.id) {
                Some(_) => Some(false),
                None => queue.status(&other).is_none().then_some(true),
            };
            if !queue.until(is_over).await {
                return Ok(None);
            }
        }
    }

    /// The checks are about to run again.
    pub fn forget_checked(&mut self) {
        self.checked = None;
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
        if snapshots.on_folder(task, TaskFolder::receipt).await.is_some() {
            return Ok(Landing::Over { saved_to: None });
        }
        // A background command may have written since the checks. From here on, none can.
        worktrees.sandboxes.stop_in_worktree(task).await?;
        let files = snapshots.refresh(task).await?;
        if self.checked.take() != Some(files) {
            return Ok(Landing::Changed);
        }
        if files.is_none() {
            return Ok(Landing::Over { saved_to: None });
        }
        let conflicts = worktrees.with_unresolved(task, Vec::new()).await?;
        if !conflicts.is_empty() {
            return Ok(Landing::Conflicts { conflicts, in_worktree: true });
        }
        if !worktrees.must_merge(task).await?
            && let ApplyOutcome::Done { saved, .. } =
                snapshots.try_on_folder(task, "cannot apply to", |folder, _| folder.apply()).await?
        {
            return Ok(Landing::Over { saved_to: saved });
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
