//! Looks at this machine and a task's folder, and writes down the task's [`Policy`].
//!
//! No grant comes from a file that a task can write: a link is followed only where no task has worked.

mod environment;
mod repository;
mod system;
mod toolchains;

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bridge_fs_jail::Jail;

use self::repository::Repository;
use crate::{
    error::{Error, Result},
    links,
    policy::{Access, Host, Hosts, PROXY_PORT, Policy, View},
    readable::Readable,
    settings::{Settings, Task},
    tool_settings::{self, Source},
};

/// A view in the making, and what is needed to judge what goes into it.
struct Planner<'a> {
    view: View,
    jail: &'a Jail,
    home: PathBuf,
    /// Where this task or an earlier one can have written.
    untrusted: Vec<PathBuf>,
}

pub fn policy(settings: &Settings, jail: &Jail, task: &Task) -> Result<Policy> {
    let home = jail.folders().resolve(&settings.jail.home);
    let may_see = |top: &Path| {
        let folders = jail.folders().clone().with_worktrees(&settings.worktrees);
        folders.task_folder(Some(top)).is_ok()
    };
    let repository = Repository::around(&task.folder).filter(|repository| may_see(&repository.top));
    let top = repository.as_ref().map_or(&task.folder, |repository| &repository.top);
    let untrusted = [&task.earlier_folders[..], &settings.write, std::slice::from_ref(top)].concat();
    let mut planner = Planner { view: View::default(), jail, home: home.clone(), untrusted };

    let variables = environment::of_user(settings, task);
    let [bubblewrap, git] = ["bwrap", "git"].map(|name| planner.find_program(name, settings));
    let tools = tool_settings::read(&Source {
        home: &home,
        env: &variables,
        git: git.as_deref(),
        git_dir: repository.as_ref().map(|repository| &*repository.git_dir),
        proxy_port: PROXY_PORT,
        is_trusted: &|file| planner.resolve(file).is_some_and(|it| planner.is_trusted(&it.real)),
    });

    let named = settings.read.iter().chain(&settings.write).map(|path| jail.folders().resolve(path));
    let git_folder = repository.iter().map(|repository| repository.common_dir.clone());
    system::add(&mut planner.view, &named.chain(git_folder).chain([top.clone()]).collect::<Vec<_>>());
    planner.view.set("/tmp", Access::Private);
    planner.add_private(&settings.jail.home);
    toolchains::add(&mut planner, &variables);
    for folder in
        tools.private_folders.iter().filter(|folder| !jail.folders().resolve(folder).starts_with(top))
    {
        planner.add_private(folder);
    }
    tools.readable.iter().for_each(|path| planner.add(path, Access::Read));
    tools.caches.iter().for_each(|path| planner.add(path, Access::Cache));
    for (paths, access) in [
        (&settings.read, Access::Read),
        (&settings.write, Access::Write),
        (&settings.sockets, Access::Socket),
    ] {
        paths.iter().try_for_each(|path| planner.add_from_settings(path, access.clone()))?;
    }
    let secret: Vec<_> = settings.jail.secret.iter().map(|path| jail.folders().resolve(path)).collect();
    secret.iter().for_each(|path| planner.view.close(path));

    // What follows may lie inside a closed folder: the agent's skills, and a worktree.
    task.agent_files.iter().for_each(|path| planner.add_with_linked_entries(path, &secret));
    let missing_build_folders =
        repository.as_ref().map(|it| it.add(&mut planner, &task.folder, &secret)).unwrap_or_default();
    planner.view.set(&task.folder, Access::Write);
    planner.add_shortcuts_to(&task.folder);
    repository.iter().for_each(|repository| repository.lock(&mut planner.view));
    for path in settings.jail.installed.iter().chain([&settings.program]).filter(|path| path.exists()) {
        planner.view.lock(&jail.folders().resolve(path));
    }
    for path in &task.read {
        let readable = Readable::judge(jail, path, &planner.view, &|link| planner.is_trusted(link))?;
        readable.iter().for_each(|readable| readable.add_to(&mut planner.view));
        planner.add_links(&jail.folders().expand(path));
    }

    let settings_files = tools.files.into_iter();
    let settings_files =
        settings_files.map(|(file, text)| (planner.resolve_inside(&home.join(file)), text)).collect();
    let indexes = tools.indexes.iter().filter_map(|index| Host::of_url(index).ok()).collect();
    let hosts =
        Hosts { indexes, upstream: environment::proxy_variables(&variables), ..hosts(settings, task)? };
    let owner = task
        .folder
        .metadata()
        .map(|it| (it.uid(), it.gid()))
        .map_err(|error| Error::path(&task.folder, error))?;
    Ok(Policy {
        view: planner.view,
        hosts,
        settings_files,
        missing_build_folders,
        confined_env: environment::confined(settings, &variables, &tools.env, &home),
        full_access_env: environment::full_access(settings, &variables, &tools.env),
        owner: Some(owner).filter(|(user, _)| *user != 0 && rustix::process::geteuid().is_root()),
        repository: repository.map_or_else(|| task.folder.clone(), |repository| repository.common_dir),
        jail: settings.jail.clone(),
        program: settings.program.clone(),
        home,
        bubblewrap,
        git,
    })
}

