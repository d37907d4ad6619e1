//! Finding the logs that have changed, and reading them.

use std::{
    collections::HashSet,
    fs,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use super::{Catalogue, Folder};
use crate::{
    error::SkipReason,
    index::Damaged,
    log::{LogFile, Reader},
    session::Session,
    watch::SESSION_DEPTH,
};

/// How many bytes of logs may be taken in before the index on disk catches up. A restart reads them again.
const MAX_UNSAVED: u64 = 2 << 20;
/// How much of their text may be held in memory meanwhile. A log can be tiny and its text huge.
const MAX_HELD: usize = 4 << 20;

/// A build keeps every thread of its pool busy until it ends, so on the global pool all other rayon work would wait.
#[expect(clippy::expect_used, reason = "rayon's global pool also panics if it cannot start a thread")]
static POOL: LazyLock<ThreadPool> = LazyLock::new(|| {
    let pool = ThreadPoolBuilder::new().thread_name(|number| format!("index-{number}"));
    pool.build().expect("cannot start the threads that build the index")
});

impl Catalogue {
    /// Takes in all that has changed in the stores, and returns whether anything has.
    pub fn refresh(&mut self) -> Result<bool, Damaged> {
        let (mut stale, mut removed) = (Vec::new(), false);
        for changed in self.changed() {
            let logs = self.logs_under(&changed);
            let present: HashSet<_> = logs.iter().map(|(folder, _)| folder).collect();
            let known = self.entries.range(&changed..).map(|(folder, _)| folder);
            let gone: Vec<_> = known
                .take_while(|folder| folder.root == changed.root && folder.path.starts_with(&changed.path))
                .filter(|folder| !present.contains(folder))
                .cloned()
                .collect();
            for folder in &gone {
                removed |= self.entries.remove(folder).is_some();
            }
            // A notification outranks a time stamp, which can be too coarse to show a change.
            let is_current = |folder: &Folder, log: &LogFile| {
                *folder != changed && self.session(folder).is_some_and(|session| session.log == *log)
            };
            stale.extend(logs.into_iter().filter(|(folder, log)| !is_current(folder, log)));
        }
        if stale.is_empty() && !removed {
            return Ok(false);
        }
        let unread = |(folder, log): &(Folder, LogFile)| {
            match self.entries.get(folder) {
                Some(Ok(earlier)) if log.may_extend(&earlier.log) => log.size.abs_diff(earlier.log.size),
                // Most likely it fails again at its first row.
                Some(Err(_)) => 0,
                _ => log.size,
            }
        };
        // The largest go first, so that no core is left with a large one at the end.
        stale.sort_by_cached_key(|log| std::cmp::Reverse(unread(log)));
        self.unsaved += stale.iter().map(unread).sum::<u64>();
        let in_bulk = self.unsaved > MAX_UNSAVED;
        let segments_before = self.segments.0.len();
        self.read(&stale, in_bulk)?;
        // The text of a deleted session must not stay behind in the index.
        if in_bulk || removed || segments_before == 0 || segments_before < self.segments.0.len() {
            self.store()?;
        }
        Ok(true)
    }

    fn changed(&mut self) -> Vec<Folder> {
        let mut folders = Vec::new();
        for (root, watcher) in self.watchers.iter_mut().enumerate() {
            folders.extend(watcher.changed().into_iter().map(|path| Folder { root, path }));
        }
        folders
    }

    fn session(&self, folder: &Folder) -> Option<&Session> {
        self.entries.get(folder)?.as_deref().ok()
    }

    fn logs_under(&self, folder: &Folder) -> Vec<(Folder, LogFile)> {
        let (watcher, path) = (&self.watchers[folder.root], self.path_of(folder));
        watcher.watch(&folder.path);
        let found = if folder.path.iter().count() == SESSION_DEPTH {
            LogFile::in_folder(&path).map(|log| log.map(|log| (folder.clone(), log)).into_iter().collect())
        } else {
            fs::read_dir(path).map(|children| {
                let inner = |name| Folder { root: folder.root, path: folder.path.join(name) };
                let children: Vec<_> = children.flatten().map(|child| inner(child.file_name())).collect();
                POOL.install(|| children.par_iter().flat_map_iter(|child| self.logs_under(child)).collect())
            })
        };
        found.inspect_err(|error| watcher.failed(&folder.path, error.kind())).unwrap_or_default()
    }

    /// Reads logs: in bulk on every core and into segments, else here and into memory.
    fn read(&mut self, logs: &[(Folder, LogFile)], in_bulk: bool) -> Result<(), Damaged> {
        let next = AtomicUsize::new(0);
        let work = || {
            let (mut reader, mut entries) = (Reader::default(), Vec::new());
            let mut writer = self.writer(if in_bulk { 0 } else { MAX_HELD.saturating_sub(self.held) });
            while let Some((folder, log)) = logs.get(next.fetch_add(1, Ordering::Relaxed)) {
                let session =
                    Session::read(&self.path_of(folder), log, self.session(folder), &mut reader, &mut writer);
                if let Err(SkipReason::Io(cause)) = session {
                    self.watchers[folder.root].failed(&folder.path, cause);
                }
                entries.push((folder.clone(), session.map(Arc::new)));
            }
            let held = writer.held;
            writer.finish().map(|segments| (entries, held, segments))
        };
        let shares = if in_bulk { POOL.broadcast(|_| work()) } else { vec![work()] };
        for share in shares {
            let (entries, held, segments) = share?;
            self.held += held;
            self.entries.extend(entries);
            self.segments
                .0
                .extend(segments.into_iter().map(|segment| (segment.layout.id, Arc::new(segment))));
        }
        Ok(())
    }
}
