use std::{io, path::Path};

use bridge_core::Failure;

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
    /// The task has no snapshot, or a damaged one.
    #[error("the task has no usable snapshot")]
    NoSnapshot,
    /// Someone deleted the worktree before its changes were recorded.
    #[error("its worktree has been deleted")]
    WorktreeGone,
    /// The system said no.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// The failure of `what`, such as "cannot undo in", for `folder`.
    pub fn about(self, what: &str, folder: &Path) -> Failure {
        let (code, fix) = match self {
            Self::TooLarge(_) => ("folder-too-large", "list the bulk in .gitignore, or use a narrower cwd"),
            Self::NoGit => ("git-missing", "install git and restart the bridge"),
            Self::NoSnapshot => ("no-snapshot", "look at the folder itself"),
            Self::WorktreeGone => ("worktree-gone", "discard the task with task_undo, and send it again"),
            Self::Git(_) | Self::Io(_) => ("io-error", "check the folder and the disk"),
        };
        Failure::new(code, what, folder.display(), self, fix)
    }
}
