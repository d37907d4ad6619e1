//! A folder's sorted names, without the closed ones. They are kept from one page of a listing to the next, or
//! paging through a large folder would read all of it for every page.

use std::{collections::HashMap, ffi::OsString, path::PathBuf};

use crate::{
    ErrorKind, Jail, Kind,
    handle::{Folder, Stamp},
    jail::Judged,
};

/// The folders that one page has visited, by the path that they were given as.
pub(crate) type Visited = HashMap<PathBuf, Screened>;

#[derive(Debug)]
pub(crate) struct Screened {
    /// Every link is among them, since what it leads to can change while the folder does not.
    pub names: Vec<(OsString, Kind)>,
    real: PathBuf,
    stamp: Option<Stamp>,
}

impl Screened {
    /// `earlier` if it is still true, or else what the folder holds now.
    pub fn of(jail: &Jail, folder: &Folder, path: &Judged, earlier: Option<Self>) -> Result<Self, ErrorKind> {
        let stamp = folder.stamp()?;
        if let Some(same) = earlier.filter(|it| stamp.is_some() && it.stamp == stamp && it.real == path.real)
        {
            return Ok(same);
        }
        let (mut names, protected) = (folder.names()?, jail.folders.protected_names_in(&path.real));
        names.retain(|(name, kind)| {
            !protected.contains(&&**name)
                && (*kind == Kind::Symlink || !jail.hides(&path.join(name), *kind == Kind::Dir))
        });
        names.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok(Self { names, real: path.real.clone(), stamp })
    }
}
