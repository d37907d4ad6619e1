//! Temporary files in the folder of records.

use std::{
    io::{self, Write},
    path::Path,
};

use tempfile::NamedTempFile;

pub const SCRATCH_PREFIX: &str = ".scratch-";

/// A private file among the records that is never taken for one.
pub fn scratch_file(folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix_in(SCRATCH_PREFIX, folder)?;
    file.write_all(bytes)?;
    Ok(file)
}
