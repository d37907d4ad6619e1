//! Walking a folder into a [`Snapshot`]. Only files whose stamp has changed are read.

use std::{
    ffi::OsStr,
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::SystemTime,
};

use cap_std::fs::{Dir, DirEntry, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use rayon::prelude::*;
use rustix::{fs::OFlags, io::Errno};

use crate::{
    Error, Result,
    git::Git,
    repo::{Repo, read_text, text_of},
    rules::{self, Rules},
    tree::{self, Content, File, Node, Snapshot, Stamp, Tree},
};

const MAX_ENTRIES: u64 = 300_000;
const MAX_BYTES: u64 = 2 << 30;
const MAX_DEPTH: usize = 100;
/// A larger file is hashed, so a change to it shows, but its old bytes are not kept.
pub const MAX_KEPT_BYTES: u64 = 64 << 20;
const BATCH_BYTES: usize = 1 << 20;

/// Whose ignore rules a scan goes by.
#[derive(Clone, Copy)]
pub enum Ignoring<'a> {
    /// Those that are in the folder now.
    AsNow(&'a Git),
    /// Those of the earlier snapshot, so that a change of rules adds and removes nothing.
    AsEarlier,
    /// Those that are in the copy now. It began without ignored files, so all that they uncover is new.
    InCopy,
}

struct Scan<'a> {
    ignoring: Ignoring<'a>,
    now_ms: i64,
    entries: AtomicU64,
    bytes: AtomicU64,
}

/// A folder on the way down.
struct Level<'a> {
    dir: Dir,
    /// Its path in the source folder, for which the rules were written.
    path: PathBuf,
    earlier: Option<&'a Tree>,
    rules: Rules,
    /// Whether it is ignored, and entered only for what git tracks in it.
    ignored: bool,
    depth: usize,
}

/// Snapshots `dir`, which is `source` or a copy of it. Files that are read go to the end of `pack`.
pub fn scan(
    dir: &Dir,
    source: &Path,
    earlier: &Snapshot,
    ignoring: Ignoring<'_>,
    pack: Option<&std::fs::File>,
) -> Result<Snapshot> {
    let (outer_rules, rules) = match ignoring {
        Ignoring::AsEarlier | Ignoring::InCopy => {
            (earlier.outer_rules.clone(), Rules::outer(&earlier.outer_rules))
        }
        Ignoring::AsNow(git) => {
            let files = rules::outer_files(source);
            let rules = Rules::outer(&files).with_index(Repo::around(source), git);
            (files, rules)
        }
    };
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64);
    let scan = Scan { ignoring, now_ms, entries: 0.into(), bytes: 0.into() };
    let top = Level {
        dir: dir.try_clone()?,
        path: source.to_owned(),
        earlier: Some(&earlier.root),
        rules,
        ignored: false,
        depth: 0,
    };
    // All is counted before anything is read, so that a folder past the limits is refused quickly.
    let mut root = scan.folder(top)?;
    read_unread(dir, &mut root, pack)?;
    Ok(Snapshot { outer_rules, root })
}

/// Reads the files that have no hash yet, and drops those that have vanished since they were listed.
fn read_unread(dir: &Dir, root: &mut Tree, pack: Option<&std::fs::File>) -> Result<()> {
    let mut unread = Vec::new();
    collect_unread(root, Path::new(""), &mut unread);
    let pack =
        pack.map(|file| file.metadata().map(|found| (file, AtomicU64::new(found.len())))).transpose()?;
    let gone = unread.par_chunks_mut(128).map(|files| read_files(dir, files, pack.as_ref()));
    gone.collect::<Result<Vec<_>>>()?.iter().flatten().for_each(|path| root.remove(path));
    Ok(())
}

