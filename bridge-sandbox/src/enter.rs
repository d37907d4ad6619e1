//! Stands in for a terminal or a command that takes input: runs it in a sandbox with this process's
//! descriptors, and ends as it does.

use std::{
    fs,
    os::fd::{AsFd, BorrowedFd},
    process::ExitCode,
};

use bridge_core::SandboxMode;
use nix::sys::{
    signal::{SigSet, Signal},
    signalfd::SignalFd,
};
use rustix::event::{PollFd, PollFlags, poll};

use crate::{
    channel::MAX_DESCRIPTORS,
    error::Result,
    layout::Layout,
    protocol::{InitRequest, KeeperRequest, Spawn},
};

/// Any other signal ends this process, and the sandbox then ends the command.
const FORWARDED: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT];

pub fn run(layout: &Layout, tier: SandboxMode, mut spawn: Spawn) -> Result<ExitCode> {
    // All open descriptors are passed on, not only the standard three, since Harness's code runtime talks on a further one.
    let is_open = |number: &i32| fs::symlink_metadata(format!("/proc/self/fd/{number}")).is_ok();
    spawn.descriptors = (0..).take(MAX_DESCRIPTORS).filter(is_open).collect();
    #[expect(unsafe_code, reason = "an inherited descriptor is known only by its number")]
    // SAFETY: each was just seen to be open, and this process has one thread, which closes none of them.
    let descriptors: Vec<_> =
        spawn.descriptors.iter().map(|number| unsafe { BorrowedFd::borrow_raw(*number) }).collect();

    let mut sandbox = layout.connect()?;
    sandbox.call::<()>(&KeeperRequest::Attach { tier })?;
    let forwarded = SigSet::from_iter(FORWARDED);
    let signals =
        forwarded.thread_block().and_then(|()| SignalFd::new(&forwarded)).map_err(std::io::Error::from)?;
    sandbox.send_with(&InitRequest::Spawn(spawn), &descriptors)?;
    loop {
        let mut waiting =
            [sandbox.stream.as_fd(), signals.as_fd()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut waiting, None))?;
        if !waiting[0].revents().is_empty() {
            return sandbox.receive::<Result<u8>>()?.map(ExitCode::from);
        }
        if let Ok(Some(signal)) = signals.read_signal() {
            sandbox.send(&signal.ssi_signo)?;
        }
    }
}
