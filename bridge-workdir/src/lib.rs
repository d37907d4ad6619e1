#![doc = include_str!("../README.md")]

mod apply;
mod attributes;
mod baseline;
mod changes;
mod commits;
mod compare;
mod contents;
mod diff;
mod error;
mod format_1;
mod git;
mod handle;
mod named_files;
mod patch;
mod remove;
mod replace;
mod repo;
mod rollback;
mod rules;
mod scan;
mod stored;
mod summary;
mod sync_batch;
mod task;
mod tree;
mod worktree;

pub use apply::{ApplyOutcome, Conflict, Direction};
pub use diff::DiffPage;
pub use error::Error;
use error::Result;
pub use patch::DiffScope;
pub use summary::{FileChange, Summary};
pub use task::{Checked, Saved, TaskFolder, Workdirs};
