//! Looks at this machine and a task's folder, and writes down the task's [`Policy`].
//!
//! No grant comes from a file that a task can write: a link is followed only where no task has worked.

mod environment;
mod planner;
mod repository;
mod system;
mod toolchains;

use std::{os::unix::fs::MetadataExt, path::Path};

use bridge_core::files::Worktree;
use bridge_fs_jail::Jail;

use self::{planner::Planner, repository::Repository};
use crate::{
    error::{Error, Result},
    policy::{Access, Host, Hosts, PROXY_PORT, Policy, View},
    readable::Readable,
    settings::{Settings, Task},
    tool_settings::{self, Source},
};

pub fn policy(settings: &Settings, jail: &Jail, task: &Task) -> Result<Policy> {
    let home = jail.folders().resolve(&settings.jail.home);
    let worktree = task.worktree.as_ref();
    let repository = repository_of(settings, jail, &task.folder)
        .filter(|it| worktree.is_none_or(|copy| copy.project == it.top));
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
    if let Some(repository) = &repository {
        match worktree {
            Some(_) => repository.lend(&mut planner.view),
            None => repository.lock(&mut planner.view),
        }
    }
    if let Some(Worktree { project, copy, stores, .. }) = worktree {
        planner.view.set(copy, Access::Link(project.clone()));
        stores.iter().for_each(|store| planner.view.set(store, Access::Read));
        planner.view.set(project.join(".git"), Access::Write);
        planner.view.lock(&project.join(".git/hooks"));
    }
    for path in settings.jail.installed.iter().chain([&settings.program]).filter(|path| path.exists()) {
        planner.view.lock(&jail.folders().resolve(path));
    }
    for path in &task.read {
        let readable = Readable::judge(jail, path, &planner.view, &|link| planner.is_trusted(link))?;
        if let Some(readable) = readable {
            readable.add_to(&mut planner.view);
        }
        planner.add_links(&jail.folders().expand(path));
    }

    let settings_files = tools.files.into_iter();
    let settings_files =
        settings_files.map(|(file, text)| (planner.resolve_inside(&home.join(file)), text)).collect();
    let indexes = tools.indexes.iter().filter_map(|index| Host::of_url(index).ok()).collect();
    let hosts =
        Hosts { indexes, upstream: environment::proxy_variables(&variables), ..hosts(settings, task)? };
    let owner = worktree
        .map_or(&task.folder, |it| &it.copy)
        .metadata()
        .map(|it| (it.uid(), it.gid()))
        .map_err(|error| Error::path(&task.folder, error))?;
    Ok(Policy {
        view: planner.view,
        hosts,
        shared_folder: worktree.is_none().then(|| task.folder.clone()),
        worktree: task.worktree.clone(),
        settings_files,
        missing_build_folders,
        confined_env: environment::confined(settings, &variables, &tools.env, &home),
        full_access_env: environment::full_access(settings, &variables, &tools.env),
        owner: Some(owner).filter(|(user, _)| *user != 0 && rustix::process::geteuid().is_root()),
        repository: worktree
            .map(|it| it.copy.clone())
            .or(repository.map(|it| it.common_dir))
            .unwrap_or_else(|| task.folder.clone()),
        jail: settings.jail.clone(),
        program: settings.program.clone(),
        home,
        bubblewrap,
        git,
    })
}

/// The repository around `folder`, if its top passes as a task's folder would.
pub fn repository_of(settings: &Settings, jail: &Jail, folder: &Path) -> Option<Repository> {
    let folders = jail.folders().clone().with_worktrees(&settings.worktrees);
    Repository::around(folder).filter(|repository| folders.task_folder(Some(&repository.top)).is_ok())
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
