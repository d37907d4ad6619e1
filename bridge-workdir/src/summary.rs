//! Recorded changes, as a task's result lists them.

use std::path::PathBuf;

use bridge_core::files::{Commit, FileStatus};

use crate::{
    changes::{Change, Changes, Role},
    git::Git,
    tree::Version,
};

/// What has changed in a task's folder. Paths are from there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The files that the task changed, and that git does not ignore.
    pub files: Vec<FileChange>,
    /// What it changed or removed that git ignores; in a worktree, what it made too. A folder's path ends in a slash.
    pub ignored: Vec<PathBuf>,
    /// The files that someone else changed.
    pub others: Vec<PathBuf>,
    /// The commits that the task made, oldest first.
    pub commits: Vec<Commit>,
}

/// A file that a task changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileChange {
    /// Its path from the task's folder.
    pub path: PathBuf,
    /// What became of it.
    pub status: FileStatus,
    /// Lines added, if it is text that a diff shows.
    pub added: Option<u64>,
    /// Lines removed, likewise.
    pub removed: Option<u64>,
}

impl Changes {
    pub fn summary(&self, git: &Git) -> Summary {
        let (mut summary, mut counts) = (Summary::default(), self.count_lines(git));
        let is_folder = |change: &Change| {
            [&change.before, &change.after].iter().any(|it| matches!(it, Version::Folder { .. }))
        };
        for change in &self.list {
            let path = &*self.relative(change.path.as_ref());
            if let Some(status) = change.status() {
                let [added, removed] = counts.remove(path).unwrap_or_default();
                summary.files.push(FileChange { path: path.into(), status, added, removed });
            } else if change.role == Role::Other && change.is_of_a_leaf() {
                summary.others.push(path.into());
            } else if matches!(change.role, Role::Ignored | Role::LeftBehind)
                && !summary.ignored.last().is_some_and(|folder| path.starts_with(folder))
            {
                summary.ignored.push(if is_folder(change) { path.join("") } else { path.into() });
            }
        }
        summary
    }
}
