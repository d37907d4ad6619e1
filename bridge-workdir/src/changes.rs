//! What a task changed: a list, and both versions of each file in the plain folders `a` and `b`.
//!
//! Diff, undo and apply need nothing else, so they outlast the snapshots, and a person can fetch any version
//! with `cp`.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs,
    io::{self, Read},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use cap_std::fs::{Dir, MetadataExt};
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    baseline::Pack,
    scan,
    tree::{self, Difference, Node, Snapshot, Version, is_leaf},
};

const LIST: &str = "changes";
/// Git reads both versions whole, so it is not shown larger files.
const MAX_DIFFED_BYTES: u64 = 8 << 20;
/// Holds another `a` and `b`, for files that are too large or too secret for a diff.
const UNSHOWN: &str = "unshown";
const DISCARDED: &str = "discarded";
const REWRITTEN: &str = "rewritten";
/// Holds the diffs that have been asked for.
pub const PATCHES: &str = "patches";

/// One of the two versions of a changed path.
#[derive(Clone, Copy)]
pub enum Side {
    Before,
    After,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Before, Self::After];

    /// The folder that keeps the versions of this side.
    pub fn folder(self) -> &'static str {
        match self {
            Self::Before => "a",
            Self::After => "b",
        }
    }
}

/// The order of its fields is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub path: OsString,
    pub before: Version,
    pub after: Version,
    /// Whether a diff shows it.
    pub shown: bool,
}

/// A file that a task changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileChange {
    /// Its path from the task's folder.
    pub path: PathBuf,
    /// What became of it.
    pub status: FileStatus,
    /// Lines added, if it is text that a diff shows.
    pub added: Option<u64>,
    /// Lines removed, likewise.
    pub removed: Option<u64>,
}

/// What became of a file. A rename is a deletion and an addition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileStatus {
    /// It is new.
    Added,
    /// Its content, mode or kind differs.
    Modified,
    /// It is gone.
    Deleted,
}

pub struct Changes {
    pub folder: PathBuf,
    /// Each folder ahead of what is in it.
    pub list: Vec<Change>,
}

/// The folder as the task found it, with the bytes of its files.
pub struct Before<'a> {
    pub snapshot: &'a Snapshot,
    pub pack: &'a Pack,
}

/// The folder as it is now.
pub struct After<'a> {
    pub snapshot: &'a Snapshot,
    pub dir: &'a Dir,
    pub is_worktree: bool,
}

impl Change {
    pub fn version(&self, side: Side) -> &Version {
        match side {
            Side::Before => &self.before,
            Side::After => &self.after,
        }
    }

    pub fn status(&self) -> Option<FileStatus> {
        match (is_leaf(&self.before), is_leaf(&self.after)) {
            (false, false) => None,
            (false, true) => Some(FileStatus::Added),
            (true, true) => Some(FileStatus::Modified),
            (true, false) => Some(FileStatus::Deleted),
        }
    }
}

impl Changes {
    pub fn load(folder: &Path) -> Result<Self> {
        Ok(Self { list: tree::load(&folder.join(LIST))?, folder: folder.to_owned() })
    }

    pub fn forget(folder: &Path) {
        [LIST, REWRITTEN].into_iter().for_each(|name| _ = fs::remove_file(folder.join(name)));
        Side::BOTH
            .map(Side::folder)
            .into_iter()
            .chain([UNSHOWN, PATCHES])
            .for_each(|name| _ = fs::remove_dir_all(folder.join(name)));
    }

