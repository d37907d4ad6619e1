//! Running git so that it reads no configuration: not the user's, not the system's and not a folder's.

use std::{
    ffi::OsStr,
    io::{self, BufReader},
    ops::RangeInclusive,
    path::{Path, PathBuf},
    process::{ChildStdout, Command, Output, Stdio},
};

use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct Git(Option<PathBuf>);

/// A relative entry of `PATH` would be looked up in whatever folder a command runs in.
fn find_program(name: &str) -> Option<PathBuf> {
    let absolute = std::env::split_paths(&std::env::var_os("PATH")?)
        .filter(|folder| folder.is_absolute())
        .collect::<Vec<_>>();
    which::which_in(name, std::env::join_paths(absolute).ok(), "/").ok()
}

impl Git {
    pub fn find() -> Self {
        Self(find_program("git"))
    }

    /// A command in `folder` that is in no repository, unless the caller names one in `GIT_DIR`.
    pub fn command(
        &self,
        folder: &Path,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Command> {
        let mut command = Command::new(self.0.as_ref().ok_or(Error::NoGit)?);
        command
            .env_clear()
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_ATTR_NOSYSTEM", "1")
            .env("GIT_DIR", "/nonexistent");
        command.args(["-c", "core.quotePath=false"]).args(args).current_dir(folder).stdin(Stdio::null());
        Ok(command)
    }
}

/// Runs a command to its end. An exit code outside `allowed` is an error.
pub fn run(command: &mut Command, allowed: RangeInclusive<i32>) -> Result<Output> {
    judge(command.output()?, allowed)
}

/// Likewise, while `read` takes in its output. Writing to a file itself, git would pass over a full disk.
pub fn run_reading<T>(
    command: &mut Command,
    allowed: RangeInclusive<i32>,
    read: impl FnOnce(BufReader<ChildStdout>) -> io::Result<T>,
) -> Result<T> {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe.into());
    let taken = output.and_then(|output| read(BufReader::new(output)));
    let ended = child.wait_with_output()?;
    let taken = taken?;
    judge(ended, allowed).map(|_| taken)
}

fn judge(output: Output, allowed: RangeInclusive<i32>) -> Result<Output> {
    if output.status.code().is_some_and(|code| allowed.contains(&code)) {
        Ok(output)
    } else {
        let words = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        Err(Error::Git(if words.is_empty() { output.status.to_string() } else { words }))
    }
}
