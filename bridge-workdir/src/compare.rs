//! Makes the list of a task's changes from the trees of its start and its end.

use std::{
    cell::OnceCell,
    collections::HashMap,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use bridge_core::files::{Writers, is_cache_folder, is_dependency_folder};
use cap_std::fs::{Dir, MetadataExt};

use crate::{
    Result,
    baseline::Snapshot,
    changes::{Change, Changes, Role, Side},
    contents::MAX_KEPT_BYTES,
    handle,
    scan::nanoseconds,
    stored,
    tree::{File, Node, Tree, Version, is_leaf},
};

/// In a task's record: the fingerprint of the differences that its changes were made from.
pub const OUTCOME: &str = "outcome";
/// Git reads both versions whole, so it is not shown larger files.
const MAX_DIFFED_BYTES: u64 = 8 << 20;
/// How much later than a moment the file system may date a file that was made just before it, in nanoseconds.
const CLOCK_TICK: i64 = 20_000_000;

pub struct Comparison<'a> {
    pub start: &'a Snapshot,
    pub end: &'a Tree,
    /// The folder as it is now.
    pub dir: &'a Dir,
    pub is_worktree: bool,
    /// The task's folder, from the top of the two trees.
    pub subfolder: &'a Path,
    pub writers: &'a Writers,
    pub is_secret: &'a dyn Fn(&Path) -> bool,
}

/// A path that differs between two trees.
pub struct Difference<'a> {
    pub path: PathBuf,
    pub before: Option<&'a Node>,
    pub after: Option<&'a Node>,
    /// Whether something can have been there although the first tree has nothing.
    was_unlisted: bool,
    /// The dependency folder of the first tree that it is, or lies in.
    dependencies: Option<PathBuf>,
}

struct Recorder<'a> {
    comparison: &'a Comparison<'a>,
    changes: Changes,
    /// The files of the start by their inodes. It is made once an old file turns up in a new place.
    inodes: OnceCell<HashMap<u64, (PathBuf, &'a Node)>>,
    /// The versions of ignored files that were never read, but are known from where the task has moved them.
    found_again: HashMap<PathBuf, Version>,
}

/// The differences between two trees, each folder ahead of what is in it.
pub fn differences<'a>(before: &'a Tree, after: &'a Tree) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    let top = Difference {
        path: PathBuf::new(),
        before: None,
        after: None,
        was_unlisted: false,
        dependencies: None,
    };
    add_differences(Some(before), Some(after), &top, &mut found);
    found
}

fn add_differences<'a>(
    before: Option<&'a Tree>,
    after: Option<&'a Tree>,
    folder: &Difference<'a>,
    found: &mut Vec<Difference<'a>>,
) {
    let was_unlisted = before.map_or(folder.was_unlisted, |tree| tree.unlisted.is_some());
    let nodes = |tree: Option<&'a Tree>| tree.map_or(&[][..], |tree| &tree.nodes).iter().peekable();
    let (mut old, mut new) = (nodes(before), nodes(after));
    while let Some(name) = old.peek().into_iter().chain(new.peek()).map(|node| &node.name).min() {
        let (before, after) =
            (old.next_if(|node| node.name == *name), new.next_if(|node| node.name == *name));
        let here = || {
            let path = folder.path.join(name);
            let is_dependencies = before.and_then(Node::tree).is_some() && is_dependency_folder(name);
            let dependencies = folder.dependencies.clone().or_else(|| is_dependencies.then(|| path.clone()));
            Difference { path, before, after, was_unlisted: was_unlisted && before.is_none(), dependencies }
        };
        if before.zip(after).is_none_or(|(before, after)| before.differs_from(after)) {
            found.push(here());
        }
        let trees = [before, after].map(|node| node.and_then(Node::tree));
        // What is in a folder that cannot be read is unknown, not absent.
        let is_unreadable =
            || before.into_iter().chain(after).any(|node| node.version() == Version::Unreadable);
        if trees.iter().any(Option::is_some) && !is_unreadable() {
            add_differences(trees[0], trees[1], &here(), found);
        }
    }
}

impl Difference<'_> {
    pub fn is_ignored(&self) -> bool {
        self.before.into_iter().chain(self.after).all(|node| node.ignored)
    }
}

