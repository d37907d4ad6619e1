//! Finding and ending processes through `/proc`.

use std::{
    collections::HashMap,
    ffi::OsStr,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use procfs::process::{Process, all_processes};
use rustix::process::{Pid, Signal, kill_process};

/// Set for commands at full access, so that they can be found even after their first process was killed.
pub const MARK: &str = "HERMES_DSH_BRIDGE_SANDBOX";
/// How long killed processes get to exit. One that `sudo` started cannot be killed at all.
pub const KILL_LIMIT: Duration = Duration::from_secs(5);

/// Who started whom, among the processes that have not exited.
pub struct ProcessTree(HashMap<i32, Vec<i32>>);

impl ProcessTree {
    pub fn now() -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        for stat in all_processes().into_iter().flatten().flatten().filter_map(|it| it.stat().ok()) {
            if !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1 {
                children.entry(stat.ppid).or_default().push(stat.pid);
            }
        }
        Self(children)
    }

    pub fn children(&self, parent: i32) -> &[i32] {
        self.0.get(&parent).map_or(&[], Vec::as_slice)
    }

    /// `roots` and all that descends from them.
    pub fn with_descendants(&self, roots: &[i32]) -> Vec<i32> {
        let mut found = roots.to_vec();
        let mut next = 0;
        while let Some(&pid) = found.get(next) {
            found.extend(self.children(pid).iter().filter(|child| !roots.contains(child)));
            next += 1;
        }
        found
    }
}

pub fn signal_all(pids: &[i32], signal: Signal) {
    for pid in pids.iter().filter_map(|pid| Pid::from_raw(*pid)) {
        // It may have exited by itself.
        let _ = kill_process(pid, signal);
    }
}

/// Kills the processes that carry the mark of the sandbox in `live`, and their descendants.
pub fn end_marked(live: &Path) {
    let is_marked = |process: &Process| {
        process.environ().is_ok_and(|env| env.get(OsStr::new(MARK)).is_some_and(|mark| mark == live))
    };
    let began = Instant::now();
    while began.elapsed() < KILL_LIMIT {
        let processes = all_processes().into_iter().flatten().flatten();
        let marked: Vec<_> = processes.filter(is_marked).map(|process| process.pid).collect();
        if marked.is_empty() {
            return;
        }
        signal_all(&ProcessTree::now().with_descendants(&marked), Signal::KILL);
        thread::sleep(Duration::from_millis(5));
    }
}
