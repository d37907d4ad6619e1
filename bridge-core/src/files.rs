//! What the crates that look at a task's folder agree on.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    ops::Range,
    path::{Path, PathBuf},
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
const LOCK_FILES: &str = "Cargo.lock package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock bun.lock bun.lockb \
    deno.lock uv.lock poetry.lock pdm.lock pixi.lock Pipfile.lock pylock.toml requirements.txt go.sum Gemfile.lock \
    composer.lock gradle.lockfile";

/// Whether a change to this file means that dependencies may have to be installed again.
pub fn is_lock_file(path: &Path) -> bool {
    LOCK_FILES.split_whitespace().any(|name| path.ends_with(name))
}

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

/// A private copy of a project, as a sandbox needs it to show it in the project's place. Its paths are real ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worktree {
    /// The top of the project.
    pub project: PathBuf,
    /// The top of the copy.
    pub copy: PathBuf,
    /// The ignored files and folders, from the top, that were not copied and are to show through from the project.
    pub shared: Vec<OsString>,
    /// A link to the project, alone in its folder. The copy's git needs it to lead there inside a sandbox too.
    pub original: PathBuf,
    /// The object stores under `original` that the copy's git borrows from.
    pub stores: Vec<PathBuf>,
}

/// A commit that a task made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// Its hash.
    pub id: String,
    /// The first line of its message.
    pub subject: String,
}

/// Who has written in a task's folder. Each path is from that folder, and stands for all below it too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writers {
    /// What was written while nothing of the task was at work.
    pub others: BTreeSet<OsString>,
    /// What the task may have written.
    pub task: BTreeSet<OsString>,
    /// The seconds since the epoch during all of which nothing of the task was at work.
    pub pauses: Vec<Range<u64>>,
}

impl Writers {
    /// For a task that could not write at all.
    pub fn only_others() -> Self {
        Self {
            others: [OsString::new()].into(),
            task: BTreeSet::new(),
            pauses: std::iter::once(0..u64::MAX).collect(),
        }
    }

    /// Whether a change at `path` is known not to be the task's.
    pub fn is_others(&self, path: &Path) -> bool {
        covers(&self.others, path) && !covers(&self.task, path)
    }

    /// For what is known only by its time, as a commit is.
    pub fn task_may_have_worked_at(&self, second: u64) -> bool {
        !self.pauses.iter().any(|pause| pause.contains(&second))
    }

    /// The same, without the paths that make no difference to [`is_others`](Self::is_others).
    pub fn trimmed(&self) -> Self {
        let others = self.others.iter().filter(|path| !covers(&self.task, path.as_ref())).cloned().collect();
        let task = self.task.iter().filter(|path| covers(&others, path.as_ref())).cloned().collect();
        Self { others, task, pauses: self.pauses.clone() }
    }
}

fn covers(paths: &BTreeSet<OsString>, path: &Path) -> bool {
    path.ancestors().any(|above| paths.contains(above.as_os_str()))
}
