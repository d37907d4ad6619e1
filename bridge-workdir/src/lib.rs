//! A task's folder: what the task changed in it, taking that back, and private copies.
//!
//! An agent can write its folder's `.git`, so git is never run with that folder's configuration. Snapshots
//! walk the folder themselves and keep exact bytes and modes in a private store. Git then diffs and merges
//! the private copies of the changed files.
//!
//! Every call blocks.
//!
//! ```
//! use bridge_workdir::{Outcome, Workdirs};
//!
//! let (state, project) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! let workdirs = Workdirs::new(state.path());
//! let task = workdirs.task(&"t1".into(), project.path());
//! task.begin()?;
//! std::fs::write(project.path().join("new.txt"), "one\n")?;
//! assert_eq!(task.compare(|_| false)?[0].added, Some(1));
//! assert!(matches!(task.undo()?, Outcome::Done { .. }) && !project.path().join("new.txt").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod baseline;
mod changes;
mod commits;
mod diff;
mod error;
mod git;
mod remove;
mod replace;
mod repo;
mod rules;
mod scan;
mod task;
mod transplant;
mod tree;
mod unsynced;
mod worktree;

pub use changes::{FileChange, FileStatus};
pub use diff::DiffPage;
pub use error::Error;
pub use task::{Saved, TaskFolder, Workdirs};
pub use transplant::{Conflict, Outcome};

type Result<T> = std::result::Result<T, Error>;
