//! Walks a folder, and notes what is in it and what of that git ignores.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::SystemTime,
};

use bridge_core::files::is_dependency_folder;
use cap_std::fs::{Dir, DirEntry, Metadata, MetadataExt};
use rayon::prelude::*;

use crate::{
    Error, Result, contents,
    handle::{is_gone, open},
    repo::{self, Repo},
    rules::{Rules, Tracked},
    tree::{Content, File, Node, Stamp, Tree},
};

const MAX_ENTRIES: u64 = 300_000;
const MAX_BYTES: u64 = 2 << 30;
const MAX_DEPTH: usize = 100;
/// An ignored folder with more entries than these is not listed.
const MAX_IN_DEPENDENCY_FOLDER: u64 = 1_000;
const MAX_IN_IGNORED_FOLDER: u64 = 5_000;
const MAX_IN_ALL_IGNORED_FOLDERS: u64 = 100_000;

/// What a scan is for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// A task's start. The earlier tree only saves reading files again, and those that are read go to this pack.
    Start(&'a std::fs::File),
    /// A comparison with the earlier tree, of which all that was not ignored still counts.
    Compare {
        /// When that tree was made, in nanoseconds since the epoch.
        since: i64,
    },
}

/// The folder to scan.
#[derive(Clone, Copy)]
pub struct Folder<'a> {
    pub dir: &'a Dir,
    pub path: &'a Path,
    /// The folder that it is a copy of, or else itself. The rules from above that one apply.
    pub source: &'a Path,
}

struct Scan<'a> {
    purpose: Purpose<'a>,
    now: i64,
    entries: AtomicU64,
    bytes: AtomicU64,
    in_ignored_folders: AtomicU64,
}

/// A folder on the way down.
struct Level<'a> {
    dir: &'a Dir,
    path: PathBuf,
    depth: usize,
    earlier: Option<&'a Tree>,
    /// Whether the earlier tree left out the ignored entries here.
    was_unlisted: bool,
    rules: Rules,
    tracked: Tracked,
    listing: Listing<'a>,
}

#[derive(Clone, Copy)]
enum Listing<'a> {
    NotIgnored,
    /// In an ignored folder, as long as it has no more than `limit` entries.
    Ignored {
        count: &'a AtomicU64,
        limit: u64,
    },
    /// In an ignored folder that has more: only what git tracks, and what there is to compare.
    OnlyKnown,
}

pub fn scan(folder: Folder<'_>, earlier: &Tree, purpose: Purpose<'_>) -> Result<Tree> {
    let now = nanoseconds(SystemTime::now());
    let scan = Scan { purpose, now, entries: 0.into(), bytes: 0.into(), in_ignored_folders: 0.into() };
    let repo = Repo::at(folder.path);
    let top = Level {
        dir: folder.dir,
        path: folder.path.to_owned(),
        depth: 0,
        earlier: Some(earlier),
        was_unlisted: false,
        rules: Rules::around(folder.source).or_else(|| repo.as_ref().map(Rules::of_repo)).unwrap_or_default(),
        tracked: scan.tracked_in(folder.path)?,
        listing: Listing::NotIgnored,
    };
    // All is counted before anything is read, so that a folder past the limits is refused quickly.
    let mut root = Tree { is_repo: repo.is_some(), ..scan.folder(top)? };
    let pack = if let Purpose::Start(pack) = purpose { Some(pack) } else { None };
    contents::read_unread(folder.dir, &mut root, pack)?;
    Ok(root)
}

pub fn nanoseconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

