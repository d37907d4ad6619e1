//! The newest snapshot of each folder, with the bytes of its files in an append-only pack.
//!
//! This is a cache that makes the next snapshot cost only what has changed. A task takes hard links to both
//! files, so the cache can drop or replace its own at any time.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use cap_std::fs::Dir;

use crate::{
    Error, Result,
    git::Git,
    scan::{Ignoring, scan},
    tree::{self, Content, Snapshot, Tree},
};

pub const SNAPSHOT: &str = "snapshot";
pub const PACK: &str = "pack";
/// A pack is started afresh once it is twice its live bytes and this much more.
const SLACK_BYTES: u64 = 32 << 20;
/// Past either, the folders that were used longest ago are dropped.
const MAX_CACHE_BYTES: u64 = 4 << 30;
const MAX_FOLDERS: usize = 256;

/// Snapshots `source`, and links the result into the folder `task`.
pub fn take(caches: &Path, source: &Path, dir: &Dir, git: &Git, task: &Path) -> Result<Snapshot> {
    let cache = cache_of(caches, source);
    if !cache.exists() {
        evict(caches);
    }
    fs::create_dir_all(&cache)?;
    let lock = File::open(&cache)?;
    lock.lock()?;
    lock.set_modified(std::time::SystemTime::now())?;

    // The pack's size is stored too: after a power cut it can be shorter than its snapshot says.
    let pack_size = fs::metadata(cache.join(PACK)).map_or(0, |pack| pack.len());
    let usable = |(earlier, size): &(Snapshot, u64)| {
        *size <= pack_size && pack_size <= 2 * kept_bytes(&earlier.root) + SLACK_BYTES
    };
    let earlier = tree::load(&cache.join(SNAPSHOT)).ok().filter(usable).map(|(earlier, _)| earlier);
    if earlier.is_none() {
        [SNAPSHOT, PACK].into_iter().for_each(|name| _ = fs::remove_file(cache.join(name)));
    }
    let pack = File::options().write(true).create(true).truncate(false).open(cache.join(PACK))?;
    let start = pack.metadata()?.len();
    let extend = || {
        let snapshot = scan(
            dir,
            source,
            earlier.as_ref().unwrap_or(&Snapshot::default()),
            Ignoring::AsNow(git),
            Some(&pack),
        )?;
        if earlier.as_ref() != Some(&snapshot) {
            tree::save(&cache.join(SNAPSHOT), &(&snapshot, pack.metadata()?.len()))?;
        }
        Ok::<_, Error>(snapshot)
    };
    // Half a snapshot is of no use, and may be what has filled the disk.
    let snapshot = extend().inspect_err(|_| _ = pack.set_len(start))?;
    // The snapshot is linked last, since it is the sign that the task has begun.
    [PACK, SNAPSHOT].into_iter().try_for_each(|name| fs::hard_link(cache.join(name), task.join(name)))?;
    Ok(snapshot)
}

/// The snapshot that was linked into `task`.
pub fn linked(task: &Path) -> Result<(Snapshot, Pack)> {
    let (snapshot, _): (Snapshot, u64) = tree::load(&task.join(SNAPSHOT))?;
    Ok((snapshot, Pack(File::open(task.join(PACK))?)))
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
