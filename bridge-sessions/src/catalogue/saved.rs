//! The catalogue's file. It is a cache, so one that is in any way unexpected is ignored.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicU32},
};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Catalogue, Folder};
use crate::{
    index::{Damaged, Layout, Segment},
    session::Session,
};

const FILE: &str = "catalogue";
/// Raise the number with any change to what is stored, or to how text is decoded, folded or hashed.
const FORMAT: &str = concat!("4/", env!("CARGO_PKG_VERSION"));

/// Names are not always UTF-8, which serde asks of a path.
type Saved<E> = (Vec<Layout>, Vec<(usize, OsString, E)>);

impl Catalogue {
    /// The catalogue of `roots` that is kept in `folder`, or an empty one if there is none.
    pub fn open(roots: Vec<PathBuf>, folder: &Path) -> Result<Self, Damaged> {
        let mut catalogue = Self::empty(roots.clone(), Some(folder.to_owned()));
        if catalogue.load(folder).is_none() {
            return Self::create(roots, folder);
        }
        catalogue.remove_unused_files(folder)?;
        Ok(catalogue)
    }

    /// An empty catalogue that replaces whatever is kept in `folder`.
    pub fn create(roots: Vec<PathBuf>, folder: &Path) -> Result<Self, Damaged> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        fs::remove_file(folder.join(FILE)).ok();
        let catalogue = Self::empty(roots, Some(folder.to_owned()));
        catalogue.remove_unused_files(folder)?;
        Ok(catalogue)
    }

    fn checksum(&self, body: &[u8]) -> [u8; 8] {
        let subject = format!("{FORMAT}{:?}", self.roots);
        xxh3_64_with_seed(body, xxh3_64(subject.as_bytes())).to_le_bytes()
    }

    fn load(&mut self, folder: &Path) -> Option<()> {
        let bytes = fs::read(folder.join(FILE)).ok()?;
        let (body, _) =
            bytes.split_last_chunk().filter(|(body, checksum)| self.checksum(body) == **checksum)?;
        let (layouts, entries): Saved<Session> = postcard::from_bytes(body).ok()?;
        let open = |layout: &Layout| Some((layout.id, Arc::new(Segment::open(folder, *layout).ok()?)));
        self.segments.0 = layouts.iter().map(open).collect::<Option<_>>()?;
        self.next_segment = Arc::new(AtomicU32::new(layouts.last().map_or(0, |layout| layout.id + 1)));
        let placed = |(root, path, mut session): (usize, OsString, Session)| {
            let folder = Folder { root, path: path.into() };
            session.folder = self.path_of(&folder);
            (folder, Ok(Arc::new(session)))
        };
        self.entries = entries.into_iter().map(placed).collect();
        Some(())
    }

    pub(super) fn save(&self, folder: &Path) -> io::Result<()> {
        let layouts = self.segments.0.values().map(|segment| segment.layout).collect();
        let saved: Saved<&Session> = (
            layouts,
            self.entries
                .iter()
                .filter_map(|(folder, entry)| {
                    Some((folder.root, folder.path.clone().into(), entry.as_deref().ok()?))
                })
                .collect(),
        );
        let body = postcard::to_stdvec(&saved).map_err(io::Error::other)?;
        let mut file = tempfile::Builder::new().suffix(".new").tempfile_in(folder)?;
        file.write_all(&body)?;
        file.write_all(&self.checksum(&body))?;
        file.persist(folder.join(FILE))?;
        self.remove_unused_files(folder)
    }

    /// Removes replaced segments, and what a crash left half written. Searches under way keep theirs open.
    fn remove_unused_files(&self, folder: &Path) -> io::Result<()> {
        let in_use: HashSet<_> =
            self.segments.0.values().map(|segment| segment.layout.path(folder)).collect();
        let is_ours =
            |path: &PathBuf| path.extension().is_some_and(|kind| kind == "segment" || kind == "new");
        let files = fs::read_dir(folder)?.flatten().map(|file| file.path());
        files.filter(|path| is_ours(path) && !in_use.contains(path)).try_for_each(fs::remove_file)
    }
}
