//! Judges a path that a task asks to read.

use std::{
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use bridge_fs_jail::{ErrorKind, Jail, JailError};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::{
    error::{Error, Result},
    links,
    policy::{Access, View},
};

/// A larger folder is refused, so that looking through it for secrets stays quick.
const MAX_ENTRIES: usize = 200_000;
/// Each hidden path takes a mount, so their number is bounded.
const MAX_HIDDEN: usize = 200;
/// Every sandbox has its own of these.
const OWN_FOLDERS: [&str; 4] = ["/dev", "/proc", "/run", "/tmp"];

/// A file or folder that may be read, without the sensitive files in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Readable {
    pub path: PathBuf,
    pub hidden: Vec<PathBuf>,
}

pub fn refusal(JailError { kind, path }: JailError) -> Error {
    match kind {
        ErrorKind::Sensitive => Error::Sensitive { path, why: kind.to_string() },
        _ => Error::path(path, kind),
    }
}

/// The real path of what may be read at `given`. `may_follow` judges the place of each link on the way.
pub fn real_path(jail: &Jail, given: &Path, may_follow: &dyn Fn(&Path) -> bool) -> Result<PathBuf> {
    let real = jail.readable(given).map_err(refusal)?;
    if links::resolve(&jail.folders().expand(given), may_follow).is_none_or(|resolved| resolved.real != real)
    {
        let why = format!("a link on its way could be a task's work; name the real path, {}", real.display());
        return Err(Error::path(given, why));
    }
    if OWN_FOLDERS.iter().any(|own| real == Path::new(own)) || real.starts_with("/dev") {
        return Err(Error::path(given, "the sandbox has its own of that folder"));
    }
    Ok(real)
}

impl Readable {
    /// `None` if the view shows it already.
    pub fn judge(
        jail: &Jail,
        given: &Path,
        view: &View,
        may_follow: &dyn Fn(&Path) -> bool,
    ) -> Result<Option<Self>> {
        let path = real_path(jail, given, may_follow)?;
        if view.shows(&path) {
            return Ok(None);
        }
        let hidden = secrets_in(jail, &path, &|inner| view.shows(inner)).ok_or_else(|| {
            Error::path(
                given,
                format!("it holds over {MAX_ENTRIES} files or {MAX_HIDDEN} secrets; name a part of it"),
            )
        })?;
        Ok(Some(Self { path, hidden }))
    }

    pub fn add_to(&self, view: &mut View) {
        view.set(&self.path, Access::Read);
        self.hidden.iter().for_each(|secret| view.set(secret, Access::Hidden));
    }
}

/// What must be hidden in a folder, outside its open parts. `None` if it is too large to tell.
pub fn secrets_in(jail: &Jail, folder: &Path, is_open: &dyn Fn(&Path) -> bool) -> Option<Vec<PathBuf>> {
    let (mut secrets, mut seen) = (Vec::new(), 0);
    let mut entries =
        WalkDir::new(folder).min_depth(1).into_iter().filter_entry(|entry| !is_open(entry.path()));
    while let Some(entry) = entries.next() {
        seen += 1;
        if seen > MAX_ENTRIES || secrets.len() > MAX_HIDDEN {
            return None;
        }
        // What this user cannot list, the agent cannot either.
        let Ok(entry) = entry else { continue };
        let kind = entry.file_type();
        if kind.is_dir() && jail.is_sensitive_folder(entry.path()) {
            entries.skip_current_dir();
            secrets.push(entry.into_path());
        } else if kind.is_socket() || kind.is_fifo() || kind.is_file() && jail.is_sensitive(entry.path()) {
            secrets.push(entry.into_path());
        }
    }
    Some(secrets)
}
