//! Knows where in the areas git folders and links may be: by one walk, and from then on by inotify.
//!
//! An event is only a hint to look at a path again, so a late or stale one cannot make the lists wrong.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    io,
    mem::MaybeUninit,
    ops::Bound,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{
        FileType,
        inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    },
    io::Errno,
};

use super::disk::{Disk, MAX_PATH_BYTES, path_of};

const EVENTS: WatchFlags = WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE);

/// The default has no inotify, and walks the areas at each refresh.
#[derive(Default)]
pub struct Finder {
    inotify: Option<OwnedFd>,
    watched: HashMap<i32, PathBuf>,
    /// The folders that have an entry named `HEAD` or `.git`.
    candidates: BTreeSet<PathBuf>,
    /// The names of the links in each folder that has any. Any folder may become a git folder later.
    links: BTreeMap<PathBuf, Vec<OsString>>,
}

impl Finder {
    pub fn watching() -> Self {
        Self { inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(), ..Self::default() }
    }

    pub fn candidates(&self) -> impl Iterator<Item = &PathBuf> {
        self.candidates.iter()
    }

    pub fn links_below(&self, top: &Path) -> impl Iterator<Item = PathBuf> {
        let folders =
            self.links.range::<Path, _>(from(top)).take_while(move |(path, _)| path.starts_with(top));
        folders.flat_map(|(folder, names)| names.iter().map(|name| folder.join(name)))
    }

    pub fn refresh(&mut self, disk: &Disk) -> io::Result<()> {
        let result = self.catch_up(disk);
        if result.is_err() {
            // This makes the next refresh walk everything.
            self.watched.clear();
        }
        result
    }

    fn catch_up(&mut self, disk: &Disk) -> io::Result<()> {
        let (mut trees, folders) = self.take_events();
        // No watch reports on an area itself, which the user may remove and make again.
        trees.extend(disk.areas.iter().filter(|area| !self.is_watched(area)).cloned());
        let mut walked: Option<&Path> = None;
        for tree in &trees {
            if !walked.is_some_and(|walked| tree.starts_with(walked)) {
                self.walk(disk, tree)?;
                walked = Some(tree);
            }
        }
        folders.iter().try_for_each(|folder| self.list(disk, folder, &mut Vec::new()))
    }

    /// The trees to walk again, and the folders to list again.
    fn take_events(&mut self) -> (BTreeSet<PathBuf>, BTreeSet<PathBuf>) {
        let (mut trees, mut folders) = (BTreeSet::new(), BTreeSet::new());
        let Some(inotify) = &self.inotify else { return (trees, folders) };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        // Only what is queued now is read, so that a busy process cannot keep this loop going.
        let mut reads_left = rustix::io::ioctl_fionread(inotify).unwrap_or(u64::MAX).div_ceil(8 << 10);
        while reads_left > 0 || !events.is_buffer_empty() {
            reads_left -= u64::from(events.is_buffer_empty());
            let event = match events.next() {
                Err(Errno::AGAIN) => break,
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                _ => {
                    self.watched.clear();
                    continue;
                }
            };
            if event.events().contains(ReadFlags::IGNORED) {
                self.watched.remove(&event.wd());
            } else if let Some((folder, name)) = self.watched.get(&event.wd()).zip(event.file_name()) {
                if event.events().contains(ReadFlags::ISDIR) {
                    trees.insert(folder.join(OsStr::from_bytes(name.to_bytes())));
                }
                folders.insert(folder.clone());
            }
        }
        (trees, folders)
    }

    fn is_watched(&self, area: &Path) -> bool {
        let watch = |inotify| inotify::add_watch(inotify, area, EVENTS | WatchFlags::DONT_FOLLOW).ok();
        let known = self.inotify.as_ref().and_then(watch).and_then(|watch| self.watched.get(&watch));
        known.is_some_and(|path| path == area)
    }

    fn walk(&mut self, disk: &Disk, top: &Path) -> io::Result<()> {
        let listed = self.links.range::<Path, _>(from(top)).map(|(folder, _)| folder);
        let stale: Vec<_> = listed.take_while(|folder| folder.starts_with(top)).cloned().collect();
        for folder in stale {
            self.links.remove(&folder);
        }
        self.candidates.retain(|folder| !folder.starts_with(top));
        let mut pending = vec![top.to_owned()];
        while let Some(folder) = pending.pop() {
            if folder.as_os_str().len() <= MAX_PATH_BYTES {
                self.list(disk, &folder, &mut pending)?;
            }
        }
        Ok(())
    }

    /// The watch is set before the entries are read, so none can slip in between.
    fn list(&mut self, disk: &Disk, folder: &Path, subfolders: &mut Vec<PathBuf>) -> io::Result<()> {
        let watch = |handle: &OwnedFd| {
            let Some(inotify) = &self.inotify else { return };
            match inotify::add_watch(inotify, path_of(handle), EVENTS) {
                Ok(watch) => drop(self.watched.insert(watch, folder.to_owned())),
                // The user has run out of watches, and other programs need them more.
                Err(_) => (self.inotify, self.watched) = (None, HashMap::new()),
            }
        };
        let (mut is_candidate, mut links) = (false, Vec::new());
        disk.list(folder, watch, |name, kind| {
            // Some file systems ignore case.
            is_candidate |= name.eq_ignore_ascii_case("HEAD") || name.eq_ignore_ascii_case(".git");
            match kind {
                FileType::Directory => subfolders.push(folder.join(name)),
                FileType::Symlink => links.push(name.to_owned()),
                _ => {}
            }
        })?;
        if is_candidate {
            self.candidates.insert(folder.to_owned());
        } else {
            self.candidates.remove(folder);
        }
        if links.is_empty() {
            self.links.remove(folder);
        } else {
            self.links.insert(folder.to_owned(), links);
        }
        Ok(())
    }
}

fn from(top: &Path) -> (Bound<&Path>, Bound<&Path>) {
    (Bound::Included(top), Bound::Unbounded)
}
