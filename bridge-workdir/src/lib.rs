#![doc = include_str!("../README.md")]

mod apply;
mod attributes;
mod baseline;
mod changes;
mod commits;
mod diff;
mod error;
mod git;
mod named_files;
mod remove;
mod replace;
mod repo;
mod rollback;
mod rules;
mod scan;
mod sync_batch;
mod task;
mod tree;
mod worktree;

pub use apply::{ApplyOutcome, Conflict};
pub use changes::{FileChange, FileStatus};
pub use diff::{DiffPage, DiffScope};
pub use error::Error;
use error::Result;
pub use task::{Checked, Saved, TaskFolder, Workdirs};
