//! What a file has besides its bytes and mode: an owner, extended attributes and other names.

use std::{fs::File, io, path::Path};

use cap_std::fs::{Dir, Metadata, MetadataExt};
use rustix::fs::{AtFlags, Gid, Uid};
use xattr::FileExt;

use crate::handle;

/// Gives the new `path` the owner of what is at `replaced`, or else, for root, that of its folder.
/// Only root can give a file away, so for others a failure is no error.
pub fn inherit_owner(dir: &Dir, path: &Path, replaced: Option<&Path>) -> io::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let parent = dir.open_dir(Path::new(".").join(parent))?;
    let model: Metadata = match replaced.and_then(|replaced| dir.symlink_metadata(replaced).ok()) {
        Some(found) => found,
        None if rustix::process::geteuid().is_root() => parent.dir_metadata()?,
        None => return Ok(()),
    };
    let (owner, group) = (Uid::from_raw(model.uid()), Gid::from_raw(model.gid()));
    let change = |owner| rustix::fs::chownat(&parent, name, owner, Some(group), AtFlags::SYMLINK_NOFOLLOW);
    let _ = change(Some(owner)).or_else(|_| change(None));
    Ok(())
}

/// Copies the extended attributes, access lists among them, that this user may set. It must come before `draft`
/// is written, so that the kernel takes capabilities from the new bytes.
pub fn copy_extended(dir: &Dir, replaced: &Path, draft: &File) {
    let Ok(old) = handle::open(dir, replaced).map(cap_std::fs::File::into_std) else { return };
    for name in old.list_xattr().into_iter().flatten() {
        if let Ok(Some(value)) = old.get_xattr(&name) {
            let _ = draft.set_xattr(&name, &value);
        }
    }
}

pub fn has_other_names(dir: &Dir, path: &Path) -> bool {
    dir.symlink_metadata(path).is_ok_and(|found| found.is_file() && found.nlink() > 1)
}
