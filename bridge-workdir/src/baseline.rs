//! The newest snapshot of each folder, with the bytes of its files in an append-only pack.
//!
//! This is a cache that makes the next snapshot cost only what has changed. A task takes hard links to both
//! files, so the cache can drop or replace its own at any time.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use crate::{
    Error, Result, format_1,
    scan::{Folder, Purpose, nanoseconds, scan},
    stored,
    tree::{self, Content, Tree},
};

pub const SNAPSHOT: &str = "snapshot";
pub const PACK: &str = "pack";
/// A pack is started afresh once it is twice its live bytes and this much more.
const SLACK_BYTES: u64 = 32 << 20;
/// Past either, the folders that were used longest ago are dropped.
const MAX_CACHE_BYTES: u64 = 4 << 30;
const MAX_FOLDERS: usize = 256;

/// A folder as a task found it, with the bytes of its files.
pub struct Snapshot {
    pub root: Tree,
    pub pack: Pack,
    /// In nanoseconds since the epoch, by the file system's clock.
    pub taken_at: i64,
}

/// Snapshots a folder, and links the result into the new folder `task`.
pub fn take(caches: &Path, folder: Folder<'_>, task: &Path) -> Result<Snapshot> {
    let cache = cache_of(caches, folder.path);
    if !cache.exists() {
        evict(caches);
    }
    fs::create_dir_all(&cache)?;
    let lock = File::open(&cache)?;
    lock.lock()?;
    lock.set_modified(std::time::SystemTime::now())?;

    // The pack's size is stored too: after a power cut it can be shorter than its snapshot says.
    let pack_size = fs::metadata(cache.join(PACK)).map_or(0, |pack| pack.len());
    let usable = |(earlier, size): &(Tree, u64)| {
        *size <= pack_size && pack_size <= 2 * kept_bytes(earlier) + SLACK_BYTES
    };
    let earlier = load(&cache).ok().filter(usable).map(|(earlier, _)| earlier);
    if earlier.is_none() {
        [SNAPSHOT, PACK].into_iter().for_each(|name| _ = fs::remove_file(cache.join(name)));
    }
    let pack = File::options().write(true).create(true).truncate(false).open(cache.join(PACK))?;
    let start = pack.metadata()?.len();
    let extend = || {
        let snapshot = scan(folder, earlier.as_ref().unwrap_or(&Tree::default()), Purpose::Start(&pack))?;
        if earlier.as_ref() != Some(&snapshot) {
            stored::save(&cache.join(SNAPSHOT), &(&snapshot, pack.metadata()?.len()))?;
        }
        Ok::<_, Error>(snapshot)
    };
    // Half a snapshot is of no use, and may be what has filled the disk.
    let snapshot = extend().inspect_err(|_| _ = pack.set_len(start))?;
    // The snapshot is linked last, since it is the sign that the task has begun.
    [PACK, SNAPSHOT].into_iter().try_for_each(|name| fs::hard_link(cache.join(name), task.join(name)))?;
    with_pack(snapshot, task)
}

/// The snapshot that was linked into `task`.
pub fn linked(task: &Path) -> Result<Snapshot> {
    with_pack(load(task)?.0, task)
}

fn with_pack(root: Tree, task: &Path) -> Result<Snapshot> {
    let made = task.metadata()?;
    let taken_at = nanoseconds(made.created().or_else(|_| made.modified())?);
    Ok(Snapshot { root, pack: Pack(File::open(task.join(PACK))?), taken_at })
}

/// A tree, and how long its pack was.
fn load(folder: &Path) -> Result<(Tree, u64)> {
    stored::load_or_upgrade(&folder.join(SNAPSHOT), |(old, size): (format_1::Snapshot, u64)| {
        (old.root.into(), size)
    })
}

/// Makes the next snapshot of `source` read every file again.
pub fn forget(caches: &Path, source: &Path) {
    let _ = fs::remove_file(cache_of(caches, source).join(SNAPSHOT));
}

pub struct Pack(File);

impl Pack {
    /// A file's bytes, unless it was too large to keep.
    pub fn read(&self, file: &tree::File) -> Result<Option<Vec<u8>>> {
        let Some(offset) = file.offset else { return Ok(None) };
        let mut bytes = vec![0; file.size as usize];
        let whole =
            self.0.read_exact_at(&mut bytes, offset).is_ok() && Some(blake3::hash(&bytes)) == file.hash;
        if whole { Ok(Some(bytes)) } else { Err(Error::NoSnapshot) }
    }
}

fn cache_of(caches: &Path, source: &Path) -> PathBuf {
    caches.join(&blake3::hash(source.as_os_str().as_encoded_bytes()).to_hex()[..32])
}

fn kept_bytes(tree: &Tree) -> u64 {
    let size = |content: &Content| match content {
        Content::File(file) if file.offset.is_some() => file.size,
        Content::Folder(tree) => kept_bytes(tree),
        _ => 0,
    };
    tree.nodes.iter().map(|node| size(&node.content)).sum()
}

fn evict(caches: &Path) {
    let mut folders: Vec<_> =
        fs::read_dir(caches).into_iter().flatten().flatten().map(|cache| cache.path()).collect();
    folders.sort_by_cached_key(|cache| {
        std::cmp::Reverse(cache.metadata().and_then(|found| found.modified()).ok())
    });
    let mut bytes = 0;
    for (index, cache) in folders.iter().enumerate() {
        bytes += cache.join(PACK).metadata().map_or(0, |pack| pack.len());
        if (index >= MAX_FOLDERS || bytes > MAX_CACHE_BYTES)
            && let Ok(lock) = File::open(cache)
            && lock.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(cache);
        }
    }
}
