use std::{
    collections::HashSet,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::RwLock;

use crate::{ErrorKind, JailError};

/// The rule on folders. All that it holds and returns are real paths, with links resolved.
/// Clones share the folders that have been [opened](Self::open).
#[derive(Clone, Debug)]
pub struct Folders {
    home: PathBuf,
    default_folder: PathBuf,
    roots: Vec<PathBuf>,
    protected: Vec<PathBuf>,
    opened: Arc<RwLock<HashSet<PathBuf>>>,
    worktrees: Option<PathBuf>,
}

impl Folders {
    /// `roots` must be folders; with none, any folder that is not too wide or protected will do.
    /// `protected` paths need not exist yet.
    pub fn new(home: PathBuf, roots: Vec<PathBuf>, protected: Vec<PathBuf>) -> Result<Self, JailError> {
        let roots = roots
            .into_iter()
            .map(|path| real_folder(&path).map_err(|kind| JailError { kind, path }))
            .collect::<Result<Vec<_>, _>>()?;
        let home = real_or_planned(&home);
        let default_folder =
            roots.first().cloned().unwrap_or_else(|| real_or_planned(&home.join("dsh-workspace")));
        // Whoever can replace a link on the way to a protected path can redirect it, so the link's own
        // place is protected as well as its target.
        let links = protected.iter().flat_map(|path| path.ancestors()).filter(|step| step.is_symlink());
        let links: Vec<_> =
            links.filter_map(|link| Some(real_or_planned(link.parent()?).join(link.file_name()?))).collect();
        let protected = protected.iter().map(|path| real_or_planned(path)).chain(links).collect();
        let opened = Arc::new(RwLock::new(HashSet::from([default_folder.clone()])));
        Ok(Self { home, default_folder, roots, protected, opened, worktrees: None })
    }

    /// Opens each `<folder>/<task>/<name>`, a task's private copy of an open folder, wherever `folder` lies.
    pub fn with_worktrees(self, folder: &Path) -> Self {
        Self { worktrees: Some(real_or_planned(folder)), ..self }
    }

    /// What relative paths start from: the first root, else `~/dsh-workspace`.
    pub fn default_folder(&self) -> &Path {
        &self.default_folder
    }

    /// Makes a path absolute: `~` is the home folder, and relative paths start in the default folder.
    pub fn expand(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) => self.default_folder.join(path),
        }
    }

    /// The real path that `path` has, or would have. It says nothing of whether it may be used.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        real_or_planned(&self.expand(path))
    }

    /// The real path of `cwd`, if an agent may work there. Only the default folder is ever created.
    pub fn task_folder(&self, cwd: Option<&Path>) -> Result<PathBuf, JailError> {
        let path = cwd.map_or_else(|| self.default_folder.clone(), |cwd| self.expand(cwd));
        let checked = || {
            self.make_if_default(&path)?;
            let folder = real_folder(&path)?;
            self.check_folder(&folder).map(|()| folder)
        };
        checked().map_err(|kind| JailError { kind, path })
    }

    /// Whether an agent may have all that is at this real path.
    pub(crate) fn check_folder(&self, real: &Path) -> Result<(), ErrorKind> {
        if self.is_in_worktree(real) {
            return Ok(());
        }
        if !self.roots.is_empty() && !self.roots.iter().any(|root| real.starts_with(root)) {
            return Err(ErrorKind::OutsideRoots);
        }
        if self.home.starts_with(real) {
            return Err(ErrorKind::TooWide);
        }
        if let Some(outer) = self.protected_ancestor(real) {
            return Err(ErrorKind::Protected(outer.to_owned()));
        }
        match self.protected.iter().find(|inner| inner.starts_with(real)) {
            Some(inner) => Err(ErrorKind::HoldsProtected(inner.clone())),
            None => Ok(()),
        }
    }

    /// The folders that have been [opened](Self::open), and the default one.
    pub fn opened(&self) -> Vec<PathBuf> {
        self.opened.read().iter().cloned().collect()
    }

    /// Opens a task's real folder to a [`Jail`](crate::Jail), which without roots has only the default folder.
    pub fn open(&self, folder: PathBuf) {
        self.opened.write().insert(folder);
    }

    /// Opens these, and closes all others that were opened.
    pub fn open_only(&self, folders: Vec<PathBuf>) {
        *self.opened.write() = folders.into_iter().chain([self.default_folder.clone()]).collect();
    }

    fn is_in_worktree(&self, real: &Path) -> bool {
        self.worktrees
            .as_ref()
            .and_then(|folder| real.strip_prefix(folder).ok())
            .is_some_and(|rest| rest.iter().count() >= 2)
    }

    pub(crate) fn has_roots(&self) -> bool {
        !self.roots.is_empty()
    }

    pub(crate) fn make_if_default(&self, path: &Path) -> Result<(), ErrorKind> {
        if path == self.default_folder {
            fs::create_dir_all(&self.default_folder)?;
        }
        Ok(())
    }

    /// Whether files at this real path may be used.
    pub(crate) fn check_access(&self, real: &Path) -> Result<(), ErrorKind> {
        if self.is_in_worktree(real) {
            return Ok(());
        }
        let is_open = if self.has_roots() {
            self.roots.iter().any(|root| real.starts_with(root))
        } else {
            let opened = self.opened.read();
            real.ancestors().any(|folder| opened.contains(folder))
        };
        if !is_open {
            return Err(ErrorKind::OutsideRoots);
        }
        match self.protected_ancestor(real) {
            Some(outer) => Err(ErrorKind::Protected(outer.to_owned())),
            None => Ok(()),
        }
    }

    /// The names right inside an open folder that are closed.
    pub(crate) fn protected_names_in(&self, folder: &Path) -> Vec<&OsStr> {
        self.protected
            .iter()
            .filter(|path| path.parent() == Some(folder))
            .filter_map(|path| path.file_name())
            .collect()
    }

    /// The protected folder that keeps `real` closed. A root strictly inside one opens that part of it.
    fn protected_ancestor(&self, real: &Path) -> Option<&Path> {
        let opened = |outer: &Path| {
            self.roots.iter().any(|root| real.starts_with(root) && root.starts_with(outer) && root != outer)
        };
        self.protected.iter().map(PathBuf::as_path).find(|outer| real.starts_with(outer) && !opened(outer))
    }
}

