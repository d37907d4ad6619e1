//! A task's changes: showing them, and keeping the store true to where they are.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use bridge_api::{ErrorCode, Failure};
use bridge_core::TaskId;
use bridge_queue::{Changes, Record, Stage, Task};
use bridge_workdir::{DiffPage, DiffScope, Direction, TaskFolder};

use crate::{
    blocking::blocking,
    bounds::{self, Bounds},
    folder_lock::FolderLock,
    journal::Journal,
    live_queue::LiveQueue,
    snapshots::Snapshots,
    store::Store,
    workers::Workers,
};

/// Shows what tasks have changed.
pub struct TaskChanges {
    pub(crate) queue: Arc<LiveQueue>,
    pub(crate) store: Store,
    pub(crate) journal: Arc<Journal>,
    pub(crate) bounds: Arc<Bounds>,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) workers: Workers,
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

    /// Stores the outcome of each apply and undo that was made just before a crash.
    pub(crate) async fn catch_up(self: Arc<Self>) {
        let workdirs = self.snapshots.workdirs.clone();
        for id in blocking(move || workdirs.with_receipts()).await {
            let _turn = self.snapshots.locks.lock(&id).await;
            let has_ended = self.queue.read().status(&id).is_none();
            if has_ended && let Err(failure) = self.finished(&id).await {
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
        let unfinished = self.queue.read().record(id);
        let is_live = unfinished.as_ref().is_some_and(
            |record| matches!(&record.stage, Stage::Started(at) if at.binding.is_some() && at.may_write),
        );
        let task = match unfinished {
            Some(record) if is_live || record.task.keeps_changes() => record.task,
            Some(_) => return Ok(DiffPage::default()),
            None => self.finished(id).await?.task,
        };
        let inside = match path {
            Some(path) => self.locate(&task, &path).await?,
            None => PathBuf::new(),
        };
        let has_ended = self.queue.read().status(id).is_none();
        match task.changes {
            Changes::Unknown(failure) => return Err(failure),
            Changes::NotBegun | Changes::Unchanged => return Ok(DiffPage::default()),
            // A later task may have gone on in the worktree, and the diff must show what an apply would bring.
            Changes::InWorktree if offset == 0 && has_ended => _ = self.snapshots.refresh(&task).await?,
            _ => {}
        }
        let page = move |folder: &TaskFolder, is_secret: &dyn Fn(&Path) -> bool| {
            let scope = DiffScope { path: &inside, binary };
            if is_live {
                folder.live_diff(scope, offset, room, is_secret)
            } else {
                folder.diff(scope, offset, room)
            }
        };
        self.snapshots.try_on_folder(&task, "cannot diff", page).await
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

    /// Stores where the task's changes now are, and tells the plans that wait for that.
    pub(crate) async fn commit(&self, record: &Record, changes: Changes) -> Result<(), Failure> {
        tracing::info!(task = %record.task.id, ?changes, "folder changed");
        let record = Record { task: Task { changes, ..record.task.clone() }, stage: record.stage.clone() };
        self.journal.changes_moved(record.clone()).await?;
        self.snapshots.on_folder(&record.task, TaskFolder::drop_receipt).await;
        self.queue.update(|queue, now| queue.record_changed(&record, now));
        self.journal.announce();
        Ok(())
    }

    /// An ended task, with its changes compared. The caller must hold its lock.
    pub(crate) async fn finished(&self, id: &TaskId) -> Result<Record, Failure> {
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
            record.task.changes = if made == Direction::Apply { Changes::Applied } else { Changes::Undone };
            self.commit(&record, record.task.changes.clone()).await?;
        }
        if record.task.changes == Changes::Uncompared { self.compare_late(record).await } else { Ok(record) }
    }

    /// Tries again the comparison that failed at the task's end.
    async fn compare_late(&self, mut record: Record) -> Result<Record, Failure> {
        // What a running task has half written must not be recorded as this one's.
        let lock =
            FolderLock::unless_busy(&self.queue, &record.task, Some(record.task.spec.cwd.clone())).await?;
        self.snapshots.refresh(&record.task).await?;
        drop(lock);
        record.task.changes = Changes::InPlace;
        self.store.update(vec![record.clone()], None).await?;
        self.snapshots.on_folder(&record.task, TaskFolder::release).await;
        Ok(record)
    }
}
