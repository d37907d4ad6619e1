//! A folder's sorted names, without the closed ones. They are kept from one page of a listing to the next, or
//! paging through a large folder would read all of it for every page.

use std::{collections::HashMap, ffi::OsString, path::PathBuf};

use crate::{
    ErrorKind, Folders, Kind, SensitiveNames,
    handle::{Folder, Stamp},
    resolved::Resolved,
};

/// The folders that one page has visited, by the path that they were given as.
pub(crate) type FolderCache = HashMap<PathBuf, VisibleNames>;

#[derive(Debug)]
pub(crate) struct VisibleNames {
    /// Every link is among them, since what it leads to can change while the folder does not.
    pub names: Vec<(OsString, Kind)>,
    real: PathBuf,
    stamp: Option<Stamp>,
}

/// Decides which names a listing leaves out.
pub(crate) struct Filter<'a> {
    pub folders: &'a Folders,
    pub sensitive: &'a SensitiveNames,
}

impl Filter<'_> {
    pub fn hides_link(&self, link: &Resolved) -> bool {
        let target = self.folders.resolve(&link.real);
        let kind = Kind::at(&target);
        link.is_sensitive(self.sensitive, kind) || self.sensitive.matches(&target, kind)
    }

    /// `earlier` if it is still true, or else what the folder holds now.
    pub fn names_in(
        &self,
        folder: &Folder,
        path: &Resolved,
        earlier: Option<VisibleNames>,
    ) -> Result<VisibleNames, ErrorKind> {
        let stamp = folder.stamp()?;
        if let Some(same) = earlier.filter(|it| stamp.is_some() && it.stamp == stamp && it.real == path.real)
        {
            return Ok(same);
        }
        let (mut names, protected) = (folder.names()?, self.folders.protected_names_in(&path.real));
        names.retain(|(name, kind)| {
            !protected.contains(&&**name)
                && (*kind == Kind::Symlink || !path.join(name).is_sensitive(self.sensitive, *kind))
        });
        names.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok(VisibleNames { names, real: path.real.clone(), stamp })
    }
}
