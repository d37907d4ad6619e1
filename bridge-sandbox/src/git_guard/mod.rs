//! Keeps an agent from leaving anything in a git folder that runs when the user next uses git.
//!
//! The agent must be able to write git folders, so mounts cannot forbid this. Instead, [`GitGuard::arm`]
//! notes what is there before the agent acts, and [`GitGuard::sweep`] disarms what differs afterwards. It
//! leaves ordinary git work alone, and keeps whatever it takes away as `*.disarmed`.
//!
//! | File | Job |
//! |---|---|
//! | `finder` | Knows where in the areas git folders and links may be. |
//! | `scan` | Visits all that git would obey in them. |
//! | `state` | Describes such a thing, and where it points. |
//! | `disarm` | Judges one such thing against the trusted state, and repairs it. |
//! | `config`, `harmless` | Read config files through git, and say which keys may change. |
//! | `records` | Keeps the trusted state for other guards, and for after a crash. |
//! | `disk` | Touches the areas without following a link. |

mod config;
mod disarm;
mod disk;
mod finder;
mod harmless;
mod records;
mod scan;
mod scratch;
mod state;
#[cfg(test)]
mod tests;

use std::{
    io,
    path::{Path, PathBuf},
};

use config::ConfigTool;
use disk::Disk;
use finder::Finder;
use records::Records;
use scan::Scan;
use state::State;

/// A repair can change where a pointer leads, so a sweep is repeated until it finds nothing. This bounds
/// the repeats against a process that keeps planting.
const MAX_PASSES: usize = 8;

/// Guards every git folder in the folders that one agent can write. All its calls block.
pub struct GitGuard {
    disk: Disk,
    finder: Finder,
    config: ConfigTool,
    records: Records,
    name: String,
    /// `None` at rest.
    trusted: Option<State>,
    /// Whether the last sweep may have left something, which the next `arm` must not take as the user's.
    is_unsettled: bool,
}

impl GitGuard {
    /// Walks `areas`, the real paths of the writable folders, once.
    ///
    /// `records` is a private folder, made if missing, that all guards of one repository share, and `name`
    /// is this guard's file name in it. Without `git`, no change to a config file is accepted.
    pub fn new(
        areas: Vec<PathBuf>,
        records: PathBuf,
        name: String,
        git: Option<PathBuf>,
    ) -> io::Result<Self> {
        let mut guard = Self::with_finder(Finder::watching(), areas, records, name, git);
        guard.records.create()?;
        guard.finder.refresh(&guard.disk)?;
        Ok(guard)
    }

    fn with_finder(
        finder: Finder,
        areas: Vec<PathBuf>,
        records: PathBuf,
        name: String,
        git: Option<PathBuf>,
    ) -> Self {
        Self {
            disk: Disk { areas },
            finder,
            config: ConfigTool::new(git, records.clone()),
            records: Records { folder: records },
            name,
            trusted: None,
            is_unsettled: false,
        }
    }

    /// The agent is about to act. A guard at rest takes what is there now as the user's own, and records it.
    pub fn arm(&mut self) -> io::Result<()> {
        if self.trusted.is_some() {
            return Ok(());
        }
        let _lock = self.records.lock()?;
        // These are read before the scan, because a guard that has rested by then has also swept.
        let armed = self.records.read_all()?;
        self.finder.refresh(&self.disk)?;
        let mut trusted = Scan::new(&self.disk, &mut self.config, None).run(&self.finder).into_state()?;
        for other in armed {
            trusted.retain(|path, _| !other.areas.iter().any(|area| Path::new(path).starts_with(area)));
            trusted.extend(other.trusted.into_iter().filter(|(path, _)| self.disk.holds(Path::new(path))));
        }
        self.records.write(&self.name, &self.disk.areas, &trusted)?;
        self.trusted = Some(trusted);
        Ok(())
    }

    /// Disarms what differs from the trusted state, and returns a sentence for each thing that was done or
    /// could not be done. At rest, it does nothing.
    pub fn sweep(&mut self) -> Vec<String> {
        let Some(trusted) = &self.trusted else { return Vec::new() };
        // The lock only keeps two guards from repairing one file twice, so its lack does not stop a sweep.
        let _lock = self.records.lock();
        let mut report = Vec::new();
        self.is_unsettled = true;
        for _ in 0..MAX_PASSES {
            let refreshed = self.finder.refresh(&self.disk);
            let mut result = Scan::new(&self.disk, &mut self.config, Some(trusted)).run(&self.finder);
            if let Err(error) = refreshed {
                result.failures.push(format!("The search for git folders was cut short: {error}."));
            }
            if result.repairs.is_empty() {
                self.is_unsettled = !result.failures.is_empty();
                report.append(&mut result.failures);
                return report;
            }
            report.append(&mut result.repairs);
        }
        report
            .push("The git folders kept changing, so something in them may not be disarmed yet.".to_owned());
        report
    }

    /// Nothing of the agent runs any more, and a sweep has just been made. Removes the record, so that the
    /// user's own changes until the next [`arm`](Self::arm) are left alone.
    ///
    /// If that sweep could not disarm something, the guard stays armed, and the next sweep tries again.
    pub fn rest(&mut self) {
        if self.trusted.is_some() && !self.is_unsettled && self.records.remove(&self.name).is_ok() {
            self.trusted = None;
        }
    }

    /// After a crash: if a record of this name is there, sweeps by it and removes it.
    pub fn recover(records: &Path, name: &str, git: Option<PathBuf>) -> Vec<String> {
        let records = Records { folder: records.to_owned() };
        let mut report = match records.read(name.as_ref()) {
            Ok(None) => return Vec::new(),
            Ok(Some(record)) => {
                let areas = record.areas.into_iter().map(PathBuf::from).collect();
                let folder = records.folder.clone();
                let mut guard = Self::with_finder(Finder::default(), areas, folder, name.to_owned(), git);
                guard.trusted = Some(record.trusted);
                guard.sweep()
            }
            Err(error) => {
                vec![format!("Git folders were not checked, as their record is unreadable: {error}.")]
            }
        };
        if let Err(error) = records.remove(name) {
            report.push(format!("{} could not be removed: {error}.", records.folder.join(name).display()));
        }
        report
    }
}
