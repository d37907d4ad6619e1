//! Listing a tree, sorted, without following links.

use std::{
    ffi::OsStr,
    ops::Range,
    path::{Path, PathBuf},
};

use crate::{
    ErrorKind, Jail, Kind, Metadata,
    handle::Folder,
    jail::Judged,
    screened::{Screened, Visited},
};

/// These are shown but not entered, unless they are the folder that was asked for.
const BULKY: [&str; 3] = [".git", "node_modules", "target"];
/// Counting goes on for this many entries past the page.
const MAX_COUNTED: usize = 100_000;
/// This many names, about 20 MB, may be kept for the next page.
const MAX_KEPT: usize = 300_000;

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
    earlier: Visited,
    visited: Visited,
}

pub(crate) fn tree(
    jail: &Jail,
    folder: &Folder,
    path: Judged,
    depth: usize,
    page: Range<usize>,
) -> Result<Listing, ErrorKind> {
    let earlier =
        Some(std::mem::take(&mut *jail.last_page.lock())).filter(|_| page.start > 0).unwrap_or_default();
    let mut walk = Walk { jail, page, listing: Listing::default(), earlier, visited: Visited::new() };
    walk.visit(folder, &path, Path::new(""), depth)?;
    let names: usize = walk.visited.values().map(|folder| folder.names.len()).sum();
    if walk.page.end < walk.listing.total && names <= MAX_KEPT {
        *jail.last_page.lock() = walk.visited;
    }
    Ok(Listing { path: path.real, ..walk.listing })
}

impl Walk<'_> {
    fn visit(
        &mut self,
        folder: &Folder,
        path: &Judged,
        prefix: &Path,
        depth: usize,
    ) -> Result<(), ErrorKind> {
        let screened = Screened::of(self.jail, folder, path, self.earlier.remove(&path.given))?;
        for (name, kind) in &screened.names {
            if self.listing.total > self.page.end.saturating_add(MAX_COUNTED) {
                self.listing.uncounted = true;
                break;
            }
            if *kind != Kind::Symlink || !self.hides_link(&path.join(name)) {
                self.add(folder, path, prefix, name, *kind, depth);
            }
        }
        self.visited.insert(path.given.clone(), screened);
        Ok(())
    }

    /// `path` and `prefix` are those of `folder`.
    fn add(&mut self, folder: &Folder, path: &Judged, prefix: &Path, name: &OsStr, kind: Kind, depth: usize) {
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
                    .and_then(|inner| self.visit(&inner, &path.join(name), &prefix.join(name), depth - 1))
                    .is_ok();
            if let Some(index) = shown {
                self.listing.entries[index].unlisted = !listed;
            }
        }
    }

    fn hides_link(&self, link: &Judged) -> bool {
        let target = self.jail.folders.resolve(&link.real);
        let is_folder = target.is_dir();
        self.jail.hides(link, is_folder) || self.jail.sensitive.hide(&target, is_folder)
    }
}