/// The hosts of the settings and of the task, if the task may have its own.
pub fn hosts(settings: &Settings, task: &Task) -> Result<Hosts> {
    let hosts = Hosts {
        standing: settings.hosts.clone(),
        may_grant_any: settings.may_grant_any_host,
        closed_ports: settings.closed_port.into_iter().chain(task.closed_port).collect(),
        ..Hosts::default()
    };
    task.hosts.iter().try_for_each(|entry| hosts.check_grant(entry))?;
    Ok(Hosts { granted: task.hosts.clone(), ..hosts })
}

impl Planner<'_> {
    fn is_trusted(&self, real: &Path) -> bool {
        !self.untrusted.iter().any(|folder| real.starts_with(folder))
    }

    fn resolve(&self, path: &Path) -> Option<links::Resolved> {
        links::resolve(path, &|link| self.is_trusted(link))
    }

    /// Where a path leads in the sandbox, which has only those of the user's links that are in the view.
    fn resolve_inside(&self, path: &Path) -> PathBuf {
        path.iter().fold(PathBuf::new(), |so_far, name| {
            let path = so_far.join(name);
            let is_the_hosts =
                self.view.shows(&path) || matches!(self.view.access(&path), Some(Access::Link(_)));
            if is_the_hosts { self.jail.folders().resolve(&path) } else { path }
        })
    }

    /// Callers and agents name a project by the user's shortcut to it, such as `~/work`.
    fn add_shortcuts_to(&mut self, folder: &Path) {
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
    fn add_links(&mut self, path: &Path) -> Option<PathBuf> {
        let links::Resolved { real, links } = self.resolve(path)?;
        links.into_iter().for_each(|(link, target)| self.view.set(link, Access::Link(target)));
        Some(real)
    }

    /// Lets in something that was found and not asked for. What is missing, too wide or sensitive stays out.
    fn add(&mut self, path: &Path, access: Access) {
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
    fn add_with_linked_entries(&mut self, path: &Path, secret: &[PathBuf]) {
        self.add(path, Access::Read);
        for entry in path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            let is_open =
                |real: &Path| !secret.iter().any(|it| real.starts_with(it)) && !self.jail.is_sensitive(real);
            if entry.is_symlink() && self.resolve(&entry).is_some_and(|it| is_open(&it.real)) {
                self.add(&entry, Access::Read);
            }
        }
    }

    fn add_private(&mut self, folder: &Path) {
        if let Some(real) = self.add_links(folder).filter(|real| real.parent().is_some()) {
            self.view.set(real, Access::Private);
        }
    }

    fn add_from_settings(&mut self, path: &Path, access: Access) -> Result<()> {
        let why = "the settings name it, but a link on its way could be a task's work; name the real path";
        let real = self.add_links(path).ok_or_else(|| Error::path(path, why))?;
        // A socket that is missing now belongs to a server that is not running.
        if real.exists() {
            self.view.set(real, access);
        }
        Ok(())
    }

    /// A program that runs outside the sandbox, which therefore must not be one that a task left on `PATH`.
    fn find_program(&self, name: &str, settings: &Settings) -> Option<PathBuf> {
        let candidates = which::which_in_all(name, settings.env.get("PATH"), "/").ok()?;
        candidates.into_iter().find(|path| self.resolve(path).is_some_and(|it| self.is_trusted(&it.real)))
    }
}
