//! This process is not confined, so it goes into a task's folder only through a handle that cannot lead out.

use std::{io, path::Path};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::{fs::OFlags, io::Errno};

use crate::Result;

pub fn open_folder(folder: &Path) -> Result<Dir> {
    if folder.canonicalize()? != folder {
        return Err(io::Error::other("it now leads elsewhere").into());
    }
    Ok(Dir::open_ambient_dir(folder, cap_std::ambient_authority())?)
}

/// Opens a file for reading. If something else has taken its place, this neither follows nor blocks.
pub fn open(dir: &Dir, path: &Path) -> io::Result<cap_std::fs::File> {
    dir.open_with(
        path,
        OpenOptions::new()
            .read(true)
            .custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed()),
    )
}

/// Whether `error` means that what was listed has been removed, or replaced by another kind of thing.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP))
}