impl Scan<'_> {
    fn is_comparison(&self) -> bool {
        matches!(self.purpose, Purpose::Compare { .. })
    }

    /// An index that the task has damaged must not stand in the way of its undo. What was tracked at its start is known.
    fn tracked_in(&self, folder: &Path) -> Result<Tracked> {
        Tracked::in_folder(folder)
            .or_else(|error| if self.is_comparison() { Ok(Tracked::default()) } else { Err(error) })
    }

    fn folder(&self, mut level: Level<'_>) -> Result<Tree> {
        let mut tree = Tree::default();
        if matches!(level.listing, Listing::OnlyKnown) {
            tree.unlisted = Some(Stamp::of(&level.dir.dir_metadata()?));
            if level.tracked.is_empty() && level.earlier.is_none_or(|earlier| earlier.nodes.is_empty()) {
                return Ok(tree);
            }
        }
        let mut entries = Vec::new();
        for entry in level.dir.entries()? {
            entries.push(entry.map(|entry| (entry.file_name(), entry))?);
            let is_too_many = match level.listing {
                Listing::Ignored { count, limit } => count.fetch_add(1, Relaxed) >= limit,
                _ => entries.len() as u64 > 10 * MAX_ENTRIES,
            };
            if is_too_many {
                return Err(Error::TooLarge("300,000 files and folders"));
            }
        }
        entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        let has = |name: &str| entries.binary_search_by(|entry| (*entry.0).cmp(name.as_ref())).is_ok();

        tree.is_repo = has(".git");
        if matches!(level.listing, Listing::NotIgnored) {
            if tree.is_repo && level.depth > 0 {
                let repo = Repo::at(&level.path);
                tree.is_repo = repo.is_some();
                if let Some(repo) = repo {
                    (level.rules, level.tracked) = (Rules::of_repo(&repo), self.tracked_in(&level.path)?);
                }
            }
            if has(".gitignore") {
                let text = open(level.dir, ".gitignore".as_ref()).ok().and_then(repo::bytes_of);
                level.rules = level.rules.with_file(&text.unwrap_or_default());
            }
        }

        let nodes = entries
            .par_iter()
            .filter(|(name, _)| name != ".git")
            .map(|(name, entry)| self.node(&level, name, entry));
        tree.nodes = nodes.filter_map(Result::transpose).collect::<Result<_>>()?;
        self.count(&tree).map(|()| tree)
    }

    fn count(&self, tree: &Tree) -> Result<()> {
        let counted = || tree.nodes.iter().filter(|node| !node.ignored);
        let entries = counted().count() as u64;
        if self.entries.fetch_add(entries, Relaxed) + entries > MAX_ENTRIES {
            return Err(Error::TooLarge("300,000 files and folders that are not ignored"));
        }
        let sizes = counted().filter_map(Node::file).map(|file| file.size);
        let bytes = sizes.fold(0_u64, u64::saturating_add).min(MAX_BYTES + 1);
        if self.bytes.fetch_add(bytes, Relaxed) + bytes > MAX_BYTES {
            return Err(Error::TooLarge("2 GiB in files that are not ignored"));
        }
        Ok(())
    }

    fn node(&self, level: &Level<'_>, name: &OsStr, entry: &DirEntry) -> Result<Option<Node>> {
        let found = match entry.metadata() {
            Ok(found) => found,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let earlier = level.earlier.and_then(|tree| tree.get(name));
        let to_compare = earlier.filter(|_| self.is_comparison());
        let is_tracked = level.tracked.has(name.as_bytes());
        // The index is asked first, since matching takes as long as there are patterns.
        let is_matched = || {
            !is_tracked
                && (!matches!(level.listing, Listing::NotIgnored)
                    || level.rules.ignore(name.as_bytes(), found.is_dir()))
        };
        let tracked_inside =
            if found.is_dir() { level.tracked.inside(name.as_bytes()) } else { Tracked::default() };
        let mut ignored =
            tracked_inside.is_empty() && to_compare.is_none_or(|node| node.ignored) && is_matched();
        if ignored && to_compare.is_none() && matches!(level.listing, Listing::OnlyKnown) {
            return Ok(None);
        }
        if earlier.is_none() && !found.is_dir() && self.was_there_unlisted(level, &found) {
            return Ok(None);
        }

        let content = if found.is_file() {
            let file = self.file(&found, earlier);
            // One that is merely no longer ignored need not be read, however large it is.
            ignored |= to_compare
                .is_some_and(|node| node.ignored && node.file().is_some_and(|old| old.stamp == file.stamp));
            Ok(Content::File(file))
        } else if found.is_symlink() {
            level.dir.read_link_contents(name).map(|target| Content::Link(target.into())).map_err(Into::into)
        } else if found.is_dir() {
            let below = Subfolder {
                name,
                entry,
                found: &found,
                earlier,
                tracked: tracked_inside,
                is_matched: is_matched(),
            };
            self.subfolder(level, below).map(|tree| Content::Folder(tree.into()))
        } else {
            return Ok(None);
        };
        let content = match content {
            Err(Error::Io(error)) if is_gone(&error) => return Ok(None),
            Err(Error::Io(error)) if error.kind() == io::ErrorKind::PermissionDenied => Content::Unreadable,
            other => other?,
        };
        Ok(Some(Node { name: name.to_owned(), mode: found.mode() & 0o777, ignored, content }))
    }

    /// Whether a file that the earlier tree lacks was there all the same, just as it is now.
    fn was_there_unlisted(&self, level: &Level<'_>, found: &Metadata) -> bool {
        level.was_unlisted
            && matches!(self.purpose, Purpose::Compare { since } if Stamp::of(found).changed < since)
    }

    fn subfolder(&self, level: &Level<'_>, below: Subfolder<'_>) -> Result<Tree> {
        if level.depth == MAX_DEPTH {
            return Err(Error::TooLarge("100 levels of folders"));
        }
        let (dir, earlier) = (below.entry.open_dir()?, below.earlier.and_then(Node::tree));
        let list = |listing: Listing<'_>| {
            self.folder(Level {
                dir: &dir,
                path: level.path.join(below.name),
                depth: level.depth + 1,
                earlier,
                was_unlisted: earlier.map_or(level.was_unlisted, |tree| tree.unlisted.is_some()),
                rules: level.rules.inside(below.name.as_bytes()),
                tracked: below.tracked.clone(),
                listing,
            })
        };
        let is_dependency = is_dependency_folder(below.name);
        let in_dependencies = || level.path.iter().rev().take(level.depth).any(is_dependency_folder);
        match level.listing {
            _ if !below.is_matched => return list(Listing::NotIgnored),
            Listing::OnlyKnown => return list(Listing::OnlyKnown),
            Listing::Ignored { .. } if !is_dependency => return list(level.listing),
            _ => {}
        }
        let was_too_large = earlier.and_then(|tree| tree.unlisted);
        if was_too_large.is_some_and(|stamp| self.is_comparison() || stamp == Stamp::of(below.found)) {
            return list(Listing::OnlyKnown);
        }
        let room = MAX_IN_ALL_IGNORED_FOLDERS.saturating_sub(self.in_ignored_folders.load(Relaxed));
        let limit = room.min(if is_dependency || in_dependencies() {
            MAX_IN_DEPENDENCY_FOLDER
        } else {
            MAX_IN_IGNORED_FOLDER
        });
        let count = AtomicU64::new(0);
        let listed = list(Listing::Ignored { count: &count, limit });
        self.in_ignored_folders.fetch_add(count.into_inner(), Relaxed);
        listed.or_else(|_| list(Listing::OnlyKnown))
    }

    fn file(&self, found: &Metadata, earlier: Option<&Node>) -> File {
        let stamp = Stamp::of(found);
        match earlier.and_then(Node::file) {
            Some(old) if old.is_settled && old.stamp == stamp && old.size == found.len() => old.clone(),
            _ => {
                // A second change within one tick of the file system's clock would leave the same stamp.
                let tick = if found.ctime_nsec() == 0 { 2_000_000_000 } else { 20_000_000 };
                let is_settled = stamp.changed.saturating_add(tick) < self.now;
                File { size: found.len(), stamp, is_settled, hash: None, offset: None }
            }
        }
    }
}

/// A folder that is about to be entered.
struct Subfolder<'a> {
    name: &'a OsStr,
    entry: &'a DirEntry,
    found: &'a Metadata,
    earlier: Option<&'a Node>,
    tracked: Tracked,
    /// Whether a rule matches it or a folder above it.
    is_matched: bool,
}