    /// Stores in `folder` how the two differ.
    pub fn record(
        folder: &Path,
        start: Before<'_>,
        end: After<'_>,
        is_secret: impl Fn(&Path) -> bool,
    ) -> Result<Self> {
        Self::forget(folder);
        let mut changes = Self { folder: folder.to_owned(), list: Vec::new() };
        let (mut differences, mut rewritten) = (Vec::new(), Vec::new());
        tree::differences(
            Some(&start.snapshot.root),
            Some(&end.snapshot.root),
            Path::new(""),
            &mut differences,
        );
        for Difference { path, before, after } in differences {
            let (old, new) = (before.and_then(Node::file), after.and_then(Node::file));
            let before = before.map_or(Version::Absent, Node::version);
            let mut after = after.map_or(Version::Absent, Node::version);
            let is_small = old.iter().chain(&new).all(|file| file.size <= MAX_DIFFED_BYTES);
            let may_show = is_small && !is_secret(&path);
            let mut new_bytes = None;
            if let Some(file) = new.filter(|file| file.hash.is_some()) {
                // A background command may have changed the file since the scan.
                match scan::open(end.dir, &path) {
                    Ok(open) if open.metadata()?.is_file() => new_bytes = Some(open.take(file.size)),
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        after = Version::Unreadable
                    }
                    Err(error) if !scan::is_gone(&error) => return Err(error.into()),
                    _ => after = Version::Absent,
                }
            }
            // What could not be read was never copied to the worktree, so the task did not delete it.
            let was_never_copied =
                end.is_worktree && before == Version::Unreadable && after == Version::Absent;
            if before == after || was_never_copied {
                continue;
            }
            let shown = may_show && before != Version::Unreadable && after != Version::Unreadable;
            let is_same_file = |old: &tree::File| {
                let now = end.dir.symlink_metadata(&path).ok().filter(|found| found.nlink() > 1);
                old.stamp.zip(now).is_some_and(|(then, now)| then.inode == now.ino())
            };
            if new_bytes.is_some() && old.is_some_and(|old| end.is_worktree || is_same_file(old)) {
                rewritten.push(path.as_os_str().to_owned());
            }
            let mut change = Change { path: path.into(), before, after, shown };
            let old_bytes = old.map(|file| start.pack.read(file)).transpose()?.flatten();
            changes.store_copy(&mut change, Side::Before, old_bytes.as_deref())?;
            changes.store_copy(&mut change, Side::After, new_bytes)?;
            changes.list.push(change);
        }
        if !rewritten.is_empty() {
            tree::save(&folder.join(REWRITTEN), &rewritten)?;
        }
        tree::save(&folder.join(LIST), &changes.list)?;
        Ok(changes)
    }

    /// The files whose hard links are to share the change. One that the task made a link to another is not among
    /// them, or its undo would overwrite that other.
    pub fn rewritten(&self) -> HashSet<OsString> {
        tree::load(&self.folder.join(REWRITTEN)).unwrap_or_default()
    }

    /// Differs between any two outcomes of a task's files.
    pub fn fingerprint(&self) -> Result<blake3::Hash> {
        let files = self.list.iter().filter(|change| change.status().is_some());
        let files: Vec<_> = files.map(|change| (&change.path, &change.after)).collect();
        Ok(blake3::hash(&postcard::to_stdvec(&files).map_err(io::Error::other)?))
    }

    /// Where one side of a change is kept.
    pub fn copy_of(&self, change: &Change, side: Side) -> PathBuf {
        self.folder.join(if change.shown { "" } else { UNSHOWN }).join(side.folder()).join(&change.path)
    }

    /// Hard-links one side of a change, if that is a file or a link, to its path under `folder`.
    pub fn link_into(&self, folder: &Path, change: &Change, side: Side) -> io::Result<()> {
        if !matches!(change.version(side), Version::File { .. } | Version::Link(_)) {
            return Ok(());
        }
        let link = folder.join(&change.path);
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        fs::hard_link(self.copy_of(change, side), link)
    }

    /// One folder with the task's version of each changed file, shown or not, if there is any.
    pub fn collect_for_discard(&self) -> io::Result<Option<PathBuf>> {
        let folder = self.folder.join(DISCARDED);
        let _ = fs::remove_dir_all(&folder);
        self.list.iter().try_for_each(|change| self.link_into(&folder, change, Side::After))?;
        Ok(folder.exists().then_some(folder))
    }

    fn store_copy(&self, change: &mut Change, side: Side, bytes: Option<impl Read>) -> io::Result<()> {
        let copy = self.copy_of(change, side);
        let make_parent = || fs::create_dir_all(copy.parent().unwrap_or(&copy));
        let version = match side {
            Side::Before => &mut change.before,
            Side::After => &mut change.after,
        };
        match (version, bytes) {
            (Version::Link(target), _) => make_parent().and_then(|()| symlink(target, &copy)),
            (Version::File { mode, hash }, Some(bytes)) => {
                let file = make_parent().and_then(|()| fs::File::create_new(&copy))?;
                // A background command may have written since the scan. What is kept is what counts.
                *hash = tree::copy_hashing(bytes, &file)?;
                file.set_permissions(fs::Permissions::from_mode(*mode | 0o400))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_stored_as_in_format_1() {
        let change = Change {
            path: "x".into(),
            before: Version::Absent,
            after: Version::Folder { mode: 7 },
            shown: true,
        };
        assert_eq!(postcard::to_stdvec(&change).unwrap(), [0, 1, b'x', 0, 3, 7, 1]);
    }
}
