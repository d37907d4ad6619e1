//! A finished task's changes: showing them, applying a worktree's, and taking them back.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use bridge_api::{ErrorCode, Failure};
use bridge_core::TaskId;
use bridge_queue::{Changes, FolderInUse, Record, Task};
use bridge_workdir::{ApplyOutcome, DiffPage, DiffScope, Saved, TaskFolder};

use crate::{
    blocking::blocking,
    bounds::{self, Bounds},
    checked_work,
    failures::workdir_failure,
    journal::Journal,
    live_queue::LiveQueue,
    snapshots::Snapshots,
    store::Store,
    workers::Workers,
};

/// Shows, applies and undoes what finished tasks changed.
pub struct TaskChanges {
    pub(crate) queue: Arc<LiveQueue>,
    pub(crate) store: Store,
    pub(crate) journal: Arc<Journal>,
    pub(crate) bounds: Arc<Bounds>,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) workers: Workers,
}

/// What came of an undo or an apply.
#[derive(Clone, Debug)]
pub enum ChangeOutcome {
    /// The folder was changed, or conflicts kept it as it was.
    Files {
        /// Which of the two.
        outcome: ApplyOutcome,
        /// Where the worktree's `.git` now is, if the agent stored anything in it.
        commits: Option<PathBuf>,
    },
    /// The worktree is given up.
    Discarded {
        /// Where its work is.
        saved: Saved,
        /// Where its `.git` now is, if the agent stored anything in it.
        commits: Option<PathBuf>,
    },
    /// There was nothing to do, for this reason.
    Nothing(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Apply { force: bool },
    Undo,
}

/// Keeps tasks out of some folders until it is dropped.
struct FolderLock<'a> {
    queue: &'a LiveQueue,
    owner: &'a TaskId,
}

impl Drop for FolderLock<'_> {
    fn drop(&mut self) {
        self.queue.update(|queue, now| queue.unlock_folders(self.owner, now));
    }
}

impl TaskChanges {
    /// A task's diff at or under `path`, from the byte `offset` on, within a text size of `room`.
    /// With `binary`, it spells out binary files.
    pub async fn diff(
        self: &Arc<Self>,
        id: &TaskId,
        path: Option<&Path>,
        binary: bool,
        offset: u64,
        room: usize,
    ) -> Result<DiffPage, Failure> {
        let (changes, id, path) = (Arc::clone(self), id.clone(), path.map(Path::to_owned));
        self.workers.run_to_end(async move { changes.diff_page(&id, path, binary, offset, room).await }).await
    }

    /// Brings a worktree's changes into the task's folder, all or nothing. Without `force`, only if they have
    /// passed the task's checks.
    pub async fn apply(self: &Arc<Self>, id: &TaskId, force: bool) -> Result<ChangeOutcome, Failure> {
        let (changes, id) = (Arc::clone(self), id.clone());
        self.workers
            .run_to_end(async move { changes.move_changes(&id, Direction::Apply { force }).await })
            .await
    }

    /// Takes a task's changes back, or discards its worktree.
    pub async fn undo(self: &Arc<Self>, id: &TaskId) -> Result<ChangeOutcome, Failure> {
        let (changes, id) = (Arc::clone(self), id.clone());
        self.workers.run_to_end(async move { changes.move_changes(&id, Direction::Undo).await }).await
    }

    /// Stores the outcome of each apply and undo that was made just before a crash.
    pub(crate) async fn catch_up(self: Arc<Self>) {
        let workdirs = self.snapshots.workdirs.clone();
        for id in blocking(move || workdirs.with_receipts()).await {
            let _turn = self.snapshots.locks.lock(&id).await;
            if let Err(failure) = self.finished(&id).await {
                tracing::warn!(task = %id, %failure, "cannot store the outcome of an apply or undo");
            }
        }
    }

