//! Removing a folder that an agent has written in.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, Permissions, PermissionsExt},
};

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
