//! Which files are ignored, as git decides it.

use std::{ops::Range, os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use gix_glob::{Pattern, pattern::Case, wildmatch::Mode};

use crate::{
    Result,
    repo::{Repo, read_small},
};

/// The patterns in force in one folder.
#[derive(Clone, Default)]
pub struct Rules {
    /// Outermost first.
    files: Vec<RuleFile>,
    /// The folder's path from the top, with a slash at its end unless it is empty.
    folder: Vec<u8>,
    case: Case,
}

#[derive(Clone)]
struct RuleFile {
    patterns: Arc<[Pattern]>,
    /// How much of a path its own folder takes up.
    folder_size: usize,
}

/// What git tracks in one folder, and so does not ignore.
#[derive(Clone, Default)]
pub struct Tracked {
    index: Option<Arc<gix_index::State>>,
    /// The index's entries that lie in the folder.
    entries: Range<usize>,
    /// How much of their paths the folder takes up.
    folder_size: usize,
}

impl Rules {
    /// Those at the top of a repository: the user's own ignore file, then the repository's private one.
    pub fn of_repo(repo: &Repo) -> Self {
        let config = repo.config();
        let case = if config.ignores_case { Case::Fold } else { Case::Sensitive };
        let files = config.excludes_file.into_iter().chain([repo.common_dir.join("info/exclude")]);
        files.fold(Self { case, ..Self::default() }, |rules, file| {
            rules.with_file(&read_small(&file).unwrap_or_default())
        })
    }

    /// Those that bear on `folder` from outside it. A project inside an ignored folder, as under a home folder that
    /// is a repository, is no part of that repository, and has none.
    pub fn around(folder: &Path) -> Option<Self> {
        let repo = Repo::around(folder).filter(|repo| repo.top != folder)?;
        let (mut rules, mut above) = (Self::of_repo(&repo), repo.top.clone());
        for name in folder.strip_prefix(&repo.top).ok()? {
            rules = rules.with_file(&read_small(&above.join(".gitignore")).unwrap_or_default());
            if rules.ignore(name.as_bytes(), true) {
                return None;
            }
            rules = rules.inside(name.as_bytes());
            above.push(name);
        }
        Some(rules)
    }

    /// These rules, and those of an ignore file in this folder.
    pub fn with_file(mut self, text: &[u8]) -> Self {
        let patterns: Arc<[_]> = gix_ignore::parse(text, false).map(|(pattern, ..)| pattern).collect();
        if !patterns.is_empty() {
            self.files.push(RuleFile { patterns, folder_size: self.folder.len() });
        }
        self
    }

    /// The rules of a subfolder, before its own ignore file is added.
    pub fn inside(&self, name: &[u8]) -> Self {
        Self { folder: [&self.folder, name, b"/"].concat(), files: self.files.clone(), case: self.case }
    }

    pub fn ignore(&self, name: &[u8], is_folder: bool) -> bool {
        let path = [&self.folder, name].concat();
        let last_match = self.files.iter().rev().find_map(|RuleFile { patterns, folder_size }| {
            let (path, name_at) = (&path[*folder_size..], self.folder.len() - folder_size);
            patterns.iter().rev().find(|pattern| {
                let (name_at, mode) = ((name_at > 0).then_some(name_at), Mode::NO_MATCH_SLASH_LITERAL);
                pattern.matches_repo_relative_path(path.into(), name_at, Some(is_folder), self.case, mode)
            })
        });
        last_match.is_some_and(|pattern| !pattern.is_negative())
    }
}

impl Tracked {
    /// What the repository at or around `folder` tracks there.
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let Some(repo) = Repo::around(folder) else { return Ok(Self::default()) };
        let index = repo.index()?;
        let all = Self { entries: 0..index.entries().len(), index: Some(index.into()), folder_size: 0 };
        let names = folder.strip_prefix(&repo.top).into_iter().flatten();
        Ok(names.fold(all, |tracked, name| tracked.inside(name.as_bytes())))
    }

    pub fn inside(&self, name: &[u8]) -> Self {
        // `0` is the byte after `/`.
        let [start, end] = [b"/", b"0"].map(|next| self.first_from(&[name, next].concat()));
        Self {
            index: self.index.clone(),
            entries: start..end.max(start),
            folder_size: self.folder_size + name.len() + 1,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether a file, a link or a submodule of this name is tracked.
    pub fn has(&self, name: &[u8]) -> bool {
        let (Some(index), place) = (&self.index, self.first_from(name)) else { return false };
        place < self.entries.end && self.rest_of(index, &index.entries()[place]) == name
    }

    fn first_from(&self, start: &[u8]) -> usize {
        let Some(index) = &self.index else { return 0 };
        let entries = &index.entries()[self.entries.clone()];
        self.entries.start + entries.partition_point(|entry| self.rest_of(index, entry) < start)
    }

    /// A damaged index need not be sorted, so an entry's path may be shorter than the folder's.
    fn rest_of<'a>(&self, index: &'a gix_index::State, entry: &gix_index::Entry) -> &'a [u8] {
        entry.path(index).get(self.folder_size..).unwrap_or_default()
    }
}
