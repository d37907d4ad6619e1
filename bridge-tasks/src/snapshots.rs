//! A task's snapshot and worktree: `bridge_workdir`, off the async thread and with the jail's rule on secret names.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use bridge_api::Failure;
use bridge_core::{TaskId, files::Writers};
use bridge_fs_jail::Jail;
use bridge_queue::{Changes, Input, Task};
use bridge_workdir::{Saved, Summary, TaskFolder, Workdirs};

use crate::{blocking::blocking, check_paths, failures::workdir_failure, task_locks::TaskLocks};

const CANNOT_COMPARE: &str = "cannot tell what changed in";

pub struct Snapshots {
    pub workdirs: Workdirs,
    pub jail: Arc<Jail>,
    /// Held by whoever reads or writes a finished task's recorded changes.
    pub locks: TaskLocks,
}

impl Snapshots {
    /// Runs `work` on a task's folder.
    pub async fn on_folder<T: Send + 'static>(
        &self,
        task: &Task,
        work: impl FnOnce(&TaskFolder) -> T + Send + 'static,
    ) -> T {
        let folder = self.workdirs.task(&task.id, &task.spec.cwd);
        blocking(move || work(&folder)).await
    }

    /// Takes the first snapshot, or makes the worktree. A task in its own folder can run without a snapshot.
    pub async fn prepare(&self, task: &Task) -> Result<Input, Failure> {
        if task.spec.isolated {
            let made = self.begin(task, TaskFolder::begin_in_worktree).await;
            let made = made.map(|()| self.workdirs.task(&task.id, &task.spec.cwd).worktree());
            let worktree = made.map_err(|error| workdir_failure(error, "cannot copy", &task.spec.cwd))?;
            return Ok(Input::FolderPrepared { changes: Changes::InWorktree, worktree: Some(worktree) });
        }
        let changes = self.take(task).await.map_or_else(Changes::Unknown, |()| Changes::InPlace);
        Ok(Input::FolderPrepared { changes, worktree: None })
    }

    /// For a task that is about to write for the first time: what others have changed by now is not its work.
    pub async fn retake(&self, task: &Task) -> Result<(), Failure> {
        if task.changes == Changes::InPlace { self.take(task).await } else { Ok(()) }
    }

    async fn take(&self, task: &Task) -> Result<(), Failure> {
        let taken = self.begin(task, TaskFolder::begin).await;
        taken.map_err(|error| workdir_failure(error, "cannot snapshot", &task.spec.cwd))
    }

    async fn begin(
        &self,
        task: &Task,
        begin: fn(&TaskFolder) -> Result<(), bridge_workdir::Error>,
    ) -> Result<(), bridge_workdir::Error> {
        let (checks, cwd, isolated) = (task.spec.checks.clone(), task.spec.cwd.clone(), task.spec.isolated);
        self.on_folder(task, move |folder| {
            begin(folder)?;
            if checks.is_empty() {
                return Ok(());
            }
            if isolated {
                folder.mark_not_passed()?;
            }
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
        self.scan(task, CANNOT_COMPARE, move |folder, is_secret| folder.compare(&writers, is_secret)).await
    }

    /// Records what a task has changed by now, without the cost of counting lines.
    pub async fn refresh(&self, task: &Task) -> Result<(), Failure> {
        self.scan(task, CANNOT_COMPARE, |folder, is_secret| folder.refresh(is_secret)).await
    }

    /// Saves what a task's worktree has by now.
    pub async fn save_work(&self, task: &Task) -> Result<Saved, Failure> {
        self.scan(task, "cannot save the work in", |folder, is_secret| folder.save_work(is_secret)).await
    }

    /// Deletes all that is kept for these tasks.
    pub async fn forget(&self, ids: Vec<TaskId>) {
        let workdirs = self.workdirs.clone();
        blocking(move || workdirs.forget(&ids)).await;
    }

    async fn scan<T: Send + 'static>(
        &self,
        task: &Task,
        what_failed: &str,
        scan: impl FnOnce(&TaskFolder, &dyn Fn(&Path) -> bool) -> Result<T, bridge_workdir::Error>
        + Send
        + 'static,
    ) -> Result<T, Failure> {
        let jail = Arc::clone(&self.jail);
        let seen = self.on_folder(task, move |folder| scan(folder, &|path| jail.is_sensitive(path))).await;
        seen.map_err(|error| workdir_failure(error, what_failed, task.folder()))
    }
}
