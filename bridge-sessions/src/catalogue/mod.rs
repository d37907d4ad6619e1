//! Every log of the stores with what has been read of it.

mod compact;
mod refresh;
mod saved;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, atomic::AtomicU32},
};

use crate::{
    error::SkipReason,
    index::{Segments, Writer},
    session::Session,
    watch::Watcher,
};

pub type Entry = Result<Arc<Session>, SkipReason>;

/// A folder in one of the stores.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Folder {
    /// The position of its store's root.
    root: usize,
    /// Relative to that root.
    pub path: PathBuf,
}

pub struct Catalogue {
    roots: Vec<PathBuf>,
    /// Where the index is kept; with `None`, in memory.
    folder: Option<PathBuf>,
    /// By session folder.
    pub entries: BTreeMap<Folder, Entry>,
    pub segments: Segments,
    next_segment: Arc<AtomicU32>,
    /// The bytes of logs that have been read since the last save.
    unsaved: u64,
    /// The bytes of text that are in memory, and in no segment yet.
    held: usize,
    /// One for each root.
    watchers: Vec<Watcher>,
}

impl Catalogue {
    pub fn empty(roots: Vec<PathBuf>, folder: Option<PathBuf>) -> Self {
        Self {
            watchers: roots.iter().cloned().map(Watcher::new).collect(),
            roots,
            folder,
            entries: BTreeMap::new(),
            segments: Segments::default(),
            next_segment: Arc::default(),
            unsaved: 0,
            held: 0,
        }
    }

    fn path_of(&self, folder: &Folder) -> PathBuf {
        self.roots[folder.root].join(&folder.path)
    }

    fn writer(&self, may_hold: usize) -> Writer {
        self.folder
            .as_ref()
            .map_or_else(Writer::default, |folder| Writer::storing(folder, &self.next_segment, may_hold))
    }
}
