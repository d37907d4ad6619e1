//! Gives a copy of a folder git directories of its own, in the state of the source's, which borrow its objects.
//!
//! A linked `git worktree` would share the user's branches and stash with the agent.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, File, FileTimes},
    io::{self, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::{
    Result,
    git::{self, Git},
    repo::{Repo, read_text},
    tree::Tree,
};

/// What a linked worktree takes from its repository's main git directory.
const COMMON_PARTS: [&str; 10] = [
    "config",
    "hooks",
    "info",
    "logs/refs",
    "packed-refs",
    "refs",
    "remotes",
    "reftable",
    "rr-cache",
    "shallow",
];
/// Stores of files, other work trees' directories, and the ties of a linked worktree to its repository.
const NOT_COPIED: [&str; 8] =
    ["objects", "lfs", "annex", "modules", "worktrees", "commondir", "gitdir", "locked"];
const ALTERNATES: &str = "info/alternates";
/// The copy's files have their times and sizes from the source, so its index stays valid if git looks at no more.
const SETTINGS: &str = "\n[core]\n\tcheckStat = minimal\n\ttrustCtime = false\n";
/// For a user whom git does not know, and for a folder whose commits have no repository to go to.
const STAND_IN_IDENTITY: &str = "[user]\n\tname = Harness\n\temail = harness@localhost\n";

pub struct GitCopy<'a> {
    pub git: &'a Git,
    pub source: &'a Path,
    pub copy: &'a Path,
    /// Another path to the source, which still leads there when the copy is mounted over it.
    pub original: &'a Path,
}

impl GitCopy<'_> {
    /// Returns the object stores under `original` that the copy borrows from. The copy of a folder that is no
    /// repository gets one commit.
    pub fn make(&self, tree: &Tree) -> Result<Vec<PathBuf>> {
        let (mut tops, mut stores) = (Vec::new(), Vec::new());
        find_repositories(tree, PathBuf::new(), &mut tops);
        for top in tops {
            if let Some(repo) = Repo::at(&self.source.join(&top)) {
                stores.extend(self.copy_repository(&repo, &self.copy.join(top).join(".git"))?);
            }
        }
        if !tree.is_repo {
            self.start_repository()?;
        }
        Ok(stores.into_iter().filter(|store| store.starts_with(self.original)).collect())
    }

    /// A submodule's git directory is put in its own folder, like that of any nested repository.
    fn copy_repository(&self, repo: &Repo, git_dir: &Path) -> Result<Vec<PathBuf>> {
        fs::create_dir_all(git_dir.join("objects/info"))?;
        for part in fs::read_dir(&repo.git_dir)?.flatten().map(|part| part.file_name()) {
            if !NOT_COPIED.iter().any(|name| part == *name) {
                copy_plain(&repo.git_dir.join(&part), &git_dir.join(part))?;
            }
        }
        if repo.common_dir != repo.git_dir {
            COMMON_PARTS
                .into_iter()
                .try_for_each(|name| copy_plain(&repo.common_dir.join(name), &git_dir.join(name)))?;
        }
        // A sandbox can lock the hooks only if their folder is there.
        ["hooks", "refs"].into_iter().for_each(|name| _ = fs::create_dir(git_dir.join(name)));
        // The copy's own settings must not be written through a link.
        for name in ["config", "config.worktree"] {
            let (settings, file) = (repo.own_config(name), git_dir.join(name));
            if file.is_symlink() {
                fs::remove_file(&file).and_then(|()| fs::write(&file, settings.to_bstring()))?;
            }
            let is_bare = settings.boolean("core.bare").is_ok_and(|it| it == Some(true));
            let elsewhere = settings.string("core.worktree").map(|_| "core.worktree");
            for key in elsewhere.into_iter().chain(is_bare.then_some("core.bare")) {
                let unset = [
                    OsStr::new("config"),
                    "--file".as_ref(),
                    file.as_ref(),
                    "--unset-all".as_ref(),
                    key.as_ref(),
                ];
                git::run(&mut self.git.command(self.copy, unset)?, 0..=0)?;
            }
        }
        let identity = if repo.config().has_identity { "" } else { STAND_IN_IDENTITY };
        File::options()
            .create(true)
            .append(true)
            .open(git_dir.join("config"))?
            .write_all([SETTINGS, identity].concat().as_bytes())?;

        let stores: Vec<_> = stores_of(&repo.common_dir.join("objects"))?
            .into_iter()
            .map(|store| {
                store.strip_prefix(self.source).map(|inside| self.original.join(inside)).unwrap_or(store)
            })
            .collect();
        let lines = stores.iter().flat_map(|store| [store.as_os_str().as_encoded_bytes(), b"\n"].concat());
        fs::write(git_dir.join("objects").join(ALTERNATES), lines.collect::<Vec<_>>())?;
        Ok(stores)
    }

    fn start_repository(&self) -> Result<()> {
        let git_dir = self.copy.join(".git");
        let run = |args: &str| {
            let mut command = self.git.command(self.copy, args.split(','))?;
            git::run(command.env("GIT_DIR", &git_dir).env("GIT_WORK_TREE", self.copy), 0..=1).map(drop)
        };
        run("init,--quiet,--template=,--initial-branch=main")?;
        fs::create_dir_all(git_dir.join("hooks"))?;
        File::options().append(true).open(git_dir.join("config"))?.write_all(STAND_IN_IDENTITY.as_bytes())?;
        run("add,--all,--ignore-errors")?;
        run(
            "-c,gc.auto=0,-c,maintenance.auto=false,commit,--quiet,--allow-empty,--message=The folder as it was",
        )
    }
}

fn find_repositories(tree: &Tree, path: PathBuf, found: &mut Vec<PathBuf>) {
    for node in tree.nodes.iter().filter(|node| !node.ignored) {
        if let Some(tree) = node.tree() {
            find_repositories(tree, path.join(&node.name), found);
        }
    }
    found.extend(tree.is_repo.then_some(path));
}

/// The real paths of an object store, and of those that it borrows from in turn.
fn stores_of(first: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut waiting, mut seen, mut stores) = (vec![first.canonicalize()?], HashSet::new(), Vec::new());
    while let Some(store) = waiting.pop() {
        if seen.insert(store.clone()) {
            let alternates = read_text(&store.join(ALTERNATES)).unwrap_or_default();
            waiting
                .extend(alternates.lines().filter_map(|alternate| store.join(alternate).canonicalize().ok()));
            stores.push(store);
        }
    }
    Ok(stores)
}

/// Copies what is not there yet: folders, files with their times, and links, as hooks often are. Git may be at work in
/// the source, so its locks and what vanishes are passed over.
fn copy_plain(from: &Path, to: &Path) -> io::Result<()> {
    let (Ok(found), present) = (from.symlink_metadata(), to.symlink_metadata().ok()) else { return Ok(()) };
    let copied = match present {
        // A link of an earlier part must not be written through.
        Some(present) if !(present.is_dir() && found.is_dir()) => Ok(()),
        _ if found.is_dir() => fs::create_dir_all(to).and_then(|()| {
            fs::read_dir(from)?
                .flatten()
                .try_for_each(|entry| copy_plain(&entry.path(), &to.join(entry.file_name())))
        }),
        _ if found.is_symlink() => fs::read_link(from).and_then(|target| symlink(target, to)),
        _ if !found.is_file() || from.extension().is_some_and(|it| it == "lock") => Ok(()),
        _ => fs::copy(from, to)
            .and_then(|_| File::open(to)?.set_times(FileTimes::new().set_modified(found.modified()?))),
    };
    copied.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
