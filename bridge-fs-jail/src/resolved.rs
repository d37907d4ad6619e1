//! A path in both of the spellings that are judged.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use crate::{Kind, SensitiveNames};

pub(crate) struct Resolved {
    /// As it was given, made absolute.
    pub given: PathBuf,
    /// With its links resolved.
    pub real: PathBuf,
}

impl Resolved {
    pub fn join(&self, name: &OsStr) -> Self {
        Self { given: self.given.join(name), real: self.real.join(name) }
    }

    /// The real path of its folder, and its name in that.
    pub fn split(&self) -> (&Path, &OsStr) {
        (self.real.parent().unwrap_or(&self.real), self.real.file_name().unwrap_or(".".as_ref()))
    }

    /// Whether either spelling is a sensitive name for something of this kind.
    pub fn is_sensitive(&self, names: &SensitiveNames, kind: Kind) -> bool {
        names.matches(&self.real, kind)
            || (self.given.as_os_str() != self.real.as_os_str() && names.matches(&self.given, kind))
    }
}
