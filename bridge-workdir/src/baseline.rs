//! The newest snapshot of each folder, with the bytes of its files in an append-only pack.
//!
//! This is a cache that makes the next snapshot cost only what has changed. A task takes hard links to both
//! files, so the cache can drop or replace its own at any time.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use crate::{
    Error, Result, format_1,
    remove::remove,
    scan::{Folder, Purpose, nanoseconds, scan},
    stored,
    tree::{self, Content, Node, Tree},
};

pub const SNAPSHOT: &str = "snapshot";
pub const PACK: &str = "pack";
/// In a folder's cache: copies of the folder that wait to become worktrees.
pub const SPARES: &str = "spares";
/// An empty file, whose time is that of a task's snapshot.
pub const BEGUN: &str = "begun";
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
    fs::write(task.join(BEGUN), "")?;
    // The snapshot is linked last, since it is the sign that the task has begun.
    let root = with_cache(caches, folder, |root, cache| {
        [PACK, SNAPSHOT].into_iter().try_for_each(|name| fs::hard_link(cache.join(name), task.join(name)))?;
        Ok(root)
    })?;
    with_pack(root, task)
}

/// Snapshots a folder, and links only its pack into `task`. Each of `earlier` is a snapshot of a folder in or around
/// it, which stands for how that part is now.
pub fn take_for_copy(
    caches: &Path,
    folder: Folder<'_>,
    earlier: &[(PathBuf, Snapshot)],
    task: &Path,
) -> Result<Snapshot> {
    let root = with_cache(caches, folder, |mut root, cache| {
        let mut pack = File::options().append(true).open(cache.join(PACK))?;
        for (path, snapshot) in earlier {
            let [inside, around] = [path.strip_prefix(folder.path), folder.path.strip_prefix(path)]
                .map(|it| it.unwrap_or(Path::new("")));
            if let Some((live, wanted)) = root.folder_mut(inside).zip(snapshot.root.folder(around)) {
                *live = repack(wanted, &snapshot.pack, Some(live), &mut pack)?;
            }
        }
        fs::hard_link(cache.join(PACK), task.join(PACK))?;
        Ok(root)
    })?;
    with_pack(root, task)
}

/// A folder as it is now.
pub fn look(caches: &Path, folder: Folder<'_>) -> Result<Tree> {
    with_cache(caches, folder, |root, _| Ok(root))
}

/// Stores the tree that a task's changes are measured from. Its files must be in the task's pack.
pub fn save(task: &Path, root: &Tree) -> Result<()> {
    stored::save(&task.join(SNAPSHOT), &(root, 0_u64))
}

/// `tree`, with the bytes of its files in `pack`, which has those of `packed` already.
fn repack(tree: &Tree, from: &Pack, packed: Option<&Tree>, pack: &mut File) -> Result<Tree> {
    let mut nodes = Vec::new();
    for node in &tree.nodes {
        let twin = packed.and_then(|packed| packed.get(&node.name));
        let content = match &node.content {
            Content::Folder(tree) => {
                Content::Folder(repack(tree, from, twin.and_then(Node::tree), pack)?.into())
            }
            Content::File(file) => {
                let mut offset = twin
                    .and_then(Node::file)
                    .filter(|twin| twin.hash == file.hash)
                    .and_then(|twin| twin.offset);
                if offset.is_none()
                    && let Some(bytes) = from.read(file)?
                {
                    offset = Some(pack.metadata()?.len());
                    pack.write_all(&bytes)?;
                }
                Content::File(tree::File { offset, ..file.clone() })
            }
            other => other.clone(),
        };
        nodes.push(node.with(content));
    }
    Ok(tree.with(nodes))
}

/// Brings a folder's cache up to date, and calls `then` with its tree and its place while nobody else can change it.
fn with_cache<T>(
    caches: &Path,
    folder: Folder<'_>,
    then: impl FnOnce(Tree, &Path) -> Result<T>,
) -> Result<T> {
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
    then(snapshot, &cache)
}

/// The snapshot that was linked into `task`.
pub fn linked(task: &Path) -> Result<Snapshot> {
    with_pack(load(task)?.0, task)
}

fn with_pack(root: Tree, task: &Path) -> Result<Snapshot> {
    // Version 0.1.0 made the task's folder just before its snapshot, and left no other sign.
    let made = task.join(BEGUN).metadata().or_else(|_| task.metadata())?;
    let taken_at = nanoseconds(made.created().or_else(|_| made.modified())?);
    Ok(Snapshot { root, pack: Pack(File::open(task.join(PACK))?), taken_at })
}

/// A tree, and how long its pack was.
pub fn load(folder: &Path) -> Result<(Tree, u64)> {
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

pub fn cache_of(caches: &Path, source: &Path) -> PathBuf {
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
        let copies = 1 + fs::read_dir(cache.join(SPARES)).map_or(0, Iterator::count) as u64;
        bytes += copies * cache.join(PACK).metadata().map_or(0, |pack| pack.len());
        if (index >= MAX_FOLDERS || bytes > MAX_CACHE_BYTES)
            && let Ok(lock) = File::open(cache)
            && lock.try_lock().is_ok()
        {
            remove(cache);
        }
    }
}
