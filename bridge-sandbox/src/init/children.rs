//! The first process's children: the commands that it started, and the orphans that they left.

use std::{
    collections::HashMap,
    io::{self, PipeReader, PipeWriter, Write},
    process::Command,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, kill_process_group, wait, waitid},
};

use crate::processes::{self, KILL_LIMIT, ProcessTree};

/// How long commands get to clean up, as git does with its lock files, before they are killed.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Children {
    started: Mutex<HashMap<Pid, Started>>,
    spawned: Condvar,
}

struct Started {
    /// Gets one byte, the exit code as a shell would give it.
    exit: PipeWriter,
    is_terminal: bool,
}

impl Children {
    /// Starts the thread that reaps them.
    pub fn start() -> Arc<Self> {
        let children = Arc::new(Self::default());
        let reaper = Arc::clone(&children);
        thread::spawn(move || reaper.reap());
        children
    }

    /// Returns the command's pid, and a pipe on which its exit code arrives.
    pub fn spawn(&self, command: &mut Command, is_terminal: bool) -> io::Result<(Pid, PipeReader)> {
        let (exited, exit) = io::pipe()?;
        // The lock is held over the start, so that the reaper cannot take a child that is not listed yet.
        let mut started = self.started.lock();
        let pid = Pid::from_child(&command.spawn()?);
        started.insert(pid, Started { exit, is_terminal });
        self.spawned.notify_one();
        Ok((pid, exited))
    }

    fn reap(&self) -> ! {
        loop {
            let _ = waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            let mut started = self.started.lock();
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    let code =
                        status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    if let Some(mut command) = started.remove(&pid) {
                        let _ = command.exit.write_all(&[code.unwrap_or(1) as u8]);
                    }
                }
                Err(Errno::CHILD) => self.spawned.wait(&mut started),
                _ => {}
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        matches!(waitid(WaitId::All, options), Err(Errno::CHILD))
    }

    /// Whether this child is a shell that waits on a terminal for the agent's next command.
    pub fn is_terminal(&self, pid: i32) -> bool {
        Pid::from_raw(pid).is_some_and(|pid| self.started.lock().get(&pid).is_some_and(|it| it.is_terminal))
    }

    /// Asks every descendant to end, then kills what is left. Returns whether there was any.
    pub fn end_all(&self) -> bool {
        if self.is_empty() {
            return false;
        }
        // An interactive shell ignores SIGTERM, and `nohup` ignores SIGHUP, so both are sent.
        [Signal::TERM, Signal::HUP].into_iter().for_each(signal_descendants);
        self.until_empty(GRACE, || {});
        self.kill_all();
        true
    }

    pub fn kill_all(&self) {
        self.until_empty(KILL_LIMIT, || signal_descendants(Signal::KILL));
    }

    fn until_empty(&self, limit: Duration, step: impl Fn()) {
        let began = Instant::now();
        while !self.is_empty() && began.elapsed() < limit {
            step();
            thread::sleep(Duration::from_millis(2));
        }
    }
}

fn signal_descendants(signal: Signal) {
    let own = getpid();
    if own.is_init() {
        // This is `kill(-1)`, which reaches the whole pid namespace at once, so that no fork slips past.
        let _ = kill_process_group(Pid::INIT, signal);
    } else {
        let tree = ProcessTree::now();
        processes::signal_all(&tree.with_descendants(tree.children(own.as_raw_pid())), signal);
    }
}
