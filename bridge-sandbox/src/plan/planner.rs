//! Adds paths to a view, following only the links that no task can have made.

use std::path::{Path, PathBuf};

use bridge_fs_jail::Jail;

use super::system;
use crate::{
    error::{Error, Result},
    links,
    policy::{Access, View},
    settings::Settings,
};

/// A view in the making, and what is needed to judge what goes into it.
pub struct Planner<'a> {
    pub view: View,
    pub jail: &'a Jail,
    pub home: PathBuf,
    /// Where this task or an earlier one can have written.
    pub untrusted: Vec<PathBuf>,
}

impl Planner<'_> {
    pub fn is_trusted(&self, real: &Path) -> bool {
        !self.untrusted.iter().any(|folder| real.starts_with(folder))
    }

    pub fn resolve(&self, path: &Path) -> Option<links::Resolved> {
        links::resolve(path, &|link| self.is_trusted(link))
    }

    /// Where a path leads in the sandbox, which has only those of the user's links that are in the view.
    pub fn resolve_inside(&self, path: &Path) -> PathBuf {
        path.iter().fold(PathBuf::new(), |so_far, name| {
            let path = so_far.join(name);
            let is_the_hosts =
                self.view.shows(&path) || matches!(self.view.access(&path), Some(Access::Link(_)));
            if is_the_hosts { self.jail.folders().resolve(&path) } else { path }
        })
    }

    /// Callers and agents name a project by the user's shortcut to it, such as `~/work`.
    pub fn add_shortcuts_to(&mut self, folder: &Path) {
        let entries = self.home.read_dir().into_iter().flatten().flatten();
        for link in
            entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink())).map(|it| it.path())
        {
            if self.resolve(&link).is_some_and(|it| folder.starts_with(it.real)) {
                self.add_links(&link);
            }
        }
    }

    /// The real path, after the links on the way to it have been put in the view.
    pub fn add_links(&mut self, path: &Path) -> Option<PathBuf> {
        let links::Resolved { real, links } = self.resolve(path)?;
        links.into_iter().for_each(|(link, target)| self.view.set(link, Access::Link(target)));
        Some(real)
    }

    /// Lets in something that was found and not asked for. What is missing, too wide or sensitive stays out.
    pub fn add(&mut self, path: &Path, access: Access) {
        if (access == Access::Cache || path.exists())
            && let Some(real) = self.add_links(path)
            && !self.home.starts_with(&real)
            && !system::is_shared_by_all(&real)
            && !self.jail.is_sensitive_folder(&real)
        {
            self.view.set(real, access);
        }
    }

    /// Skills are often links to where they are developed.
    pub fn add_with_linked_entries(&mut self, path: &Path, secret: &[PathBuf]) {
        self.add(path, Access::Read);
        for entry in path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            let is_open =
                |real: &Path| !secret.iter().any(|it| real.starts_with(it)) && !self.jail.is_sensitive(real);
            if entry.is_symlink() && self.resolve(&entry).is_some_and(|it| is_open(&it.real)) {
                self.add(&entry, Access::Read);
            }
        }
    }

    pub fn add_private(&mut self, folder: &Path) {
        if let Some(real) = self.add_links(folder).filter(|real| real.parent().is_some()) {
            self.view.set(real, Access::Private);
        }
    }

    pub fn add_from_settings(&mut self, path: &Path, access: Access) -> Result<()> {
        let why = "the settings name it, but a link on its way could be a task's work; name the real path";
        let real = self.add_links(path).ok_or_else(|| Error::path(path, why))?;
        // A socket that is missing now belongs to a server that is not running.
        if real.exists() {
            self.view.set(real, access);
        }
        Ok(())
    }

    /// A program that runs outside the sandbox, which therefore must not be one that a task left on `PATH`.
    pub fn find_program(&self, name: &str, settings: &Settings) -> Option<PathBuf> {
        let candidates = which::which_in_all(name, settings.env.get("PATH"), "/").ok()?;
        candidates.into_iter().find(|path| self.resolve(path).is_some_and(|it| self.is_trusted(&it.real)))
    }
}
