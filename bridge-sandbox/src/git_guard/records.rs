//! One file for each armed guard, with its areas and the state that it trusts.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::PathBuf,
};

use serde::Deserialize;

use super::{
    scratch::{SCRATCH_PREFIX, scratch_file},
    state::State,
};

/// Paths are held as `OsString`, because serde refuses a `PathBuf` that is not UTF-8.
#[derive(Deserialize)]
pub struct Record {
    pub areas: Vec<OsString>,
    pub trusted: State,
}

pub struct Records {
    pub folder: PathBuf,
}

impl Records {
    pub fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)
    }

    /// Keeps other guards waiting until the result is dropped.
    pub fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.folder)?;
        folder.lock()?;
        Ok(folder)
    }

    pub fn read(&self, name: &OsStr) -> io::Result<Option<Record>> {
        match fs::read(self.folder.join(name)) {
            Ok(bytes) => postcard::from_bytes(&bytes)
                .map(Some)
                .map_err(|error| io::Error::new(ErrorKind::InvalidData, error)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn read_all(&self) -> io::Result<Vec<Record>> {
        let mut records = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let name = entry?.file_name();
            if name.as_bytes().starts_with(SCRATCH_PREFIX.as_bytes()) {
                continue;
            }
            match self.read(&name) {
                // A power cut can leave a record empty. It must not stop every later task.
                Err(error) if error.kind() == ErrorKind::InvalidData => {}
                record => records.extend(record?),
            }
        }
        Ok(records)
    }

    /// The file is not synced, which would cost milliseconds in every tool call.
    pub fn write(&self, name: &str, areas: &[PathBuf], trusted: &State) -> io::Result<()> {
        let areas: Vec<&OsStr> = areas.iter().map(|area| area.as_os_str()).collect();
        let bytes = postcard::to_stdvec(&(areas, trusted)).map_err(io::Error::other)?;
        scratch_file(&self.folder, &bytes)?.persist(self.folder.join(name))?;
        Ok(())
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}
