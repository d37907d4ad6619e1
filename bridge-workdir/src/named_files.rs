//! Single files that are watched whether or not they are ignored, such as the script that a check runs.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use cap_std::fs::Dir;

use crate::{
    Result,
    replace::version_at,
    stored,
    tree::{Version, is_leaf},
};

pub const NAMED: &str = "named";

/// Stores in `record` what is at each path now. A path that cannot be one in `dir` is passed over.
pub fn note(record: &Path, dir: &Dir, paths: &[PathBuf]) -> Result<()> {
    let note = |path: &PathBuf| Some((path.as_os_str().to_owned(), version_at(dir, path).ok()?));
    stored::save(&record.join(NAMED), &paths.iter().filter_map(note).collect::<Vec<_>>())
}

/// Those that were or are a file, and differ.
pub fn changed(record: &Path, dir: &Dir) -> Result<Vec<PathBuf>> {
    let noted: Vec<(OsString, Version)> = stored::load(&record.join(NAMED))?;
    let differs = |(path, before): &(OsString, Version)| {
        let now = version_at(dir, path.as_ref()).unwrap_or(Version::Unreadable);
        now != *before && (is_leaf(&now) || is_leaf(before))
    };
    Ok(noted.into_iter().filter(differs).map(|(path, _)| path.into()).collect())
}
