//! Listing a tree, sorted, without following links.

use std::{
    ffi::OsStr,
    ops::Range,
    path::{Path, PathBuf},
};

use crate::{ErrorKind, Jail, Kind, Metadata, handle::Folder, jail::Judged};

/// These are shown but not entered, unless they are the folder that was asked for.
const BULKY: [&str; 3] = [".git", "node_modules", "target"];
/// Counting goes on for this many entries past the page.
const MAX_COUNTED: usize = 100_000;

/// A page of a tree: each folder's names in byte order, and a folder's entries right after it.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// The real path of the folder.
    pub path: PathBuf,
    /// How many entries there are.
    pub total: usize,
    /// Whether there are so many that `total` is only a lower bound.
    pub uncounted: bool,
    /// The page that was asked for.
    pub entries: Vec<Entry>,
}

/// One name in a [`Listing`].
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its path from the listed folder.
    pub name: PathBuf,
    /// What it is. A link is described itself, not its target.
    pub kind: Kind,
    /// Its size and time, unless it has just gone or may not be looked at.
    pub metadata: Option<Metadata>,
    /// Whether it is a folder within the depth whose entries are left out: a bulky or an unreadable one.
    pub unlisted: bool,
}

struct Walk<'a> {
    jail: &'a Jail,
    page: Range<usize>,
    listing: Listing,
}

pub(crate) fn tree(
    jail: &Jail,
    folder: &Folder,
    mut path: Judged,
    depth: usize,
    page: Range<usize>,
) -> Result<Listing, ErrorKind> {
    let mut walk = Walk { jail, page, listing: Listing::default() };
    walk.visit(folder, &mut path, Path::new(""), depth)?;
    Ok(Listing { path: path.real, ..walk.listing })
}

impl Walk<'_> {
    fn visit(
        &mut self,
        folder: &Folder,
        path: &mut Judged,
        prefix: &Path,
        depth: usize,
    ) -> Result<(), ErrorKind> {
        let mut names = folder.names()?;
        names.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        let protected = self.jail.folders.protected_names_in(&path.real);
        for (name, kind) in names.iter().filter(|(name, _)| !protected.contains(&&**name)) {
            if self.listing.total > self.page.end.saturating_add(MAX_COUNTED) {
                self.listing.uncounted = true;
                break;
            }
            path.given.push(name);
            path.real.push(name);
            if !self.is_hidden(path, *kind) {
                self.add(folder, path, prefix, name, *kind, depth);
            }
            path.given.pop();
            path.real.pop();
        }
        Ok(())
    }

    fn add(
        &mut self,
        folder: &Folder,
        path: &mut Judged,
        prefix: &Path,
        name: &OsStr,
        kind: Kind,
        depth: usize,
    ) {
        let shown = self.page.contains(&self.listing.total).then_some(self.listing.entries.len());
        self.listing.total += 1;
        if shown.is_some() {
            let metadata = folder.stat(name).ok();
            self.listing.entries.push(Entry { name: prefix.join(name), kind, metadata, unlisted: false });
        }
        if kind == Kind::Dir && depth > 1 {
            let listed = !BULKY.iter().any(|bulky| name == *bulky)
                && folder
                    .enter(name)
                    .and_then(|inner| self.visit(&inner, path, &prefix.join(name), depth - 1))
                    .is_ok();
            if let Some(index) = shown {
                self.listing.entries[index].unlisted = !listed;
            }
        }
    }

    fn is_hidden(&self, path: &Judged, kind: Kind) -> bool {
        if kind != Kind::Symlink {
            return self.jail.hides(path, kind == Kind::Dir);
        }
        let target = self.jail.folders.resolve(&path.real);
        let is_folder = target.is_dir();
        self.jail.hides(path, is_folder) || self.jail.sensitive.hide(&target, is_folder)
    }
}
