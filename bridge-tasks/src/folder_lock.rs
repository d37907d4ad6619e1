//! Keeps tasks out of some folders while a task's changes are moved.

use std::path::PathBuf;

use bridge_api::Failure;
use bridge_core::TaskId;
use bridge_queue::{FolderInUse, Task};

use crate::{bounds, live_queue::LiveQueue};

/// It holds until it is dropped.
pub struct FolderLock<'a> {
    queue: &'a LiveQueue,
    owner: &'a TaskId,
}

impl<'a> FolderLock<'a> {
    /// Locks a finished task's worktree, and `source` too. Calls that come together take turns, so only a task makes
    /// them busy.
    pub async fn unless_busy(
        queue: &'a LiveQueue,
        task: &'a Task,
        source: Option<PathBuf>,
    ) -> Result<Self, Failure> {
        let folders: Vec<_> = source.into_iter().chain(task.worktree.clone()).collect();
        let locked = Self::lock(queue, &task.id, &folders).await;
        locked.map_err(|other| bounds::busy(&task.spec.cwd, format_args!("{other} works there")))
    }

    /// Locks the project of a running task, as [`unless_busy`](Self::unless_busy) would.
    pub async fn for_landing(queue: &'a LiveQueue, task: &'a Task) -> Result<Self, TaskId> {
        Self::lock(queue, &task.id, &[task.landing_folder().to_owned()]).await
    }

    async fn lock(queue: &'a LiveQueue, owner: &'a TaskId, folders: &[PathBuf]) -> Result<Self, TaskId> {
        let locked = queue.until(|queue| match queue.lock_folders(owner, folders) {
            Ok(()) => Some(Ok(())),
            Err(FolderInUse::ByTask(other)) => Some(Err(other)),
            Err(FolderInUse::ByLock) => None,
        });
        locked.await.map(|()| Self { queue, owner })
    }
}

impl Drop for FolderLock<'_> {
    fn drop(&mut self) {
        self.queue.update(|queue, now| queue.unlock_folders(self.owner, now));
    }
}
