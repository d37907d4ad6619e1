//! One module for each command, and the few that several commands share.

pub mod approvals;
pub mod call;
pub mod diff;
pub mod doctor;
mod list_args;
pub mod log;
mod pending_text;
mod prompt;
pub mod run;
pub mod search;
pub mod sessions;
pub mod setup;
pub mod status;
pub mod stdio;
pub mod stop;
mod task_text;
pub mod tasks;
pub mod ui;
pub mod wait;