    async fn diff_page(
        &self,
        id: &TaskId,
        path: Option<PathBuf>,
        binary: bool,
        offset: u64,
        room: usize,
    ) -> Result<DiffPage, Failure> {
        let _turn = self.snapshots.locks.lock(id).await;
        let task = self.finished(id).await?.task;
        // A later task may have gone on in the worktree, and the diff must show what an apply would bring.
        if task.changes == Changes::InWorktree && offset == 0 {
            self.snapshots.refresh(&task).await?;
        }
        let inside = match path {
            Some(path) => self.locate(&task, &path).await?,
            None => PathBuf::new(),
        };
        if matches!(task.changes, Changes::NotBegun | Changes::Unchanged) {
            return Ok(DiffPage::default());
        }
        let page = self
            .snapshots
            .on_folder(&task, move |folder| folder.diff(DiffScope { path: &inside, binary }, offset, room))
            .await;
        page.map_err(|error| workdir_failure(error, "cannot diff", &task.spec.cwd))
    }

    /// `path` from the task's folder, which is also where a relative one starts.
    async fn locate(&self, task: &Task, path: &Path) -> Result<PathBuf, Failure> {
        let cwd = &task.spec.cwd;
        let whole =
            if path.starts_with("~") { self.bounds.jail.folders().expand(path) } else { cwd.join(path) };
        self.snapshots.on_folder(task, move |folder| folder.locate(&whole)).await.ok_or_else(|| {
            let why = format_args!("it is outside the task's folder, {}", cwd.display());
            Failure::new(
                ErrorCode::InvalidArgument,
                "cannot diff",
                path.display(),
                why,
                "give a path from the task's files",
            )
        })
    }

    async fn move_changes(&self, id: &TaskId, direction: Direction) -> Result<ChangeOutcome, Failure> {
        let _turn = self.snapshots.locks.lock(id).await;
        // What this saves must last. It comes first, so that no sweep takes the task meanwhile.
        self.store.renew(id.clone()).await?;
        let record = self.finished(id).await?;
        let task = &record.task;
        if direction != Direction::Undo
            && let Some(owner) = self.bounds.worktree_owner(&task.spec.cwd)
        {
            return Err(nothing_to_apply(
                id,
                &format!("it went on in the worktree of {owner}"),
                "apply that task, which brings both",
            ));
        }
        match (&task.changes, direction) {
            (Changes::InWorktree | Changes::Discarded | Changes::Undone, Direction::Apply { .. })
                if task.spec.isolated =>
            {
                self.write_folder(record, direction).await
            }
            (Changes::InWorktree, _) => self.discard(record).await,
            (Changes::InPlace | Changes::Applied, Direction::Undo) => {
                self.write_folder(record, direction).await
            }
            (Changes::NotBegun | Changes::Unchanged, _) => {
                Ok(ChangeOutcome::Nothing("the task changed nothing"))
            }
            (Changes::Applied, Direction::Apply { .. }) => {
                Ok(ChangeOutcome::Nothing("it has been applied already"))
            }
            (Changes::Undone | Changes::Discarded, Direction::Undo) => {
                Ok(ChangeOutcome::Nothing("it has been undone already"))
            }
            _ => Err(nothing_to_apply(
                id,
                "it worked in the folder itself",
                "only a task with isolation: worktree is applied",
            )),
        }
    }

    async fn write_folder(&self, record: Record, direction: Direction) -> Result<ChangeOutcome, Failure> {
        let task = &record.task;
        let source = self.bounds.task_folder(Some(&task.spec.cwd)).await?;
        let lock = self.lock_folders(task, Some(source)).await?;
        // The folder may be a worktree that was applied while this waited for the lock.
        self.bounds.task_folder(Some(&task.spec.cwd)).await?;
        // A later task may have gone on in the worktree.
        if task.changes == Changes::InWorktree {
            self.snapshots.refresh(task).await?;
        }
        let (written, what_failed, changes) = match direction {
            Direction::Apply { force } => {
                if !force {
                    checked_work::require(&self.snapshots, &record).await?;
                }
                (self.snapshots.on_folder(task, TaskFolder::apply).await, "cannot apply to", Changes::Applied)
            }
            Direction::Undo => {
                (self.snapshots.on_folder(task, TaskFolder::undo).await, "cannot undo in", Changes::Undone)
            }
        };
        let outcome = written.map_err(|error| workdir_failure(error, what_failed, &task.spec.cwd))?;
        if matches!(outcome, ApplyOutcome::Conflicts(_)) {
            return Ok(ChangeOutcome::Files { outcome, commits: None });
        }
        self.commit(&record, changes).await?;
        // Removing a worktree can take long, and nothing else needs to wait for it.
        drop(lock);
        let commits = self.snapshots.on_folder(task, TaskFolder::release_but_commits).await;
        Ok(ChangeOutcome::Files { outcome, commits })
    }

