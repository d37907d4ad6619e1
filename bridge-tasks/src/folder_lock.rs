//! Keeps tasks out of some folders while a task's changes are moved.

use std::path::PathBuf;

use bridge_api::Failure;
use bridge_core::TaskId;
use bridge_queue::{FolderInUse, Queue, Task};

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
        let locked = queue.until(|queue| match queue.lock_folders(&task.id, &folders) {
            Ok(()) => Some(Ok(())),
            Err(FolderInUse::ByTask(other)) => Some(Err(other)),
            Err(FolderInUse::ByLock) => None,
        });
        locked.await.map_err(|other| bounds::busy(&task.spec.cwd, format_args!("{other} works there")))?;
        Ok(Self { queue, owner: &task.id })
    }

    /// Locks a running task's own folder once no other task works there. `None` if one is to go on in its worktree,
    /// since that one waits for this task's end.
    pub async fn when_free(queue: &'a LiveQueue, task: &'a Task) -> Option<Self> {
        let try_to = |queue: &mut Queue| match queue.follow_up_in_worktree(&task.id) {
            Some(_) => Some(false),
            None => queue.lock_folders(&task.id, std::slice::from_ref(&task.spec.cwd)).ok().map(|()| true),
        };
        queue.until(try_to).await.then(|| Self { queue, owner: &task.id })
    }
}

impl Drop for FolderLock<'_> {
    fn drop(&mut self) {
        self.queue.update(|queue, now| queue.unlock_folders(self.owner, now));
    }
}