impl Comparison<'_> {
    /// Stores the changes in `folder`.
    pub fn record(&self, folder: &Path) -> Result<Changes> {
        let differences = differences(&self.start.root, self.end);
        // A worktree is compared again for each diff and apply, and has seldom changed.
        let outcome = fingerprint(&differences, self.writers)?;
        if stored::load(&folder.join(OUTCOME)).is_ok_and(|last: blake3::Hash| last == outcome)
            && let Ok(unchanged) = Changes::load(folder)
        {
            return Ok(unchanged);
        }
        let _ = fs::remove_file(folder.join(OUTCOME));
        let mut recorder = Recorder {
            comparison: self,
            changes: Changes::new(folder, self.subfolder),
            inodes: OnceCell::new(),
            found_again: HashMap::new(),
        };
        differences.into_iter().try_for_each(|difference| recorder.add(difference))?;
        let Recorder { mut changes, mut found_again, .. } = recorder;
        for change in changes.list.iter_mut().filter(|change| change.before == Version::NotKept) {
            change.before = found_again.remove(Path::new(&change.path)).unwrap_or(Version::NotKept);
        }
        changes.save()?;
        stored::save(&folder.join(OUTCOME), &outcome).map(|()| changes)
    }
}

fn fingerprint(differences: &[Difference<'_>], writers: &Writers) -> io::Result<blake3::Hash> {
    let describe = |node: Option<&Node>| node.map(|node| (node.version(), node.ignored));
    let all: Vec<_> =
        differences.iter().map(|it| (it.path.as_os_str(), describe(it.before), describe(it.after))).collect();
    Ok(blake3::hash(&postcard::to_stdvec(&(all, writers)).map_err(io::Error::other)?))
}

impl<'a> Recorder<'a> {
    fn add(&mut self, difference: Difference<'a>) -> Result<()> {
        let Comparison { is_worktree, writers, .. } = *self.comparison;
        let [before, after] =
            [difference.before, difference.after].map(|node| node.map_or(Version::Absent, Node::version));
        let path = difference.path.as_os_str().to_owned();
        let mut change = Change { path, before, after, shown: false, role: Role::Task, keeps_links: false };
        if writers.is_others(&difference.path) {
            if !difference.is_ignored() {
                self.changes.list.push(Change { role: Role::Other, ..change });
            }
            return Ok(());
        }
        if !is_worktree && difference.before.and_then(Node::tree).is_some_and(|tree| tree.unlisted.is_some())
        {
            self.add_unkept_folder(difference.dependencies.as_ref().unwrap_or(&difference.path));
            if difference.is_ignored() {
                return Ok(());
            }
        }
        if !difference.is_ignored() {
            // Version 0.1.0 lists what could not be read, and so was never copied to the worktree.
            if is_worktree && change.before == Version::Unreadable && change.after == Version::Absent {
                return Ok(());
            }
            if difference.was_unlisted && !is_worktree {
                if !is_leaf(&change.after) {
                    return Ok(());
                }
                change.before = Version::NotKept;
            }
        } else if is_worktree {
            let is_kept = |version: &Version| matches!(version, Version::File { .. } | Version::Link(_));
            let is_in_dependencies = difference.path.iter().any(is_dependency_folder);
            if is_in_dependencies || !(is_kept(&change.before) || is_leaf(&change.after)) {
                return Ok(());
            }
            change.role = Role::LeftBehind;
        } else if let Some(folder) = &difference.dependencies {
            self.add_unkept_folder(folder);
            return Ok(());
        } else if difference.before.is_some() {
            change.role = Role::Ignored;
        } else {
            return Ok(());
        }
        self.add_with_copies(change, &difference)
    }

    /// Notes once that something has changed in an ignored folder whose files were not kept.
    fn add_unkept_folder(&mut self, folder: &Path) {
        // One that ignores itself is not ignored, and an undo would bring it back empty.
        self.changes
            .list
            .pop_if(|last| last.path == folder && last.role == Role::Task && !last.is_of_a_leaf());
        let is_noted =
            self.changes.list.last().is_some_and(|last| last.path == folder && last.role == Role::Ignored);
        if !is_noted && !folder.file_name().is_some_and(is_cache_folder) {
            self.changes.list.push(Change {
                path: folder.into(),
                before: Version::NotKept,
                after: Version::Folder { mode: 0 },
                shown: false,
                role: Role::Ignored,
                keeps_links: false,
            });
        }
    }

    fn add_with_copies(&mut self, mut change: Change, difference: &Difference<'a>) -> Result<()> {
        let Comparison { start, dir, is_worktree, is_secret, .. } = *self.comparison;
        let path = &difference.path;
        let [old, new] = [difference.before, difference.after].map(|node| node.and_then(Node::file));
        if let (Version::File { hash, .. }, Version::NotKept, Some(grown)) =
            (&change.before, &change.after, difference.after)
            && new.is_some_and(|file| file.size <= MAX_KEPT_BYTES)
        {
            // To be restored, it must be known as it is now. It gets its real hash as it is copied.
            change.after = Version::File { mode: grown.mode, hash: blake3::hash(hash.as_bytes()) };
        }
        let mut new_bytes = None;
        if let Some(new) = new.filter(|_| matches!(change.after, Version::File { .. })) {
            // A background command may have changed the file since the scan.
            match handle::open(dir, path).and_then(|file| Ok((file.metadata()?, file))) {
                Ok((found, file)) if found.is_file() => {
                    let is_old_file = old.is_some_and(|old| old.stamp.inode == found.ino());
                    change.keeps_links = old.is_some() && (is_worktree || (is_old_file && found.nlink() > 1));
                    if !is_worktree && !is_old_file && change.role == Role::Task && found.nlink() == 1 {
                        self.trace_origin(&mut change, new, &found);
                    }
                    new_bytes = Some(file.take(new.size));
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    change.after = Version::Unreadable
                }
                Err(error) if !handle::is_gone(&error) => return Err(error.into()),
                _ => change.after = Version::Absent,
            }
        }
        if change.before == change.after && change.before != Version::NotKept {
            return Ok(());
        }
        change.shown = change.status().is_some()
            && old.iter().chain(&new).all(|file| file.size <= MAX_DIFFED_BYTES)
            && !(old.is_some() && change.before == Version::NotKept)
            && ![&change.before, &change.after].contains(&&Version::Unreadable)
            && path.starts_with(&self.changes.subfolder)
            && !is_secret(path);
        let old_bytes = old.map(|file| start.pack.read(file)).transpose()?.flatten();
        self.changes.store_copy(&mut change, Side::Before, old_bytes.as_deref())?;
        self.changes.store_copy(&mut change, Side::After, new_bytes)?;
        self.changes.list.push(change);
        Ok(())
    }

    /// A file that the task has only moved here is not new, and an undo may remove it only if it can put it back.
    fn trace_origin(&mut self, change: &mut Change, file: &File, found: &cap_std::fs::Metadata) {
        let start = self.comparison.start;
        let born = found.created().map_or(file.stamp.modified, |time| nanoseconds(time.into_std()));
        if born > start.taken_at + CLOCK_TICK {
            return;
        }
        let inodes = self.inodes.get_or_init(|| {
            start
                .root
                .walk()
                .filter_map(|(path, node)| Some((node.file()?.stamp.inode, (path, node))))
                .collect()
        });
        let can_go_back = match inodes.get(&file.stamp.inode) {
            // A new file can get the inode of one that the task has removed.
            Some((_, node))
                if born >= start.taken_at && !node.file().is_some_and(|old| old.is_same_as(file)) =>
            {
                return;
            }
            Some((_, node)) if !node.ignored => return,
            Some((_, node)) if node.version() != Version::NotKept => true,
            Some((path, node))
                if node.file().is_some_and(|old| old.is_same_as(file))
                    && !path.iter().any(is_dependency_folder) =>
            {
                self.found_again.insert(path.clone(), change.after.clone());
                true
            }
            // Without a time of birth, an old file cannot be told from one that was unpacked with its old times.
            None if found.created().is_err() || born >= start.taken_at => return,
            _ => false,
        };
        if !is_leaf(&change.before) {
            change.role = Role::Moved;
            if !can_go_back {
                change.before = Version::NotKept;
            }
        }
    }
}
