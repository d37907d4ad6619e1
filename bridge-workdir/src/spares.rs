//! Copies of a large folder that wait to become worktrees, so that a new one costs only what has changed.
//!
//! A spare is a worktree that is done with, or is made ahead if there is none. It needs no trust, since
//! [`copy::make`] looks at all of it again.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use crate::{
    Result,
    baseline::{self, PACK, SNAPSHOT, SPARES},
    copy,
    handle::open_folder,
    remove::Trash,
    tree::Tree,
};

/// A smaller folder is copied quickly enough. This is the size of the snapshot of about 2,000 files.
const MIN_SNAPSHOT_BYTES: u64 = 150_000;
const MAX_SPARES: usize = 2;
/// The task that has just begun needs the machine more, and may give its own worktree back meanwhile.
const BUILD_DELAY: Duration = Duration::from_secs(5);
const FILES: &str = "files";

/// The spares of one folder. Each has the copy, and its snapshot as a task's record would.
#[derive(Clone)]
pub struct Spares {
    source: PathBuf,
    cache: PathBuf,
    trash: Trash,
}

impl Spares {
    pub fn of(caches: &Path, source: &Path, trash: &Trash) -> Self {
        Self { source: source.to_owned(), cache: baseline::cache_of(caches, source), trash: trash.clone() }
    }

    /// Moves a spare to `place`, and returns the tree that it last had.
    pub fn take(&self, place: &Path) -> Option<Tree> {
        self.all().find_map(|spare| {
            // Whoever has the lock is tidying it, or taking it.
            let _lock = lock(&spare)?;
            let taken = baseline::load(&spare).ok().filter(|_| fs::rename(spare.join(FILES), place).is_ok());
            self.trash.throw(&spare);
            taken.map(|(tree, _)| tree)
        })
    }

    /// Keeps `worktree` as a spare if one is wanted. `record` has its snapshot.
    pub fn give_back(&self, worktree: &Path, record: &Path) {
        if self.all().count() < MAX_SPARES {
            let _ = self.add(record, Some(worktree));
        }
    }

    /// Makes a spare from the snapshot in `record` after a while, unless there is one by then.
    pub fn replenish(&self, record: &Path) {
        let (spares, record) = (self.clone(), record.to_owned());
        if is_large(&record) {
            let _ = thread::Builder::new().spawn(move || {
                thread::sleep(BUILD_DELAY);
                if spares.all().next().is_none() {
                    let _ = spares.add(&record, None);
                }
            });
        }
    }

    fn all(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.cache.join(SPARES)).into_iter().flatten().flatten().map(|spare| spare.path())
    }

    fn add(&self, record: &Path, worktree: Option<&Path>) -> Result<()> {
        if !is_large(record) || !self.cache.exists() {
            return Ok(());
        }
        fs::create_dir_all(self.cache.join(SPARES))?;
        let spare = tempfile::tempdir_in(self.cache.join(SPARES))?;
        let lock = lock(spare.path());
        [PACK, SNAPSHOT]
            .into_iter()
            .try_for_each(|name| fs::hard_link(record.join(name), spare.path().join(name)))?;
        let files = spare.path().join(FILES);
        worktree.map_or_else(|| fs::create_dir(&files), |worktree| fs::rename(worktree, &files))?;

        // This frees the room of a task's build output, and takes its work out of the cache.
        let (spare, spares) = (spare.keep(), self.clone());
        thread::Builder::new().spawn(move || {
            let tidy = || {
                let snapshot = baseline::linked(&spare)?;
                let tree = copy::make(
                    &files,
                    &snapshot.root,
                    &snapshot,
                    &open_folder(&spares.source)?,
                    &spares.trash,
                )?;
                fs::remove_file(spare.join(PACK))?;
                baseline::save(&spare, &tree)
            };
            if tidy().is_err() {
                spares.trash.throw(&spare);
            }
            drop(lock);
        })?;
        Ok(())
    }
}

fn is_large(record: &Path) -> bool {
    record.join(SNAPSHOT).metadata().is_ok_and(|snapshot| snapshot.len() >= MIN_SNAPSHOT_BYTES)
}

fn lock(spare: &Path) -> Option<File> {
    File::open(spare).ok().filter(|folder| folder.lock().is_ok())
}
