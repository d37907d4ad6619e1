//! The private folder that holds what must outlast this process. Every function here blocks.

use std::{
    fs::{self, DirBuilder, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use bridge_core::harness::Unavailable;
use serde::{Serialize, de::DeserializeOwned};

/// Makes the folder, for its owner alone, and returns its real path.
pub(crate) fn create(dir: &Path) -> Result<PathBuf, Unavailable> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o700)))
        .and_then(|()| dir.canonicalize())
        .map_err(unwritable(dir))
}

/// Replaces a file in one step, with mode 0600.
pub(crate) fn write(path: &Path, content: &[u8]) -> Result<(), Unavailable> {
    let replace = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(content)?;
        file.persist(path)?;
        Ok(())
    };
    replace().map_err(unwritable(path))
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<(), Unavailable> {
    write(path, &serde_json::to_vec(value).map_err(io::Error::from).map_err(unwritable(path))?)
}

/// A missing or damaged file is `None`: everything here can be made again.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub(crate) fn unwritable(path: &Path) -> impl Fn(io::Error) -> Unavailable {
    move |error| Unavailable::Unwritable { path: path.to_owned(), cause: error.to_string() }
}
