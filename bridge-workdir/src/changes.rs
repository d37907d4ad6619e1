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

use bridge_core::files::FileStatus;
use serde::{Deserialize, Serialize};

use crate::{
    Result, format_1, stored,
    tree::{self, Version, is_leaf},
};

const LIST: &str = "changes";
/// Holds another `a` and `b`, for the files that are in no diff.
const UNSHOWN: &str = "unshown";
const DISCARDED: &str = "discarded";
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
    pub role: Role,
    /// Whether the file's hard links are to share the change. They are not if the task made it a link to another
    /// file, which its undo would overwrite.
    pub keeps_links: bool,
}

/// How a change is reported, and whether it is applied and undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// One of the task's files.
    Task,
    /// Likewise, but the file is older than the task, which moved it here from where it was ignored.
    Moved,
    /// The task changed or removed something ignored. Undo restores it if it can.
    Ignored,
    /// Something ignored in a worktree, which is never applied.
    LeftBehind,
    /// Someone else's. No version of it is kept.
    Other,
}

pub struct Changes {
    pub folder: PathBuf,
    /// Each folder ahead of what is in it.
    pub list: Vec<Change>,
}

impl Change {
    pub fn version(&self, side: Side) -> &Version {
        match side {
            Side::Before => &self.before,
            Side::After => &self.after,
        }
    }

    /// Whether something other than a folder was there, or is.
    pub fn is_of_a_leaf(&self) -> bool {
        is_leaf(&self.before) || is_leaf(&self.after)
    }

    /// `None` unless it is one of the task's files.
    pub fn status(&self) -> Option<FileStatus> {
        match (self.role, is_leaf(&self.before), is_leaf(&self.after)) {
            (Role::Moved, ..) | (Role::Task, true, true) => Some(FileStatus::Modified),
            (Role::Task, false, true) => Some(FileStatus::Added),
            (Role::Task, true, false) => Some(FileStatus::Deleted),
            _ => None,
        }
    }
}

impl Changes {
    /// An empty list, in place of any that `folder` has.
    pub fn new(folder: &Path) -> Self {
        Self::forget(folder);
        Self { folder: folder.to_owned(), list: Vec::new() }
    }

    pub fn load(folder: &Path) -> Result<Self> {
        let upgrade = |old: Vec<format_1::Change>| old.into_iter().map(Into::into).collect();
        Ok(Self { list: stored::load_or_upgrade(&folder.join(LIST), upgrade)?, folder: folder.to_owned() })
    }

    pub fn save(&self) -> Result<()> {
        stored::save(&self.folder.join(LIST), &self.list)
    }

    pub fn forget(folder: &Path) {
        let _ = fs::remove_file(folder.join(LIST));
        let copies = Side::BOTH.map(Side::folder).into_iter().chain([UNSHOWN, PATCHES]);
        copies.for_each(|name| _ = fs::remove_dir_all(folder.join(name)));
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

    /// Keeps one side of a change. `bytes` are those of a file.
    pub fn store_copy(&self, change: &mut Change, side: Side, bytes: Option<impl Read>) -> io::Result<()> {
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
