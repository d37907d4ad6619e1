//! What a task changed: a list, and both versions of each file in the plain folders `a` and `b`.
//!
//! Diff, undo and apply need nothing else, so they outlast the snapshots, and a person can fetch any version
//! with `cp`.

use std::{
    collections::BTreeMap,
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
const DISCARDED: &str = "discarded-";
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
    /// The task's folder, from where the paths of the list start. A worktree's start at the top of its repository.
    pub subfolder: PathBuf,
    /// Each folder ahead of what is in it.
    pub list: Vec<Change>,
}

impl From<format_1::Change> for Change {
    fn from(format_1::Change { path, before, after, shown }: format_1::Change) -> Self {
        Self { path, before, after, shown, role: Role::Task, keeps_links: false }
    }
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
    pub fn new(folder: &Path, subfolder: &Path) -> Self {
        Self::forget(folder);
        Self { folder: folder.to_owned(), subfolder: subfolder.to_owned(), list: Vec::new() }
    }

    pub fn load(folder: &Path) -> Result<Self> {
        let upgrade =
            |old: Vec<format_1::Change>| (OsString::new(), old.into_iter().map(Into::into).collect());
        let (subfolder, list) = stored::load_or_upgrade(&folder.join(LIST), upgrade)?;
        Ok(Self { folder: folder.to_owned(), subfolder: subfolder.into(), list })
    }

    pub fn save(&self) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        stored::save(&self.folder.join(LIST), &(self.subfolder.as_os_str(), &self.list))
    }

    /// Stores in `folder` one list for several that were made one after the other.
    pub fn combine(folder: &Path, runs: &[&Self]) -> Result<Self> {
        let mut ends = BTreeMap::<&Path, [(&Self, &Change); 2]>::new();
        for (run, change) in runs.iter().flat_map(|run| run.list.iter().map(move |change| (*run, change))) {
            let [first, last] = ends.entry(change.path.as_ref()).or_insert([(run, change); 2]);
            if first.1.role == Role::Other {
                *first = (run, change);
            }
            if change.role != Role::Other || last.1.role == Role::Other {
                *last = (run, change);
            }
        }
        let mut combined = Self::new(folder, runs.first().map_or(Path::new(""), |run| &run.subfolder));
        for [first, last] in ends.into_values().filter(|[first, last]| first.1.before != last.1.after) {
            let role = if first.1.role == Role::Ignored { last.1.role } else { first.1.role };
            let (after, shown) = (last.1.after.clone(), first.1.shown && last.1.shown);
            let change = Change { after, shown, role, ..first.1.clone() };
            for (side, (run, part)) in Side::BOTH.into_iter().zip([first, last]) {
                link_if_there(&run.copy_of(part, side), &combined.copy_of(&change, side))?;
            }
            combined.list.push(change);
        }
        combined.save().map(|()| combined)
    }

    /// A path of the list, as seen from the task's folder.
    pub fn relative(&self, path: &Path) -> PathBuf {
        let shared = self.subfolder.iter().zip(path).take_while(|(one, other)| one == other).count();
        self.subfolder.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
    }

    /// The task's folder within `top`, a folder with versions of its files, unless all of those lie elsewhere.
    pub fn within(&self, top: PathBuf) -> PathBuf {
        Some(top.iter().chain(&self.subfolder).collect()).filter(|it: &PathBuf| it.exists()).unwrap_or(top)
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
        match change.shown {
            true => self.folder.join(side.folder()).join(self.relative(change.path.as_ref())),
            false => self.folder.join(UNSHOWN).join(side.folder()).join(&change.path),
        }
    }

    /// Hard-links one side of a change, if that is a file or a link and was kept, to its path under `folder`.
    pub fn link_into(&self, folder: &Path, change: &Change, side: Side) -> io::Result<()> {
        link_if_there(&self.copy_of(change, side), &folder.join(&change.path))
    }

    /// One folder with the task's version of each changed file, shown or not, if there is any.
    pub fn collect_for_discard(&self) -> io::Result<Option<PathBuf>> {
        let folder =
            tempfile::Builder::new().prefix(DISCARDED).tempdir_in(&self.folder)?.keep().join("files");
        self.list.iter().try_for_each(|change| self.link_into(&folder, change, Side::After))?;
        Ok(folder.exists().then(|| self.within(folder)))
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

/// Passes over a folder, which has only the copies of what is in it.
pub fn link_if_there(copy: &Path, link: &Path) -> io::Result<()> {
    // A link may stand where an earlier version had a folder.
    let is_real = |folder: &Path| folder.canonicalize().is_ok_and(|real| real == folder);
    if copy.parent().is_some_and(is_real) && copy.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
        fs::create_dir_all(link.parent().unwrap_or(link))?;
        fs::hard_link(copy, link)?;
    }
    Ok(())
}
