//! Which process holds a socket, and whether it descends from Harness or the bridge.

use std::{
    collections::VecDeque,
    fs, io,
    os::fd::{AsFd, OwnedFd},
};

use nix::sys::socket::{getsockopt, sockopt::PeerPidfd};
use parking_lot::Mutex;
use procfs::{Current, LoadAverage, process::LimitValue};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, Resource, Rlimit, getrlimit, prlimit},
};

/// The mark if the bridge started with no limit on file locks. Any number would do.
const FIRST_MARK: u64 = 2_000_000_000;
const RECENT_CLIENTS: usize = 8;

/// The mark that the bridge and Harness pass on to all that they start.
///
/// It is a lowered hard limit on file locks, which Linux does not enforce. Unlike a parent or a variable,
/// it outlasts `setsid`, `exec` and the death of every ancestor, and only root can undo it. It is one
/// below the limit that the bridge started with, so a bridge that an agent runs, say in a test, serves
/// that agent and refuses only its own.
#[derive(Clone, Copy)]
pub struct Lineage {
    mark: u64,
}

impl Lineage {
    /// Marks this process. Call it once, before Harness or any other process is started.
    pub fn begin() -> io::Result<Self> {
        let mark = getrlimit(Resource::Locks).maximum.map_or(Some(FIRST_MARK), |limit| limit.checked_sub(1));
        let lineage = Self { mark: mark.ok_or_else(|| io::Error::other("`ulimit -Hx` must be above 0"))? };
        lineage.mark(std::process::id())?;
        Ok(lineage)
    }

    pub(super) fn mark(self, pid: u32) -> io::Result<()> {
        let process = Process::open(pid.cast_signed()).ok_or(io::ErrorKind::NotFound)?;
        if self.is_marked(&process) != Some(true) {
            let limit = Rlimit { current: Some(self.mark), maximum: Some(self.mark) };
            prlimit(Pid::from_raw(process.pid()), Resource::Locks, limit)?;
        }
        Ok(())
    }

    fn is_marked(self, process: &Process) -> Option<bool> {
        let limit = process.0.limits().ok()?.max_file_locks.hard_limit;
        Some(matches!(limit, LimitValue::Value(limit) if limit <= self.mark))
    }

    /// `None` if it has exited. What an attached Harness started before it was marked is found by its ancestors.
    pub(super) fn includes(self, process: &Process, harness: Option<u32>) -> Option<bool> {
        if self.is_marked(process)? {
            return Some(true);
        }
        // As pid 1, the bridge inherits everyone's orphans.
        let roots = [harness, Some(std::process::id()).filter(|pid| *pid != 1)];
        let is_root = |pid: i32| roots.contains(&Some(pid.cast_unsigned()));
        let mut ancestors = std::iter::successors(Some(process.0.stat().ok()?), |child| {
            let parent = Process::open(child.ppid)?.0.stat().ok()?;
            // A process that is younger than the child is not its parent: it has only reused the pid.
            (parent.starttime <= child.starttime).then_some(parent)
        });
        Some(ancestors.any(|ancestor| is_root(ancestor.pid)))
    }
}

/// A handle on one process. Once that has gone, reads fail, whoever has its pid by then.
pub(super) struct Process(procfs::process::Process);

impl Process {
    fn open(pid: i32) -> Option<Self> {
        procfs::process::Process::new(pid).ok().map(Self)
    }

    pub(super) fn pid(&self) -> i32 {
        self.0.pid
    }

    /// The process that made a Unix connection as `pid`, if it still runs.
    pub(super) fn connected_to(socket: &impl AsFd, pid: i32) -> Option<Self> {
        let process = Self::open(pid)?;
        match getsockopt(socket, PeerPidfd) {
            Ok(maker) => is_running(&maker).then_some(process),
            // Before Linux 6.5, the pid is all there is.
            Err(nix::Error::ENOPROTOOPT) => Some(process),
            Err(_) => None,
        }
    }

    /// Goes by pid, so a later read through the handle must confirm that it was this process.
    fn holds(&self, link: &str) -> bool {
        let descriptors: Vec<_> =
            fs::read_dir(format!("/proc/{}/fd", self.pid())).into_iter().flatten().flatten().collect();
        // A new socket tends to have a high number.
        descriptors.iter().rev().any(|it| fs::read_link(it.path()).is_ok_and(|it| it.as_os_str() == link))
    }
}

fn is_running(pidfd: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
}

/// Finds the holders of sockets, trying recent clients first and then the newest processes.
#[derive(Default)]
pub(super) struct Holders {
    recent: Mutex<VecDeque<i32>>,
}

impl Holders {
    /// What `judge` says of the first holder of socket `inode` that it finds still alive.
    pub(super) fn find<T>(&self, inode: u64, judge: impl Fn(&Process) -> Option<T>) -> Option<T> {
        let link = format!("socket:[{inode}]");
        let recent = self.recent.lock().clone();
        let (pid, found) = (recent.into_iter().chain(std::iter::once_with(newest_first).flatten()))
            .filter_map(Process::open)
            .filter(|process| process.holds(&link))
            .find_map(|process| Some((process.pid(), judge(&process)?)))?;
        let mut recent = self.recent.lock();
        recent.retain(|known| *known != pid);
        recent.push_front(pid);
        recent.truncate(RECENT_CLIENTS);
        Some(found)
    }
}

fn newest_first() -> Vec<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut pids: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // Pids wrap around, so those above the latest are the oldest.
    let latest = LoadAverage::current().map_or(u32::MAX, |load| load.latest_pid);
    pids.sort_unstable_by_key(|pid| latest.wrapping_sub(pid.cast_unsigned()));
    pids
}
