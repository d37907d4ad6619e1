//! Which folders of the store may have changed. All that is particular to Linux is here.
//!
//! The kernel queues a notification before the write that causes it returns. Draining that queue in the
//! caller's own thread, not a background one, is what lets a call see every earlier write.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    io::ErrorKind,
    mem::MaybeUninit,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

/// The store's root holds projects, and each of those holds sessions.
pub const SESSION_DEPTH: usize = 2;

pub struct Watcher {
    root: PathBuf,
    /// After the first look: the device and inode that the root had then, if it existed.
    identity: Option<Option<(u64, u64)>>,
    queue: Option<OwnedFd>,
    /// Each watch's folder, relative to the root.
    folders: Mutex<HashMap<i32, PathBuf>>,
    incomplete: AtomicBool,
    /// Folders whose last look failed for a reason that may pass.
    retries: Mutex<BTreeSet<PathBuf>>,
}

impl Watcher {
    pub fn new(root: PathBuf) -> Self {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self {
            root,
            identity: None,
            queue,
            folders: Mutex::default(),
            incomplete: AtomicBool::new(false),
            retries: Mutex::default(),
        }
    }

    /// Call this before listing a folder, so that no change falls in between.
    pub fn watch(&self, folder: &Path) {
        let Some(queue) = &self.queue else { return };
        let changes = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::MODIFY
            | WatchFlags::ATTRIB;
        match inotify::add_watch(queue, self.root.join(folder), changes | WatchFlags::ONLYDIR) {
            Ok(watch) => drop(self.folders.lock().insert(watch, folder.to_owned())),
            // Its parent tells when one of these changes.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
            Err(_) => self.incomplete.store(true, Ordering::Relaxed),
        }
    }

    /// Notes that looking at a folder failed. Unless the cause is one that a notification ends, such as the
    /// folder's mode, it counts as changed at the next call.
    pub fn failed(&self, folder: &Path, cause: ErrorKind) {
        if !matches!(cause, ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied) {
            self.retries.lock().insert(folder.to_owned());
        }
    }

    /// The folders to look at again, relative to the root and none inside another. That is the root itself
    /// at first, and whenever notifications were lost or cannot be had.
    pub fn changed(&mut self) -> Vec<PathBuf> {
        if *self.incomplete.get_mut() && self.queue.take().is_some() {
            // The watches are given back, since the user's other programs draw on the same limit.
            tracing::warn!("too few inotify watches; each call now looks at every session log");
        }
        let identity = self.root.metadata().ok().map(|root| (root.dev(), root.ino()));
        let same_root = self.identity.replace(identity) == Some(identity);
        let Some(changed) = self.drain().filter(|_| same_root) else { return vec![PathBuf::new()] };
        let mut changed: Vec<_> = changed.into_iter().collect();
        changed.dedup_by(|inner, outer| inner.starts_with(outer));
        changed
    }

    fn drain(&mut self) -> Option<BTreeSet<PathBuf>> {
        let (mut buffer, folders) = ([MaybeUninit::uninit(); 8192], self.folders.get_mut());
        let mut events = inotify::Reader::new(self.queue.as_ref()?, &mut buffer);
        let (mut changed, mut overflowed) = (std::mem::take(self.retries.get_mut()), false);
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(error) => return (error == Errno::AGAIN && !overflowed).then_some(changed),
            };
            overflowed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            let Some(folder) = folders.get(&event.wd()) else { continue };
            changed.insert(match event.file_name().filter(|_| folder.iter().count() < SESSION_DEPTH) {
                Some(name) => folder.join(OsStr::from_bytes(name.to_bytes())),
                None => folder.clone(),
            });
            if event.events().contains(ReadFlags::IGNORED) {
                folders.remove(&event.wd());
            }
        }
    }
}
