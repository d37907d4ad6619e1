//! Listing a tree, sorted, without following links.

use std::{
    ffi::OsStr,
    ops::Range,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use crate::{
    ErrorKind, Kind, Metadata,
    handle::{Folder, IfMissing},
    resolved::Resolved,
    visible::{Filter, FolderCache},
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
    filter: Filter<'a>,
    page: Range<usize>,
    listing: Listing,
    earlier: FolderCache,
    visited: FolderCache,
}

/// `last_page` has the folders that the page before has read, and gets those for the next.
pub(crate) fn tree(
    filter: Filter<'_>,
    last_page: &Mutex<FolderCache>,
    path: Resolved,
    depth: usize,
    page: Range<usize>,
) -> Result<Listing, ErrorKind> {
    let folder = &Folder::walk(&path.real, IfMissing::Fail)?;
    let mut earlier = std::mem::take(&mut *last_page.lock());
    if page.start == 0 {
        earlier.clear();
    }
    let mut walk = Walk { filter, page, listing: Listing::default(), earlier, visited: FolderCache::new() };
    walk.visit(folder, &path, Path::new(""), depth)?;
    let names: usize = walk.visited.values().map(|folder| folder.names.len()).sum();
    if walk.page.end < walk.listing.total && names <= MAX_KEPT {
        *last_page.lock() = walk.visited;
    }
    Ok(Listing { path: path.real, ..walk.listing })
}

impl Walk<'_> {
    fn visit(
        &mut self,
        folder: &Folder,
        path: &Resolved,
        prefix: &Path,
        depth: usize,
    ) -> Result<(), ErrorKind> {
        let visible = self.filter.names_in(folder, path, self.earlier.remove(&path.given))?;
        for (name, kind) in &visible.names {
            if self.listing.total > self.page.end.saturating_add(MAX_COUNTED) {
                self.listing.uncounted = true;
                break;
            }
            if *kind != Kind::Symlink || !self.filter.hides_link(&path.join(name)) {
                self.add(folder, path, prefix, name, *kind, depth);
            }
        }
        self.visited.insert(path.given.clone(), visible);
        Ok(())
    }

    /// `path` and `prefix` are those of `folder`.
    fn add(
        &mut self,
        folder: &Folder,
        path: &Resolved,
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
                    .and_then(|inner| self.visit(&inner, &path.join(name), &prefix.join(name), depth - 1))
                    .is_ok();
            if let Some(index) = shown {
                self.listing.entries[index].unlisted = !listed;
            }
        }
    }
}
