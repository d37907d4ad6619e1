//! Starting, recognising and ending a tree of processes. All that is particular to Linux is here.

use std::{
    collections::HashSet,
    ffi::OsStr,
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use procfs::process::{Process, Stat};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use tokio::{process::Command, time::sleep};

use crate::blocking::blocking;

/// Marks all that we start, so that it can be found when its parent has crashed. Harness passes it on
/// to commands, as it would not if the name began with `DSH_`.
const OWNER: &str = "HERMES_DSH_BRIDGE_OWNER";
/// How long Harness gets to save its sessions, and then how long killed processes get to exit.
const GRACE: Duration = Duration::from_secs(5);
pub(crate) const POLL: Duration = Duration::from_millis(20);

/// A process, told from any other that has had its pid since boot.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Identity {
    pub pid: u32,
    start_time: u64,
}

impl Identity {
    /// `None` if it has exited.
    pub fn of(pid: u32) -> Option<Self> {
        Self::living(&Process::new(pid.try_into().ok()?).ok()?.stat().ok()?)
    }

    fn living(stat: &Stat) -> Option<Self> {
        // A zombie's other threads can still hold its files, and so its session locks.
        let gone = matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1;
        (!gone).then_some(Self { pid: stat.pid.unsigned_abs(), start_time: stat.starttime })
    }

    pub fn is_alive(self) -> bool {
        Self::of(self.pid) == Some(self)
    }

    fn signal(self, signal: Signal) {
        if let Some(pid) = self.pid.try_into().ok().and_then(Pid::from_raw)
            && self.is_alive()
        {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }
}

/// The processes that were started from one state folder, by this process or an earlier one. Dropping it
/// kills them.
pub(crate) struct Tree {
    owner: String,
    root: Option<Identity>,
    members: HashSet<Identity>,
}

impl Tree {
    /// Blocks.
    pub fn new(state_dir: &Path) -> io::Result<Self> {
        // The path alone is not unique: a container, whose processes we may see, can have the same one.
        let folder = state_dir.metadata()?;
        let boot = procfs::sys::kernel::random::boot_id().map_err(io::Error::other)?;
        let owner = format!("{}:{}:{}:{}", boot.trim(), folder.dev(), folder.ino(), state_dir.display());
        Ok(Self { owner, root: None, members: HashSet::new() })
    }

    /// Differs after a reboot and in a copy of the folder, where a stored [`Identity`] is not ours.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    pub fn root(&self) -> Option<Identity> {
        self.root
    }

    pub fn set_root(&mut self, root: Identity) {
        self.root = Some(root);
        self.members.insert(root);
    }

    /// Starts a process that no terminal's signals reach. It is no subreaper, since Node never reaps an orphan.
    pub fn spawn(&mut self, command: &mut Command) -> io::Result<tokio::process::Child> {
        command.env(OWNER, &self.owner).stdin(Stdio::null());
        #[expect(unsafe_code, reason = "only the child itself can start a session")]
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
        }
        let child = command.spawn()?;
        if let Some(root) = child.id().and_then(Identity::of) {
            self.set_root(root);
        }
        Ok(child)
    }

    /// Asks the root to exit, and then kills all that is left.
    pub async fn end(&mut self) {
        if let Some(root) = self.root {
            // Once the root is gone, nothing ties an unmarked process to it.
            self.refresh().await;
            root.signal(Signal::TERM);
            root.signal(Signal::CONT);
            let since = Instant::now();
            while root.is_alive() && since.elapsed() < GRACE {
                self.refresh().await;
                sleep(POLL).await;
            }
            self.root = None;
        }
        let since = Instant::now();
        loop {
            let (owner, known) = (self.owner.clone(), self.members.clone());
            self.members = blocking(move || kill_members(&owner, &known)).await;
            if self.members.is_empty() {
                return;
            }
            if since.elapsed() > GRACE {
                let pids: Vec<_> = self.members.iter().map(|member| member.pid).collect();
                return tracing::warn!(?pids, "cannot end some processes that Harness started");
            }
            sleep(POLL).await;
        }
    }

    async fn refresh(&mut self) {
        let (owner, known) = (self.owner.clone(), self.members.clone());
        self.members = blocking(move || find_members(&owner, &known)).await;
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if !self.members.is_empty() {
            kill_members(&self.owner, &self.members);
        }
    }
}

/// Kills what [`find_members`] finds, and returns that.
fn kill_members(owner: &str, known: &HashSet<Identity>) -> HashSet<Identity> {
    let members = find_members(owner, known);
    members.iter().for_each(|member| member.signal(Signal::KILL));
    members
}

/// The `known` processes that still live, those marked as `owner`'s, and all their descendants. Walks `/proc`.
fn find_members(owner: &str, known: &HashSet<Identity>) -> HashSet<Identity> {
    let (mut members, mut outsiders) = (HashSet::new(), Vec::new());
    for process in procfs::process::all_processes().into_iter().flatten().flatten() {
        let Ok(stat) = process.stat() else { continue };
        let Some(identity) = Identity::living(&stat).filter(|it| it.pid != std::process::id()) else {
            continue;
        };
        if known.contains(&identity) || is_marked(&process, owner) {
            members.insert(identity);
        } else {
            outsiders.push((identity, stat.ppid.unsigned_abs()));
        }
    }
    let mut parents: Vec<u32> = members.iter().map(|member| member.pid).collect();
    while let Some(pid) = parents.pop() {
        for (child, _) in outsiders.extract_if(.., |(_, parent)| *parent == pid) {
            members.insert(child);
            parents.push(child.pid);
        }
    }
    members
}

fn is_marked(process: &Process, owner: &str) -> bool {
    process.environ().is_ok_and(|env| env.get(OsStr::new(OWNER)).is_some_and(|mark| mark == owner))
}