impl Scan<'_> {
    fn folder(&self, mut level: Level<'_>) -> Result<Tree> {
        let mut entries = Vec::new();
        for entry in level.dir.entries()? {
            entries.push(entry.map(|entry| (entry.file_name(), entry))?);
            if entries.len() as u64 > 10 * MAX_ENTRIES {
                return Err(Error::TooLarge("300,000 files and folders"));
            }
        }
        entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        let has = |name: &str| entries.binary_search_by(|entry| (*entry.0).cmp(name.as_ref())).is_ok();

        let own_rules = || {
            let file = has(".gitignore").then(|| open(&level.dir, ".gitignore".as_ref()).ok()).flatten();
            file.and_then(text_of)
        };
        let (mut tree, mut late_rules) = (Tree::default(), None);
        match (self.ignoring, level.earlier) {
            (Ignoring::AsEarlier, Some(earlier)) => {
                (tree.rules, tree.is_repo) = (earlier.rules.clone(), earlier.is_repo);
                // A folder that was empty takes its new rules too, but they may only ignore more, since it
                // may have had ignored files.
                late_rules = earlier.nodes.is_empty().then(own_rules).flatten();
            }
            // A new folder has no earlier rules. It may have been moved here, with its ignored files.
            (Ignoring::AsEarlier, None) => tree.rules = own_rules().unwrap_or_default(),
            (Ignoring::InCopy, earlier) => {
                tree.is_repo = earlier.is_some_and(|earlier| earlier.is_repo);
                if let Some(repo) = tree.is_repo.then(|| Repo::at(&level.path)).flatten() {
                    tree.rules = rules::excludes(&repo) + "\n";
                }
                tree.rules += &own_rules().unwrap_or_default();
            }
            (Ignoring::AsNow(git), _) => {
                if let Some(repo) = has(".git").then(|| Repo::at(&level.path)).flatten() {
                    (tree.rules, tree.is_repo) = (rules::excludes(&repo) + "\n", true);
                    level.rules = level.rules.with_index(Some(repo), git);
                }
                tree.rules += &has(".gitignore")
                    .then(|| read_text(&level.path.join(".gitignore")))
                    .flatten()
                    .unwrap_or_default();
            }
        }
        if tree.is_repo {
            (level.rules, level.ignored) = (level.rules.without_files(), false);
        }
        if !tree.rules.is_empty() {
            level.rules = level.rules.with_file(level.path.as_os_str().len(), &tree.rules);
        }
        if let Some(text) = late_rules {
            level.rules = level.rules.with_late_file(level.path.as_os_str().len(), &text);
        }

        let nodes = entries
            .par_iter()
            .filter(|(name, _)| name != ".git")
            .map(|(name, entry)| self.node(&level, name, entry));
        tree.nodes = nodes.filter_map(Result::transpose).collect::<Result<_>>()?;
        if self.entries.fetch_add(tree.nodes.len() as u64, Relaxed) + tree.nodes.len() as u64 > MAX_ENTRIES {
            return Err(Error::TooLarge("300,000 files and folders that are not ignored"));
        }
        let sizes = tree.nodes.iter().filter_map(Node::file).map(|file| file.size);
        let bytes = sizes.fold(0_u64, u64::saturating_add).min(MAX_BYTES + 1);
        if self.bytes.fetch_add(bytes, Relaxed) + bytes > MAX_BYTES {
            return Err(Error::TooLarge("2 GiB in files that are not ignored"));
        }
        Ok(tree)
    }

    fn node(&self, level: &Level<'_>, name: &OsStr, entry: &DirEntry) -> Result<Option<Node>> {
        let (path, earlier) = (level.path.join(name), level.earlier.and_then(|tree| tree.get(name)));
        let found = match entry.metadata() {
            Ok(found) => found,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let ignored = level.ignored || level.rules.ignore(path.as_os_str().as_bytes(), found.is_dir());
        let kept_anyway = || match self.ignoring {
            Ignoring::AsNow(_) => level.rules.is_tracked(path.as_os_str().as_bytes()),
            Ignoring::AsEarlier | Ignoring::InCopy => earlier.is_some(),
        };
        if ignored && !kept_anyway() {
            return Ok(None);
        }
        let content = if found.is_file() {
            Ok(Content::File(self.file(&found, earlier)))
        } else if found.is_symlink() {
            level.dir.read_link_contents(name).map(|target| Content::Link(target.into())).map_err(Into::into)
        } else if !found.is_dir() {
            return Ok(None);
        } else if level.depth == MAX_DEPTH {
            Err(Error::TooLarge("100 levels of folders"))
        } else {
            let (earlier, rules, depth) =
                (earlier.and_then(Node::tree), level.rules.clone(), level.depth + 1);
            let below = entry.open_dir().map(|dir| Level { dir, path, earlier, rules, ignored, depth });
            below
                .map_err(Into::into)
                .and_then(|below| self.folder(below))
                .map(|tree| Content::Folder(tree.into()))
        };
        let content = match content {
            Err(Error::Io(error)) if is_gone(&error) => return Ok(None),
            Err(Error::Io(error)) if error.kind() == io::ErrorKind::PermissionDenied => Content::Unreadable,
            other => other?,
        };
        Ok(Some(Node { name: name.to_owned(), mode: found.mode() & 0o777, content }))
    }

    fn file(&self, found: &Metadata, earlier: Option<&Node>) -> File {
        // A second change within one tick of the file system's clock would leave the same stamp.
        let tick_ms = if found.ctime_nsec() == 0 { 2000 } else { 20 };
        let is_settled =
            found.ctime().saturating_mul(1000) + found.ctime_nsec() / 1_000_000 + tick_ms < self.now_ms;
        let stamp = is_settled.then(|| Stamp {
            inode: found.ino(),
            ctime: found.ctime(),
            ctime_nsec: found.ctime_nsec(),
        });
        match earlier.map(|node| &node.content) {
            Some(Content::File(old)) if stamp.is_some() && old.stamp == stamp && old.size == found.len() => {
                old.clone()
            }
            _ => File { size: found.len(), stamp, hash: None, offset: None },
        }
    }
}

