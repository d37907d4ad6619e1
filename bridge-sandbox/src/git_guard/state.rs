//! What a scan finds in git folders, and where the pointers among it lead.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    config::Keys,
    disk::{Disk, Node},
};

/// All that is guarded, by real path.
pub type State = BTreeMap<OsString, Entry>;

/// The real paths that a link or a file leads to, with `None` for one that cannot be told.
pub type Targets = Vec<Option<OsString>>;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub node: Node,
    pub targets: Targets,
}

/// What git does with a path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    DotGit,
    CommonDir,
    Alternates,
    /// Any link in a git folder. Git writes logs and messages through one, even into a hook.
    Link,
    HooksFolder,
    Hook,
    Config,
    /// The options of an unfinished `cherry-pick` or `revert`, in the format of a config file.
    PickOptions,
    RebaseTodo,
    RebaseStrategy,
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub path: &'a Path,
    pub role: Role,
    /// The folder that relative paths in the file start from. For a hook, it is the hooks folder.
    pub base: &'a Path,
}

pub fn link_target(disk: &Disk, link: &Path, text: &OsStr) -> Option<OsString> {
    disk.resolve(&link.parent()?.join(text)).map(Into::into)
}

pub fn worktrees(disk: &Disk, keys: &Keys, git_folder: &Path) -> Targets {
    let values = keys.get(b"core.worktree".as_slice()).into_iter().flatten();
    let resolve = |value: &[u8]| disk.resolve(&git_folder.join(OsStr::from_bytes(value)));
    values.map(|value| value.as_deref().and_then(resolve).map(Into::into)).collect()
}

pub fn without_line_ends(mut text: &[u8]) -> &[u8] {
    while let [rest @ .., b'\n' | b'\r'] = text {
        text = rest;
    }
    text
}

/// The agent chooses the names in a report, so they must not break its lines or drive a terminal.
pub fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(char::is_control, "\u{fffd}")
}

pub fn is_in_git_folder(git_folders: &BTreeSet<PathBuf>, path: &Path) -> bool {
    path.ancestors().any(|folder| git_folders.contains(folder) || folder.ends_with(".git"))
}
