//! The commits that a task has made, as the log of `HEAD` tells them.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use bridge_core::files::{Commit, Writers};

use crate::{Result, repo::Repo, stored};

/// In a task's record: how long the log was at its start.
pub const LOG_START: &str = "reflog";
const MAX_NEW_BYTES: u64 = 4 << 20;
/// How the lines of the commands that make a commit begin. A merge makes one only if it says so.
const MAKERS: [&str; 4] = ["commit", "cherry-pick", "revert", "am"];

pub fn note_start(record: &Path, folder: &Path) -> Result<()> {
    let size = log_of(folder).and_then(|log| log.metadata().ok()).map_or(0, |found| found.len());
    stored::save(&record.join(LOG_START), &size)
}

/// Oldest first. A repository that keeps no such log gives none.
pub fn commits(record: &Path, folder: &Path, writers: &Writers) -> Vec<Commit> {
    let read = || {
        let nonblocking = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();
        let mut log = File::options().read(true).custom_flags(nonblocking).open(log_of(folder)?).ok()?;
        log.seek(io::SeekFrom::Start(stored::load(&record.join(LOG_START)).ok()?)).ok()?;
        let mut new = Vec::new();
        log.take(MAX_NEW_BYTES).read_to_end(&mut new).ok().map(|_| new)
    };
    let mut commits = Vec::<Commit>::new();
    // A line is `OLD NEW NAME <MAIL> SECONDS ZONE<TAB>COMMAND: SUBJECT`.
    for (head, said) in
        String::from_utf8_lossy(&read().unwrap_or_default()).lines().filter_map(|line| line.split_once('\t'))
    {
        let (fields, (command, subject)) =
            (head.split(' ').collect::<Vec<_>>(), said.split_once(": ").unwrap_or((said, "")));
        let [old, new, .., second, _] = fields[..] else { continue };
        let has_made_one = MAKERS.contains(&command.split(' ').next().unwrap_or_default())
            || subject.starts_with("Merge made");
        if has_made_one && second.parse().is_ok_and(|second| writers.task_may_have_worked_at(second)) {
            commits.pop_if(|last| command.ends_with("(amend)") && last.id == old);
            commits.push(Commit { id: new.to_owned(), subject: subject.to_owned() });
        }
    }
    commits
}

fn log_of(folder: &Path) -> Option<PathBuf> {
    Some(Repo::around(folder)?.git_dir.join("logs/HEAD"))
}