fn real_folder(path: &Path) -> Result<PathBuf, ErrorKind> {
    let real = dunce::canonicalize(path)?;
    if real.is_dir() { Ok(real) } else { Err(ErrorKind::NotAFolder) }
}

/// The real path that `path` has, or will have once it is created.
fn real_or_planned(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|known| {
        let mut real = dunce::canonicalize(known).ok()?;
        real.extend(path.strip_prefix(known).ok()?);
        Some(real)
    });
    resolved.unwrap_or_else(|| path.to_owned())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    struct Home(tempfile::TempDir);

    impl Home {
        fn with(folders: &[&str]) -> Self {
            let home = Self(tempfile::tempdir().unwrap());
            folders.iter().for_each(|folder| fs::create_dir_all(home.at(folder)).unwrap());
            home
        }

        fn at(&self, name: &str) -> PathBuf {
            dunce::canonicalize(self.0.path()).unwrap().join(name)
        }

        fn verdict(&self, roots: &[&str], protected: &[&str], cwd: &str) -> Result<PathBuf, ErrorKind> {
            let paths = |names: &[&str]| names.iter().map(|name| self.at(name)).collect();
            let folders = Folders::new(self.at(""), paths(roots), paths(protected)).unwrap();
            folders.task_folder(Some(cwd.as_ref())).map_err(|error| error.kind)
        }
    }

    #[test]
    fn paths_are_expanded_and_only_the_default_folder_is_made() {
        let home = Home::with(&["proj/src"]);
        assert_eq!(home.verdict(&[], &[], "~/proj/src/.."), Ok(home.at("proj")));
        assert_eq!(home.verdict(&["proj"], &[], "src"), Ok(home.at("proj/src")));
        assert_eq!(home.verdict(&[], &[], "~/missing"), Err(ErrorKind::NotFound));
        assert!(!home.at("missing").exists());
        assert_eq!(home.verdict(&[], &[], "."), Ok(home.at("dsh-workspace")));
    }

    #[test]
    fn roots_bind_the_real_path() {
        let home = Home::with(&["root", "root-other"]);
        symlink(home.at("root-other"), home.at("root/link")).unwrap();
        for cwd in ["~/root-other", "link", "../root-other"] {
            assert_eq!(home.verdict(&["root"], &[], cwd), Err(ErrorKind::OutsideRoots), "{cwd}");
        }
    }

    #[test]
    fn wide_and_protected_folders_are_refused() {
        let home = Home::with(&["a", ".hermes/skills", ".hermes/work/app"]);
        let protected = ["a/not/yet", ".hermes"];
        let inside = Err(ErrorKind::Protected(home.at(".hermes")));
        for cwd in ["/", "~", "~/.."] {
            assert_eq!(home.verdict(&[], &[], cwd), Err(ErrorKind::TooWide), "{cwd}");
        }
        assert_eq!(
            home.verdict(&[], &protected, "~/a"),
            Err(ErrorKind::HoldsProtected(home.at("a/not/yet")))
        );
        assert_eq!(home.verdict(&[""], &protected, ".hermes/skills"), inside);
        assert_eq!(home.verdict(&[".hermes"], &protected, "skills"), inside);
        assert_eq!(home.verdict(&[".hermes/work"], &protected, "app"), Ok(home.at(".hermes/work/app")));
    }

    #[test]
    fn a_link_to_a_protected_folder_is_protected_at_both_ends() {
        let home = Home::with(&["links", "real/dsh"]);
        symlink(home.at("real/dsh"), home.at("links/dsh")).unwrap();
        for cwd in ["~/links", "~/real", "~/links/dsh"] {
            let verdict = home.verdict(&[], &["links/dsh"], cwd);
            assert!(matches!(verdict, Err(ErrorKind::Protected(_) | ErrorKind::HoldsProtected(_))), "{cwd}");
        }
    }
}
