//! Writing a file so that a failure leaves what was there.

use std::{
    ffi::OsStr,
    fs::File,
    hash::{BuildHasher, RandomState},
    io::{self, Write},
    os::unix::fs::{MetadataExt, fchown},
};

use rustix::fs::OFlags;

use crate::{ErrorKind, handle::Folder, read::is_utf16};

/// What to do about a file that exists. One that does not is created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WriteMode {
    /// Replace it in one step, keeping its mode.
    #[default]
    Overwrite,
    /// Add to its end.
    Append,
    /// Refuse. Of several writers at once, exactly one succeeds.
    CreateNew,
}

/// Keeps another append from landing in what a failed one cuts off again.
static APPENDING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

pub(crate) fn write(folder: &Folder, name: &OsStr, content: &[u8], mode: WriteMode) -> Result<(), ErrorKind> {
    match mode {
        WriteMode::CreateNew => create(folder, name, |file| Ok(write_and_sync(file, content)?)),
        WriteMode::Append => {
            let mut file = folder.file(name, OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)?;
            if is_utf16(&file) {
                return Err(ErrorKind::Utf16);
            }
            let _guard = APPENDING.lock();
            let size = file.metadata()?.len();
            Ok(write_and_sync(&mut file, content).inspect_err(|_| _ = file.set_len(size))?)
        }
        WriteMode::Overwrite => {
            // A rename checks only the folder's permissions, so the file is opened to check its own.
            let old = match folder.file(name, OFlags::WRONLY) {
                Err(ErrorKind::NotFound) => None,
                opened => Some(opened?.metadata()?),
            };
            let draft = format!(".{:016x}.tmp", RandomState::new().hash_one(name));
            create(folder, draft.as_ref(), |file| {
                if let Some(old) = old {
                    let _ = fchown(&*file, Some(old.uid()), Some(old.gid()));
                    file.set_permissions(old.permissions())?;
                }
                write_and_sync(file, content)?;
                folder.rename(draft.as_ref(), name)
            })
        }
    }
}

/// Makes a file that did not exist, and removes it again if `fill` fails.
fn create(
    folder: &Folder,
    name: &OsStr,
    fill: impl FnOnce(&mut File) -> Result<(), ErrorKind>,
) -> Result<(), ErrorKind> {
    let mut file = folder.file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
    fill(&mut file).inspect_err(|_| folder.remove(name))
}

fn write_and_sync(file: &mut File, content: &[u8]) -> io::Result<()> {
    file.write_all(content)?;
    file.sync_data()
}
