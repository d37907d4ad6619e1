//! The exit codes of commands.

use std::process::ExitCode;

use bridge_api::{Failure, Status};

/// A task cannot go on until the user answers it, or applies another task's worktree.
pub const NEEDS_USER: u8 = 3;
/// As a shell reports a command that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

/// A failure is printed, and exits with 1.
pub type CommandResult = Result<ExitCode, Failure>;

/// The code for tasks with these statuses. A need for input comes first, since it expires.
pub fn for_tasks(statuses: &[Status]) -> ExitCode {
    if statuses.contains(&Status::NeedsInput) {
        return NEEDS_USER.into();
    }
    success_if(!statuses.contains(&Status::Error) && !statuses.contains(&Status::Cancelled))
}

pub fn success_if(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
