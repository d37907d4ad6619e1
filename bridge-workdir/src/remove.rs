//! Removing a folder that an agent has written in.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, Permissions, PermissionsExt},
};

/// A folder in which others wait to be removed, so that no caller has to.
#[derive(Clone, Debug)]
pub struct Trash(pub PathBuf);

impl Trash {
    /// `folder` is gone when this returns, and its files soon after.
    pub fn throw(&self, folder: &Path) {
        if folder.symlink_metadata().is_err() {
            return;
        }
        let bin = fs::create_dir_all(&self.0)
            .and_then(|()| tempfile::tempdir_in(&self.0))
            .map(tempfile::TempDir::keep);
        if !bin.as_ref().is_ok_and(|bin| fs::rename(folder, bin.join("folder")).is_ok()) {
            remove(folder);
        }
        bin.into_iter().for_each(remove_later);
    }

    /// Removes what an earlier process has left.
    pub fn empty(&self) {
        fs::read_dir(&self.0).into_iter().flatten().flatten().for_each(|bin| remove_later(bin.path()));
    }
}

/// Without a thread, it stays until the trash is next emptied.
fn remove_later(folder: PathBuf) {
    let _ = std::thread::Builder::new().spawn(move || remove(&folder));
}

/// Removes what it can of a folder of ours, even with read-only folders in it, such as Go's module cache.
pub fn remove(folder: &Path) {
    if fs::remove_dir_all(folder).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        let _ = Dir::open_ambient_dir(folder, ambient_authority()).map(|top| unlock(&top));
        let _ = fs::remove_dir_all(folder);
    }
}

/// Links are passed over, and one that takes a folder's place meanwhile cannot lead out of `top`.
fn unlock(top: &Dir) {
    let mut waiting = vec![PathBuf::from(".")];
    while let Some(path) = waiting.pop() {
        let _ = top.set_permissions(&path, Permissions::from_mode(0o700));
        let entries = top.read_dir(&path).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        waiting.extend(folders.map(|entry| path.join(entry.file_name())));
    }
}
