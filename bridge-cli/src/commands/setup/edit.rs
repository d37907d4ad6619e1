//! A change to one of the user's files. All are worked out before any is made.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use bridge_api::Failure;

use crate::{env_file, failure};

/// Whether edits are made, or only shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Write,
    Print,
}

pub struct Edit {
    pub path: PathBuf,
    old: String,
    new: String,
    /// What `--print` shows: only our part, and no secret.
    pub shown: String,
}

impl Edit {
    /// A missing file is an empty one.
    pub fn new(
        path: PathBuf,
        shown: String,
        change: impl FnOnce(&str) -> Result<String, Failure>,
    ) -> Result<Self, Failure> {
        let old = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.map_err(failure::file("cannot read", &path))?,
        };
        Ok(Self { new: change(&old)?, path, old, shown })
    }

    pub fn of_whole_file(path: PathBuf, text: String) -> Result<Self, Failure> {
        Self::new(path, text.clone(), |_| Ok(text))
    }

    pub fn of_variables(path: PathBuf, variables: &[(String, String)]) -> Result<Self, Failure> {
        let shown = variables.iter().map(|(name, _)| format!("{name}=***\n")).collect();
        Self::new(path, shown, |old| {
            Ok(variables
                .iter()
                .fold(old.to_owned(), |text, (name, value)| env_file::with(&text, name, value)))
        })
    }

    pub fn changes(&self) -> bool {
        self.old != self.new
    }

    /// Replaces the file in one step, through a link if it is one. It keeps its mode; a new one is private.
    pub fn apply(&self) -> Result<(), Failure> {
        let write = || {
            let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
            let folder = path.parent().unwrap_or(&path);
            fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(self.new.as_bytes())?;
            if let Ok(old) = path.metadata() {
                draft.as_file().set_permissions(old.permissions())?;
            }
            draft.as_file().sync_data()?;
            io::Result::Ok(draft.persist(&path).map(drop)?)
        };
        if self.changes() { write().map_err(failure::file("cannot write", &self.path)) } else { Ok(()) }
    }
}