fn collect_unread<'a>(tree: &'a mut Tree, path: &Path, unread: &mut Vec<(PathBuf, &'a mut File)>) {
    for Node { name, content, .. } in &mut tree.nodes {
        match content {
            Content::File(file) if file.hash.is_none() => unread.push((path.join(name), file)),
            Content::Folder(tree) => collect_unread(tree, &path.join(name), unread),
            _ => {}
        }
    }
}

/// This process is not confined, so it goes into a task's folder only through a handle that cannot lead out.
pub fn open_folder(folder: &Path) -> Result<Dir> {
    if folder.canonicalize()? != folder {
        return Err(io::Error::other("it now leads elsewhere").into());
    }
    Ok(Dir::open_ambient_dir(folder, cap_std::ambient_authority())?)
}

/// Opens a file for reading. If something else has taken its place, this neither follows nor blocks.
pub fn open(dir: &Dir, path: &Path) -> io::Result<cap_std::fs::File> {
    dir.open_with(
        path,
        OpenOptions::new()
            .read(true)
            .custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed()),
    )
}

/// Whether `error` means that what was listed has been removed, or replaced by another kind of thing.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP))
}

/// Returns the paths of those that are gone.
fn read_files(
    dir: &Dir,
    mut files: &mut [(PathBuf, &mut File)],
    pack: Option<&(&std::fs::File, AtomicU64)>,
) -> Result<Vec<PathBuf>> {
    let (mut batch, mut gone) = (Vec::new(), Vec::new());
    while !files.is_empty() {
        let mut count = 0;
        for (path, file) in files.iter_mut() {
            count += 1;
            match read_file(dir, path, file, &mut batch) {
                Err(error) if is_gone(&error) => gone.push(path.clone()),
                Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error.into()),
                _ if batch.len() >= BATCH_BYTES => break,
                _ => {}
            }
        }
        let start = pack.map(|(pack, end)| {
            let start = end.fetch_add(batch.len() as u64, Relaxed);
            pack.write_all_at(&batch, start).map(|()| start)
        });
        let (start, (read, rest)) = (start.transpose()?, files.split_at_mut(count));
        read.iter_mut()
            .for_each(|(_, file)| file.offset = file.offset.zip(start).map(|(within, start)| start + within));
        batch.clear();
        files = rest;
    }
    Ok(gone)
}

/// A file that grows meanwhile is taken at the size that it had.
fn read_file(dir: &Dir, path: &Path, file: &mut File, batch: &mut Vec<u8>) -> io::Result<()> {
    let mut bytes = open(dir, path)?.take(file.size);
    if file.size > MAX_KEPT_BYTES {
        file.hash = Some(tree::copy_hashing(bytes, io::sink())?);
        return Ok(());
    }
    let start = batch.len();
    batch.reserve(file.size as usize);
    file.size = bytes.read_to_end(batch)? as u64;
    (file.hash, file.offset) = (Some(blake3::hash(&batch[start..])), Some(start as u64));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_vanish_before_they_are_read_are_dropped() {
        let temp = tempfile::tempdir().unwrap();
        let dir = Dir::open_ambient_dir(&temp, cap_std::ambient_authority()).unwrap();
        dir.create_dir_all("d/folder")
            .and(dir.write("d/kept", ""))
            .and(dir.symlink("kept", "d/link"))
            .unwrap();
        let node = |name: &str, content| Node { name: name.into(), mode: 0, content };
        let file = |name| node(name, Content::File(File { size: 1, stamp: None, hash: None, offset: None }));
        let listed =
            Tree { nodes: ["folder", "kept", "link", "removed"].map(file).into(), ..Tree::default() };
        let mut root = Tree { nodes: vec![node("d", Content::Folder(listed.into()))], ..Tree::default() };
        read_unread(&dir, &mut root, None).unwrap();
        assert!(matches!(&root.nodes[0].tree().unwrap().nodes[..], [only] if only.name == "kept"));
    }
}
