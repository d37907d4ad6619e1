//! Where one task's folders are.

use std::{
    ffi::OsString,
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use crate::{Error, Result, baseline, commits, git::Git, remove::Trash, stored};

/// In a task's record: the folder that its worktree is a copy of.
pub const TOP: &str = "top";

#[derive(Clone, Debug)]
pub struct Places {
    /// The task's folder.
    pub source: PathBuf,
    /// Its snapshot, and later its changes.
    pub record: PathBuf,
    pub worktree_parent: PathBuf,
    /// Exists only while an apply or undo writes.
    pub rollback_file: PathBuf,
    pub caches: PathBuf,
    pub trash: Trash,
    pub git: Git,
}

impl Places {
    /// The folder that the task's snapshot covers: its own, or for a worktree the top of its repository.
    pub fn top(&self) -> PathBuf {
        stored::load::<OsString>(&self.record.join(TOP)).map_or_else(|_| self.source.clone(), Into::into)
    }

    /// The task's folder, from [`top`](Self::top).
    pub fn subfolder(&self) -> PathBuf {
        self.source.strip_prefix(self.top()).map(Path::to_owned).unwrap_or_default()
    }

    /// The top of the task's worktree. It has the name of its source, which build tools may use.
    pub fn copy(&self) -> PathBuf {
        self.worktree_parent.join(self.top().file_name().unwrap_or_default())
    }

    pub fn has_worktree(&self) -> Result<bool> {
        Ok(self.record.join(commits::INITIAL_OBJECTS).try_exists()?)
    }

    /// Makes the record if it is missing, and removes these of its files.
    pub fn reset(&self, names: &[&str]) -> Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.record)?;
        self.remove(names);
        Ok(())
    }

    pub fn remove(&self, names: &[&str]) {
        for path in names.iter().map(|name| self.record.join(name)) {
            if fs::remove_file(&path).is_err() {
                self.trash.throw(&path);
            }
        }
    }

    /// A damaged pack must not fail the next task too.
    pub fn drop_cache_if_damaged(&self, error: &Error) {
        if matches!(error, Error::NoSnapshot) {
            baseline::forget(&self.caches, &self.top());
        }
    }
}
