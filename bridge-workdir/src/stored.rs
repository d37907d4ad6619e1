//! The files in which snapshots and lists of changes are stored.

use std::{io, io::Write, path::Path};

use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, Result};

/// Starts every stored file. Raise it with any change to a stored type, and keep reading the old one.
const FORMAT: &[u8] = b"workdir 2\n";
const FORMAT_1: &[u8] = b"workdir 1\n";

/// Replaces a file, which is missing for a moment but never half written. Its checksum tells if a power cut has
/// damaged it.
pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let body = postcard::to_extend(value, FORMAT.to_vec()).map_err(io::Error::other)?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(&body)?;
    draft.write_all(blake3::hash(&body).as_bytes())?;
    // Renaming over a file makes ext4 start writing it out, which a cache need not wait for.
    let _ = std::fs::remove_file(path);
    Ok(draft.persist(path).map(drop).map_err(|error| error.error)?)
}

/// Reads a type that is the same in every format.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    load_or_upgrade(path, |same| same)
}

/// Reads a type that was `Old` in format 1.
pub fn load_or_upgrade<T: DeserializeOwned, Old: DeserializeOwned>(
    path: &Path,
    upgrade: impl FnOnce(Old) -> T,
) -> Result<T> {
    let bytes = std::fs::read(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::NoSnapshot,
        _ => error.into(),
    })?;
    let whole = bytes.split_last_chunk().filter(|(body, checksum)| blake3::hash(body) == **checksum);
    let decode = |(body, _): (&[u8], _)| match body.strip_prefix(FORMAT_1) {
        Some(old) => postcard::from_bytes(old).ok().map(upgrade),
        None => postcard::from_bytes(body.strip_prefix(FORMAT)?).ok(),
    };
    whole.and_then(decode).ok_or(Error::NoSnapshot)
}
