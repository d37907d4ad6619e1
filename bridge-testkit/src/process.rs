//! Child processes that log to a file and never outlive their test. Reads Linux's `/proc`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process, setrlimit};

use crate::wait::{POLL, poll};

const GRACE: Duration = Duration::from_secs(15);
const TAIL_LINES: usize = 60;
/// Less than the bridge asks for, so that it still has to raise its own limit.
const DESCRIPTORS: u64 = 4096;

/// The tests of one process together hold more sockets than the usual soft limit of 1,024.
pub(crate) fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.current.map(|soft| soft.max(DESCRIPTORS).min(limit.maximum.unwrap_or(u64::MAX)));
    setrlimit(Resource::Nofile, limit).unwrap();
}

/// Whether a process exists and has not exited. A zombie has exited.
pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| stat.rsplit_once(") ").is_some_and(|(_, state)| !state.starts_with(['Z', 'X'])))
}

/// The processes whose command line or environment names `world`, with all their descendants, zombies too.
/// Each comes with its command line.
pub fn processes_of(world: &Path) -> Vec<(u32, String)> {
    let read = |pid: u32, file: &str| read_log(Path::new(&format!("/proc/{pid}/{file}")));
    let parent_of = |pid: u32| read(pid, "stat").rsplit_once(") ")?.1.split(' ').nth(1)?.parse::<u32>().ok();
    let names_it = |pid: u32| {
        ["cmdline", "environ"].iter().any(|file| read(pid, file).contains(&*world.to_string_lossy()))
    };
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let ours = pids.filter(|pid| std::iter::successors(Some(*pid), |pid| parent_of(*pid)).any(names_it));
    ours.map(|pid| (pid, read(pid, "cmdline").replace('\0', " "))).collect()
}

/// Signals one process.
pub fn signal(pid: u32, signal: Signal) -> rustix::io::Result<()> {
    kill_process(pid.try_into().ok().and_then(Pid::from_raw).ok_or(rustix::io::Errno::SRCH)?, signal)
}

/// Asks first, so that the process can end its own children.
fn end(pid: u32) {
    for strength in [Signal::TERM, Signal::KILL] {
        if is_running(pid) {
            // It may have exited by itself.
            let _ = signal(pid, strength);
        }
        let deadline = Instant::now() + GRACE;
        while is_running(pid) && Instant::now() < deadline {
            thread::sleep(POLL);
        }
    }
}

/// Ends `pid` only if its environment names `world`, since a stored id may have passed to a stranger.
pub(crate) fn end_if_in_world(pid: u32, world: &Path) {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    if String::from_utf8_lossy(&environment).contains(&*world.to_string_lossy()) {
        end(pid);
    }
}

/// A log's text so far; empty if there is no such file.
pub(crate) fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Shows the end of a log if the test is failing.
pub(crate) fn show_log_on_panic(path: &Path) {
    if thread::panicking() {
        let log = read_log(path);
        let lines: Vec<_> = log.lines().collect();
        eprintln!(
            "--- {} ---\n{}",
            path.display(),
            lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
        );
    }
}

/// A server whose output is appended to a file. Ended on drop.
pub(crate) struct Server {
    child: Child,
    log: PathBuf,
}

impl Server {
    pub fn spawn(mut command: Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self { child, log: log.to_owned() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Polls until the server is ready, and panics with its log if it exits first.
    pub async fn ready<T>(&mut self, what: &str, probe: impl Fn() -> Option<T>) -> T {
        poll(what, || {
            if let Some(status) = self.child.try_wait().unwrap() {
                panic!("waiting for {what}, but it ended with {status}:\n{}", read_log(&self.log));
            }
            probe()
        })
        .await
    }

    /// Sends a signal and waits for the exit.
    pub async fn stop(&mut self, with: Signal) -> ExitStatus {
        if self.child.try_wait().unwrap().is_none() {
            let _ = signal(self.pid(), with);
        }
        poll("a signalled process to exit", || self.child.try_wait().unwrap()).await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            end(self.pid());
            let _ = self.child.wait();
        }
    }
}
