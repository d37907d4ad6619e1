//! A command that the sandbox's owner runs in it.

use std::{
    io::{self, PipeReader, Read},
    net::Shutdown,
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::Signal,
};

use crate::{
    channel::Channel,
    error::Result,
    output_tail::OutputTail,
    protocol::{InitRequest, KeeperRequest, Spawn},
};

/// A running command. Nothing that it starts in its process group outlives it.
pub struct Check {
    keeper: Channel,
    init: Channel,
    output: PipeReader,
}

/// Ends a [`Check`] when it is dropped, from any thread.
pub struct CheckGuard(UnixStream);

impl Drop for CheckGuard {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }
}

/// How a command went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ran {
    /// As a shell would give it; `None` if the time limit ended the command.
    pub exit_code: Option<i32>,
    /// The last 8 KiB of its output and errors as plain text, and then what the sandbox refused it.
    pub output: String,
}

impl Check {
    pub(crate) fn start(keeper: Channel, init: Channel, command: &str, folder: &Path) -> Result<Self> {
        let (output, for_command) = io::pipe()?;
        let argv = ["bash", "-c", "--", command].map(Into::into).into();
        let spawn =
            Spawn { argv, cwd: folder.into(), descriptors: vec![1], is_check: true, ..Spawn::default() };
        init.send_with(&InitRequest::Spawn(spawn), &[for_command.as_fd()])?;
        Ok(Self { keeper, init, output })
    }

    /// Ties the command's life to the guard's.
    pub fn guard(&self) -> Result<CheckGuard> {
        Ok(CheckGuard(self.init.stream.try_clone()?))
    }

    /// An error means that the sandbox itself failed, which says nothing of the command.
    pub fn wait(mut self, limit: Duration) -> Result<Ran> {
        let (began, mut tail, mut chunk) = (Instant::now(), OutputTail::default(), vec![0; 64 << 10]);
        let mut timed_out = false;
        loop {
            let left =
                if timed_out { None } else { Timespec::try_from(limit.saturating_sub(began.elapsed())).ok() };
            let is_ready = rustix::io::retry_on_intr(|| {
                poll(&mut [PollFd::new(&self.output, PollFlags::IN)], left.as_ref())
            })? > 0;
            if !timed_out && began.elapsed() >= limit {
                timed_out = true;
                self.init.send(&Signal::KILL.as_raw())?;
            }
            if is_ready {
                let size = self.output.read(&mut chunk)?;
                if size == 0 {
                    break;
                }
                tail.push(&chunk[..size]);
            }
        }
        let code = self.init.receive::<Result<i32>>()??;
        let notices = self.keeper.call::<Vec<String>>(&KeeperRequest::Settle)?;
        let mut output = tail.into_text();
        output.extend(notices.iter().map(|notice| format!("\n[sandbox: {notice}]")));
        Ok(Ran { exit_code: (!timed_out).then_some(code), output })
    }
}
