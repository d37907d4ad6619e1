//! The folders that are kept for all tasks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bridge_core::TaskId;

use crate::{
    Error, TaskFolder,
    git::Git,
    places::Places,
    remove::{Trash, remove},
    rollback,
};

/// Snapshots and worktrees under one state folder.
#[derive(Clone, Debug)]
pub struct Workdirs {
    state: PathBuf,
    git: Git,
}

impl Workdirs {
    /// `state` is a real path. Git is looked for now.
    pub fn new(state: &Path) -> Self {
        Self { state: state.to_owned(), git: Git::find() }
    }

    /// The folder that holds every worktree.
    pub fn worktrees(&self) -> PathBuf {
        self.state.join("worktrees")
    }

    /// A task that works in `source`, a real path, or in a copy of it.
    pub fn task(&self, id: &TaskId, source: &Path) -> TaskFolder {
        TaskFolder::new(Places {
            source: source.to_owned(),
            record: self.records().join(id.as_str()),
            worktree_parent: self.worktrees().join(id.as_str()),
            rollback_file: self.rollbacks().join(id.as_str()),
            caches: self.state.join("snapshots/folders"),
            trash: self.trash(),
            git: self.git.clone(),
        })
    }

    /// Deletes all that is kept for these tasks.
    pub fn forget(&self, ids: &[TaskId]) {
        let folders =
            ids.iter().flat_map(|id| [self.records(), self.worktrees()].map(|kind| kind.join(id.as_str())));
        for id in ids {
            self.task(id, Path::new("")).drop_receipt();
            let _ = fs::remove_file(self.rollbacks().join(id.as_str()));
        }
        folders.for_each(|folder| remove(&folder));
    }

    /// Takes back each apply and undo that a crash has cut short. Call it before any task works.
    /// Returns the errors; such a task's next apply or undo tries again.
    pub fn recover(&self) -> Vec<Error> {
        self.trash().empty();
        let rollbacks = self.in_rollbacks().filter(|file| file.extension().is_none());
        rollbacks.filter_map(|file| rollback::take_back(&file).err()).collect()
    }

    /// The tasks that have a [receipt](TaskFolder::receipt).
    pub fn with_receipts(&self) -> Vec<TaskId> {
        let receipts = self.in_rollbacks().filter(|file| file.extension().is_some());
        receipts.filter_map(|file| Some(file.file_stem()?.to_str()?.into())).collect()
    }

    fn in_rollbacks(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.rollbacks()).into_iter().flatten().flatten().map(|file| file.path())
    }

    fn rollbacks(&self) -> PathBuf {
        self.state.join("snapshots/rollbacks")
    }

    fn records(&self) -> PathBuf {
        self.state.join("snapshots/tasks")
    }

    fn trash(&self) -> Trash {
        Trash(self.state.join("snapshots/trash"))
    }
}
