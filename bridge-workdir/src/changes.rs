//! What a task changed: a list, and both versions of each file in the plain folders `a` and `b`.
//!
//! Diff, undo and apply need nothing else, so they outlast the snapshots, and a person can fetch any version
//! with `cp`.

use std::{
    ffi::OsString,
    fs,
    io::{self, Read},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    baseline::Pack,
    scan,
    tree::{self, Content, Difference, Node, Snapshot, Version},
};

const LIST: &str = "changes";
/// Git reads both versions whole, so it is not shown larger files.
const MAX_DIFFED_BYTES: u64 = 8 << 20;
/// The folders with the versions before and after the task.
pub const SIDES: [&str; 2] = ["a", "b"];
/// Holds another `a` and `b`, for files that are too large or too secret for a diff.
const UNSHOWN: &str = "unshown";
const GATHERED: &str = "discarded";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub path: OsString,
    /// Before and after.
    pub versions: [Version; 2],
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

impl Change {
    pub fn status(&self) -> Option<FileStatus> {
        match self.versions.each_ref().map(tree::is_leaf) {
            [false, false] => None,
            [false, true] => Some(FileStatus::Added),
            [true, true] => Some(FileStatus::Modified),
            [true, false] => Some(FileStatus::Deleted),
        }
    }
}

impl Changes {
    pub fn load(folder: &Path) -> Result<Self> {
        Ok(Self { list: tree::load(&folder.join(LIST))?, folder: folder.to_owned() })
    }

    pub fn forget(folder: &Path) {
        let _ = fs::remove_file(folder.join(LIST));
        SIDES.into_iter().chain([UNSHOWN]).for_each(|name| _ = fs::remove_dir_all(folder.join(name)));
    }

    /// Stores in `folder` how `dir`, whose snapshot is `after`, differs from `before`.
    pub fn record(
        folder: &Path,
        (before, pack): (&Snapshot, &Pack),
        (after, dir): (&Snapshot, &Dir),
        is_copy: bool,
        is_secret: impl Fn(&Path) -> bool,
    ) -> Result<Self> {
        Self::forget(folder);
        let (mut changes, mut differences) =
            (Self { folder: folder.to_owned(), list: Vec::new() }, Vec::new());
        tree::differences(Some(&before.root), Some(&after.root), Path::new(""), &mut differences);
        for Difference { path, before, after } in differences {
            let file = |node: Option<&Node>| {
                node.and_then(
                    |node| if let Content::File(file) = &node.content { Some(file.clone()) } else { None },
                )
            };
            let (old, new) = (file(before), file(after));
            let mut versions = [before, after].map(|node| node.map_or(Version::Absent, Node::version));
            let is_small = old.iter().chain(&new).all(|file| file.size <= MAX_DIFFED_BYTES);
            let (may_show, mut new_bytes) = (is_small && !is_secret(&path), None);
            if let Some(file) = new.filter(|file| file.hash.is_some()) {
                // A background command may have been at it since the scan.
                match scan::open(dir, &path) {
                    Ok(open) if open.metadata()?.is_file() => new_bytes = Some(open.take(file.size)),
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        versions[1] = Version::Unreadable
                    }
                    Err(error) if !scan::is_gone(&error) => return Err(error.into()),
                    _ => versions[1] = Version::Absent,
                }
            }
            // What could not be read was never copied, so the task did not delete it.
            if versions[0] == versions[1] || (is_copy && versions == [Version::Unreadable, Version::Absent]) {
                continue;
            }
            let shown = may_show && !versions.contains(&Version::Unreadable);
            let mut change = Change { path: path.into(), versions, shown };
            let old_bytes = old.map(|file| pack.read(&file)).transpose()?.flatten();
            changes.keep(&mut change, 0, old_bytes.as_deref())?;
            changes.keep(&mut change, 1, new_bytes)?;
            changes.list.push(change);
        }
        tree::save(&folder.join(LIST), &changes.list)?;
        Ok(changes)
    }

    /// Where one side of a change is kept.
    pub fn copy_of(&self, change: &Change, side: usize) -> PathBuf {
        self.folder.join(if change.shown { "" } else { UNSHOWN }).join(SIDES[side]).join(&change.path)
    }

    /// Gives one side of a change, if that is a file or a link, a second name at its path under `folder`.
    pub fn link_into(&self, folder: &Path, change: &Change, side: usize) -> io::Result<()> {
        if !matches!(change.versions[side], Version::File { .. } | Version::Link(_)) {
            return Ok(());
        }
        let link = folder.join(&change.path);
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        fs::hard_link(self.copy_of(change, side), link)
    }

    /// One folder with the task's version of each changed file, shown or not, if there is any.
    pub fn gather(&self) -> io::Result<Option<PathBuf>> {
        let folder = self.folder.join(GATHERED);
        let _ = fs::remove_dir_all(&folder);
        self.list.iter().try_for_each(|change| self.link_into(&folder, change, 1))?;
        Ok(folder.exists().then_some(folder))
    }

    fn keep(&self, change: &mut Change, side: usize, bytes: Option<impl Read>) -> io::Result<()> {
        let copy = self.copy_of(change, side);
        let make_room = || fs::create_dir_all(copy.parent().unwrap_or(&copy));
        match (&mut change.versions[side], bytes) {
            (Version::Link(target), _) => make_room().and_then(|()| symlink(target, &copy)),
            (Version::File { mode, hash }, Some(bytes)) => {
                let file = make_room().and_then(|()| fs::File::create_new(&copy))?;
                // A background command may have written since the scan. What is kept is what counts.
                *hash = tree::copy_hashing(bytes, &file)?;
                file.set_permissions(fs::Permissions::from_mode(*mode | 0o400))
            }
            _ => Ok(()),
        }
    }
}
