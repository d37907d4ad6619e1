use std::{io, path::PathBuf};

/// Why work on a task's folder failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The folder is past a limit, which this names.
    #[error("it has more than {0}")]
    TooLarge(&'static str),
    /// Git is not installed.
    #[error("git is not on PATH")]
    NoGit,
    /// Git failed, with these words.
    #[error("git failed: {0}")]
    Git(String),
    /// Git's index at this path cannot be read, for this reason, so it is not known which files are ignored.
    #[error("git's index {} cannot be read: {}", .0.display(), .1)]
    Index(PathBuf, String),
    /// The changes cannot be made a commit, for this reason.
    #[error("{0}")]
    CannotCommit(String),
    /// The task has no snapshot, or a damaged one.
    #[error("the task has no usable snapshot")]
    NoSnapshot,
    /// Someone deleted the worktree before its changes were recorded.
    #[error("its worktree has been deleted")]
    WorktreeGone,
    /// Any other error of the system.
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
