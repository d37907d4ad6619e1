//! What the crates that look at a task's folder agree on.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    path::Path,
};

use serde::{Deserialize, Serialize};

const DEPENDENCY_FOLDERS: [&str; 12] = [
    "node_modules",
    ".venv",
    "venv",
    "site-packages",
    "target",
    "vendor",
    "Pods",
    ".tox",
    ".nox",
    ".gradle",
    ".next",
    ".terraform",
];
const CACHE_FOLDERS: [&str; 8] =
    ["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".cache", ".turbo", ".nx"];

/// Whether an ignored folder of this name is one that a package manager or a build tool can fill again.
pub fn is_dependency_folder(name: &OsStr) -> bool {
    is_cache_folder(name) || DEPENDENCY_FOLDERS.iter().any(|known| name == *known)
}

/// Whether it is a dependency folder whose loss would cost only time.
pub fn is_cache_folder(name: &OsStr) -> bool {
    CACHE_FOLDERS.iter().any(|known| name == *known)
}

/// What became of a file. A rename is a deletion and an addition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileStatus {
    /// It is new.
    Added,
    /// Its content, mode or kind differs.
    Modified,
    /// It is gone.
    Deleted,
}

/// Who has written in a task's folder. Each path is from that folder, and stands for all below it too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writers {
    /// What was written while nothing of the task was at work.
    pub others: BTreeSet<OsString>,
    /// What the task may have written.
    pub task: BTreeSet<OsString>,
}

impl Writers {
    /// For a task that could not write at all.
    pub fn only_others() -> Self {
        Self { others: [OsString::new()].into(), task: BTreeSet::new() }
    }

    /// Whether a change at `path` is known not to be the task's.
    pub fn is_others(&self, path: &Path) -> bool {
        covers(&self.others, path) && !covers(&self.task, path)
    }

    /// The same, without the paths that make no difference to [`is_others`](Self::is_others).
    pub fn trimmed(&self) -> Self {
        let others = self.others.iter().filter(|path| !covers(&self.task, path.as_ref())).cloned().collect();
        let task = self.task.iter().filter(|path| covers(&others, path.as_ref())).cloned().collect();
        Self { others, task }
    }
}

fn covers(paths: &BTreeSet<OsString>, path: &Path) -> bool {
    path.ancestors().any(|above| paths.contains(above.as_os_str()))
}
