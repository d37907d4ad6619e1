//! Every log of the store with what has been read of it, and keeping that up to date.

mod saved;
mod upkeep;

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    ops::Bound,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicUsize, Ordering},
    },
};

use rayon::prelude::*;

use crate::{
    error::Skip,
    index::{Damaged, Segments, Writer},
    log::{LogFile, Reader},
    session::Session,
    watch::{SESSION_DEPTH, Watcher},
};

/// How many bytes of logs may be taken in before the index on disk catches up. A restart reads them again.
const MAX_UNSAVED: u64 = 2 << 20;

pub type Entry = Result<Arc<Session>, Skip>;

pub struct Catalogue {
    pub root: PathBuf,
    /// Where the index is kept; with `None`, in memory.
    folder: Option<PathBuf>,
    /// By session folder, relative to the root.
    pub entries: BTreeMap<PathBuf, Entry>,
    pub segments: Segments,
    next_segment: Arc<AtomicU32>,
    unsaved: u64,
    watcher: Watcher,
}

impl Catalogue {
    pub fn empty(root: PathBuf, folder: Option<PathBuf>) -> Self {
        let (entries, segments, next_segment) = Default::default();
        Self {
            watcher: Watcher::new(root.clone()),
            root,
            folder,
            entries,
            segments,
            next_segment,
            unsaved: 0,
        }
    }

    /// Takes in all that has changed in the store, and returns whether anything has.
    pub fn refresh(&mut self) -> Result<bool, Damaged> {
        let (mut stale, mut removed) = (Vec::new(), false);
        for changed in self.watcher.changed() {
            let logs = self.logs_under(&changed);
            let present: HashSet<_> = logs.iter().map(|(folder, _)| folder).collect();
            let known = self
                .entries
                .range::<Path, _>((Bound::Included(&*changed), Bound::Unbounded))
                .map(|(folder, _)| folder);
            let gone: Vec<_> = known
                .take_while(|folder| folder.starts_with(&changed))
                .filter(|folder| !present.contains(folder))
                .cloned()
                .collect();
            gone.iter().for_each(|folder| removed |= self.entries.remove(folder).is_some());
            // A notification outranks a time stamp, which can be too coarse to show a change.
            let is_current = |folder: &PathBuf, log: &LogFile| {
                *folder != changed && self.session(folder).is_some_and(|session| session.log == *log)
            };
            stale.extend(logs.into_iter().filter(|(folder, log)| !is_current(folder, log)));
        }
        if stale.is_empty() && !removed {
            return Ok(false);
        }
        let unread = |(folder, log): &(PathBuf, LogFile)| {
            match self.entries.get(folder) {
                Some(Ok(earlier)) if log.may_extend(&earlier.log) => log.size.abs_diff(earlier.log.size),
                // Most likely it fails again at its first row.
                Some(Err(_)) => 0,
                _ => log.size,
            }
        };
        // Largest first, so that no core is left with a large one at the end.
        stale.sort_by_cached_key(|log| std::cmp::Reverse(unread(log)));
        self.unsaved += stale.iter().map(unread).sum::<u64>();
        let in_bulk = self.unsaved > MAX_UNSAVED;
        self.read(&stale, in_bulk)?;
        // The text of a deleted session must not stay behind in the index.
        if in_bulk || removed || self.segments.0.is_empty() {
            self.store()?;
        }
        Ok(true)
    }

    fn session(&self, folder: &Path) -> Option<&Session> {
        self.entries.get(folder)?.as_deref().ok()
    }

    fn logs_under(&self, folder: &Path) -> Vec<(PathBuf, LogFile)> {
        self.watcher.watch(folder);
        let path = self.root.join(folder);
        if folder.iter().count() == SESSION_DEPTH {
            return LogFile::in_folder(&path).map(|log| (folder.to_owned(), log)).into_iter().collect();
        }
        let children: Vec<_> = fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .map(|child| folder.join(child.file_name()))
            .collect();
        children.par_iter().flat_map_iter(|child| self.logs_under(child)).collect()
    }

    /// Reads logs: in bulk on every core and into segments, else here and into memory.
    fn read(&mut self, logs: &[(PathBuf, LogFile)], in_bulk: bool) -> Result<(), Damaged> {
        let next = AtomicUsize::new(0);
        let work = || {
            let (mut reader, mut entries) = (Reader::default(), Vec::new());
            let mut writer = if in_bulk { self.writer() } else { Writer::default() };
            while let Some((folder, log)) = logs.get(next.fetch_add(1, Ordering::Relaxed)) {
                let session = Session::read(
                    &self.root.join(folder),
                    log,
                    self.session(folder),
                    &mut reader,
                    &mut writer,
                );
                entries.push((folder.clone(), session.map(Arc::new)));
            }
            writer.finish().map(|segments| (entries, segments))
        };
        for share in if in_bulk { rayon::broadcast(|_| work()) } else { vec![work()] } {
            let (entries, segments) = share?;
            self.entries.extend(entries);
            self.segments
                .0
                .extend(segments.into_iter().map(|segment| (segment.layout.id, Arc::new(segment))));
        }
        Ok(())
    }

    fn writer(&self) -> Writer {
        self.folder
            .as_ref()
            .map_or_else(Writer::default, |folder| Writer::storing(folder, &self.next_segment))
    }
}
