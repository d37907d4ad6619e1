//! Which files are ignored, as git decides it.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{Arc, OnceLock},
};

use ignore::gitignore::{self, Gitignore, GitignoreBuilder};

use crate::{
    git::Git,
    repo::{Repo, read_text},
};

/// The rules in force in one folder. Paths are absolute, as bytes.
#[derive(Clone, Default)]
pub struct Rules {
    /// Outermost first.
    layers: Vec<Layer>,
    tracked: Option<Arc<Tracked>>,
}

/// The rules of one file.
#[derive(Clone)]
struct Layer {
    matcher: Arc<Gitignore>,
    /// How much of a path its own folder takes up.
    folder_size: usize,
    /// Whether a `!` in it overrules the layers before it.
    overrules: bool,
}

/// Git does not ignore a file that it tracks. Asking which those are is put off until one is ignored.
struct Tracked {
    repo: Repo,
    git: Git,
    paths: OnceLock<Vec<Box<[u8]>>>,
}

/// The rule files that bear on a folder from outside it, outermost first: each one's folder and text.
pub fn outer_files(folder: &Path) -> Vec<(usize, String)> {
    let Some(repo) = Repo::around(folder).filter(|repo| repo.top != folder) else { return Vec::new() };
    let mut files = vec![(repo.top.as_os_str().len(), excludes(&repo))];
    let mut between: Vec<_> =
        folder.ancestors().skip(1).take_while(|above| above.starts_with(&repo.top)).collect();
    between.reverse();
    files.extend(
        between
            .iter()
            .filter_map(|above| Some((above.as_os_str().len(), read_text(&above.join(".gitignore"))?))),
    );
    // A project inside an ignored folder, as under a home folder that is a repository, is no part of it.
    let rules = Rules::outer(&files);
    let mut inner = folder.ancestors().take_while(|above| *above != repo.top);
    if inner.any(|above| rules.ignore(above.as_os_str().as_bytes(), true)) { Vec::new() } else { files }
}

/// The user's own ignore file, then the repository's private one.
pub fn excludes(repo: &Repo) -> String {
    let files = [gitignore::gitconfig_excludes_path(), Some(repo.common_dir.join("info/exclude"))];
    files.iter().flatten().filter_map(|file| read_text(file)).collect::<Vec<_>>().join("\n")
}

impl Rules {
    pub fn outer(files: &[(usize, String)]) -> Self {
        files.iter().fold(Self::default(), |rules, (folder_size, text)| rules.with_file(*folder_size, text))
    }

    /// These rules and those of a file in the folder whose path has `folder_size` bytes.
    pub fn with_file(self, folder_size: usize, text: &str) -> Self {
        self.with_layer(folder_size, text, true)
    }

    /// Likewise for a file that can only ignore more, so that it makes no old file look added.
    pub fn with_late_file(self, folder_size: usize, text: &str) -> Self {
        self.with_layer(folder_size, text, false)
    }

    fn with_layer(mut self, folder_size: usize, text: &str, overrules: bool) -> Self {
        let mut builder = GitignoreBuilder::new("");
        // Git passes over a pattern that it cannot read, too.
        text.lines().for_each(|line| drop(builder.add_line(None, line)));
        let matcher = builder.build().ok().filter(|matcher| !matcher.is_empty());
        self.layers.extend(matcher.map(|matcher| Layer { matcher: matcher.into(), folder_size, overrules }));
        self
    }

    pub fn without_files(self) -> Self {
        Self { layers: Vec::new(), ..self }
    }

    pub fn with_index(self, repo: Option<Repo>, git: &Git) -> Self {
        Self {
            tracked: repo.map(|repo| Arc::new(Tracked { repo, git: git.clone(), paths: OnceLock::new() })),
            ..self
        }
    }

    pub fn ignore(&self, path: &[u8], is_folder: bool) -> bool {
        let verdict = self.layers.iter().rev().find_map(|Layer { matcher, folder_size, overrules }| {
            let inside = path.get(*folder_size..).filter(|inside| !inside.is_empty())?;
            let found =
                matcher.matched(OsStr::from_bytes(inside.strip_prefix(b"/").unwrap_or(inside)), is_folder);
            (found.is_ignore() || (found.is_whitelist() && *overrules)).then(|| found.is_ignore())
        });
        verdict.unwrap_or(false)
    }

    /// Whether git tracks this path, or one inside it.
    pub fn is_tracked(&self, path: &[u8]) -> bool {
        let Some(Tracked { repo, git, paths }) = self.tracked.as_deref() else { return false };
        let paths = paths.get_or_init(|| {
            let listed = repo.tracked(git).unwrap_or_default();
            listed.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(Into::into).collect()
        });
        let path = path.get(repo.top.as_os_str().len() + 1..).unwrap_or_default();
        let first_from = |start: &[u8]| paths.get(paths.partition_point(|tracked| **tracked < *start));
        let inside = [path, b"/"].concat();
        first_from(path).is_some_and(|found| **found == *path)
            || first_from(&inside).is_some_and(|found| found.starts_with(&inside))
    }
}
