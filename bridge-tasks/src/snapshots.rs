//! A task's snapshot and worktree: `bridge_workdir`, off the async thread and with the jail's rule on secret names.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use bridge_api::Failure;
use bridge_core::{TaskId, files::Writers};
use bridge_fs_jail::Jail;
use bridge_queue::{Changes, Task};
use bridge_workdir::{Error, Summary, TaskFolder, Workdirs};

use crate::{blocking::blocking, check_paths, failures::workdir_failure, locks::Locks};

const CANNOT_COMPARE: &str = "cannot tell what changed in";

pub struct Snapshots {
    pub workdirs: Workdirs,
    pub jail: Arc<Jail>,
    /// Held by whoever reads or writes a finished task's recorded changes.
    pub locks: Locks<TaskId>,
}

impl Snapshots {
    pub fn folder(&self, task: &Task) -> TaskFolder {
        self.workdirs.task(&task.id, &task.spec.cwd)
    }

    /// Runs `work` on a task's folder.
    pub async fn on_folder<T: Send + 'static>(
        &self,
        task: &Task,
        work: impl FnOnce(&TaskFolder) -> T + Send + 'static,
    ) -> T {
        let folder = self.folder(task);
        blocking(move || work(&folder)).await
    }

    /// Likewise for work that can fail, which also gets the rule on secret names. `what_failed` is followed by the folder.
    pub async fn try_on_folder<T: Send + 'static>(
        &self,
        task: &Task,
        what_failed: &str,
        work: impl FnOnce(&TaskFolder, &dyn Fn(&Path) -> bool) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Failure> {
        let jail = Arc::clone(&self.jail);
        let done = self.on_folder(task, move |folder| work(folder, &|path| jail.is_sensitive(path))).await;
        done.map_err(|error| workdir_failure(error, what_failed, &task.spec.cwd))
    }

    /// Takes the first snapshot of a task in its own folder, which can run without one.
    pub async fn begin(&self, task: &Task) -> Changes {
        self.take(task).await.map_or_else(Changes::Unknown, |()| Changes::InPlace)
    }

    /// For a task that is about to write for the first time: what others have changed by now is not its work.
    pub async fn retake(&self, task: &Task) -> Result<(), Failure> {
        if task.changes == Changes::InPlace { self.take(task).await } else { Ok(()) }
    }

    async fn take(&self, task: &Task) -> Result<(), Failure> {
        let begin = if task.keeps_changes() { TaskFolder::begin_again } else { TaskFolder::begin };
        self.try_on_folder(task, "cannot snapshot", move |folder, _| begin(folder)).await?;
        self.note_checked_files(task).await
    }

    /// Notes the files that the task's checks name, before its agent can change them.
    pub async fn note_checked_files(&self, task: &Task) -> Result<(), Failure> {
        if task.spec.checks.is_empty() {
            return Ok(());
        }
        let (checks, cwd) = (task.spec.checks.clone(), task.spec.cwd.clone());
        self.try_on_folder(task, "cannot snapshot", move |folder, _| {
            folder.note_files(&check_paths::named(&checks, &cwd))
        })
        .await
    }

    /// The files that the task's checks name, and that it has changed.
    pub async fn checks_changed(&self, task: &Task) -> Vec<PathBuf> {
        if task.spec.checks.is_empty() {
            return Vec::new();
        }
        // If the folder cannot be looked at, the result says so of all its files.
        self.on_folder(task, TaskFolder::changed_noted_files).await.unwrap_or_default()
    }

    /// Records what a task has changed by now, and lists the files.
    pub async fn compare(&self, task: &Task, writers: Writers) -> Result<Summary, Failure> {
        self.try_on_folder(task, CANNOT_COMPARE, move |folder, is_secret| folder.compare(&writers, is_secret))
            .await
    }

    /// Records what a task has changed by now, without the cost of counting lines. Returns a fingerprint of
    /// its files, if it has any.
    pub async fn refresh(&self, task: &Task) -> Result<Option<[u8; 32]>, Failure> {
        self.try_on_folder(task, CANNOT_COMPARE, |folder, is_secret| folder.refresh(is_secret)).await
    }

    /// Deletes all that is kept for these tasks.
    pub async fn forget(&self, ids: Vec<TaskId>) {
        let workdirs = self.workdirs.clone();
        blocking(move || workdirs.forget(&ids)).await;
    }
}