    async fn discard(&self, record: Record) -> Result<ChangeOutcome, Failure> {
        let task = &record.task;
        let _lock = self.lock_folders(task, None).await?;
        let saved = self.snapshots.save_work(task).await?;
        self.commit(&record, Changes::Discarded).await?;
        let commits = match saved {
            Saved::Files(_) => self.snapshots.on_folder(task, TaskFolder::release_but_commits).await,
            Saved::Worktree(_) => None,
        };
        Ok(ChangeOutcome::Discarded { saved, commits })
    }

    /// Locks `source` and the task's worktree. Calls that come together take turns, so only a task makes them busy.
    async fn lock_folders<'a>(
        &'a self,
        task: &'a Task,
        source: Option<PathBuf>,
    ) -> Result<FolderLock<'a>, Failure> {
        let folders: Vec<_> = source.into_iter().chain(task.worktree.clone()).collect();
        let locked = self.queue.until(|queue| match queue.lock_folders(&task.id, &folders) {
            Ok(()) => Some(Ok(())),
            Err(FolderInUse::ByTask(other)) => Some(Err(other)),
            Err(FolderInUse::ByLock) => None,
        });
        locked.await.map_err(|other| bounds::busy(&task.spec.cwd, format_args!("{other} works there")))?;
        Ok(FolderLock { queue: &self.queue, owner: &task.id })
    }

    /// Stores where the task's changes now are, and tells the plans that wait for that.
    async fn commit(&self, record: &Record, changes: Changes) -> Result<(), Failure> {
        tracing::info!(task = %record.task.id, ?changes, "folder changed");
        let record = Record { task: Task { changes, ..record.task.clone() }, stage: record.stage.clone() };
        self.journal.changes_moved(record.clone()).await?;
        self.snapshots.on_folder(&record.task, TaskFolder::drop_receipt).await;
        self.queue.update(|queue, now| queue.record_changed(&record, now));
        self.journal.announce();
        Ok(())
    }

    async fn finished(&self, id: &TaskId) -> Result<Record, Failure> {
        let status = self.queue.read().status(id);
        if let Some(status) = status {
            let why = format!("its status is {}", status.as_str());
            return Err(Failure::new(
                ErrorCode::NotFinished,
                "not finished",
                id,
                why,
                "wait for it, or cancel it",
            ));
        }
        let mut record = self.store.record(id.clone()).await?.ok_or_else(|| bounds::task_not_found(id))?;
        // A crash or a full disk can come between an apply or undo and the storing of its outcome. The
        // worktree then stays until the task expires, since someone may have gone on in it.
        if let Some(made) = self.snapshots.on_folder(&record.task, TaskFolder::receipt).await {
            record.task.changes =
                if made == bridge_workdir::Direction::Apply { Changes::Applied } else { Changes::Undone };
            self.commit(&record, record.task.changes.clone()).await?;
        }
        match record.task.changes {
            Changes::Unknown(failure) => Err(failure),
            Changes::Uncompared => self.compare_late(record).await,
            _ => Ok(record),
        }
    }

    /// Tries again the comparison that failed at the task's end.
    async fn compare_late(&self, mut record: Record) -> Result<Record, Failure> {
        // What a running task has half written must not be recorded as this one's.
        let lock = self.lock_folders(&record.task, Some(record.task.spec.cwd.clone())).await?;
        self.snapshots.refresh(&record.task).await?;
        drop(lock);
        record.task.changes = Changes::InPlace;
        self.store.update(vec![record.clone()], None).await?;
        self.snapshots.on_folder(&record.task, TaskFolder::release).await;
        Ok(record)
    }
}

fn nothing_to_apply(id: &TaskId, why: &str, fix: &str) -> Failure {
    Failure::new(ErrorCode::NotAWorktree, "nothing to apply in", id, why, fix)
}
