//! A private copy of a folder, in which the agent's own git works.
//!
//! A linked `git worktree` would keep its index outside the folder, where a confined agent cannot write. So
//! the copy gets a git directory of its own that borrows the source's objects.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs, io,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use cap_std::fs::Dir;
use rayon::prelude::*;

use crate::{
    Result,
    baseline::Pack,
    git::{self, Git},
    handle,
    repo::{Repo, read_text},
    tree::{Content, Node, Tree},
};

/// What a git directory needs for `status`, `log`, `add` and `commit`. Hooks are left behind.
const SHARED_PARTS: [&str; 6] = ["config", "info", "packed-refs", "refs", "reftable", "shallow"];
const ALTERNATES: &str = "info/alternates";

/// Writes the files of a snapshot of `source` into the empty folder `copy`.
pub fn fill(copy: &Path, path: &Path, tree: &Tree, pack: &Pack, source: &Dir) -> Result<()> {
    tree.nodes
        .par_iter()
        .filter(|node| !(node.ignored && bridge_core::files::is_dependency_folder(&node.name)))
        .try_for_each(|Node { name, mode, content, .. }| {
            let (path, target) = (path.join(name), copy.join(path).join(name));
            match content {
                Content::Link(destination) => return Ok(symlink(destination, &target)?),
                Content::Folder(tree) => fs::create_dir(&target)
                    .map_err(Into::into)
                    .and_then(|()| fill(copy, &path, tree, pack, source))?,
                Content::File(file) if file.hash.is_some() => match pack.read(file)? {
                    Some(bytes) => fs::write(&target, bytes)?,
                    None => {
                        _ = io::copy(&mut handle::open(source, &path)?, &mut fs::File::create_new(&target)?)?
                    }
                },
                Content::File(_) | Content::Unreadable => return Ok(()),
            }
            Ok(fs::set_permissions(&target, fs::Permissions::from_mode(*mode))?)
        })
}

/// The copy of a repository gets its history and index. That of any other folder gets one commit.
pub fn add_git(git: &Git, copy: &Path, source: &Path) -> Result<()> {
    let git_dir = copy.join(".git");
    let configure = |args: &[&str]| {
        let mut config =
            git.command(copy, [OsStr::new("config"), "--file".as_ref(), git_dir.join("config").as_ref()])?;
        // Git exits with 5 when it is told to unset a key that is not set.
        git::run(config.args(args), 0..=5).map(drop)
    };
    let identify = || {
        // Only files are applied, never commits, so it does not matter whose they are.
        configure(&["--replace-all", "user.name", "Harness"])?;
        configure(&["--replace-all", "user.email", "harness@localhost"])?;
        configure(&["--replace-all", "commit.gpgSign", "false"])
    };
    let Some(repo) = Repo::at(source) else {
        let run = |args: &[&str]| {
            git::run(git.command(copy, args)?.env("GIT_DIR", &git_dir).env("GIT_WORK_TREE", copy), 0..=0)
        };
        run(&["init", "--quiet", "--template=", "--initial-branch=main"])?;
        identify()?;
        run(&["add", "--all"])?;
        let commit = [
            "-c",
            "gc.auto=0",
            "-c",
            "maintenance.auto=false",
            "commit",
            "--quiet",
            "--allow-empty",
            "--message=The folder as it was",
        ];
        return run(&commit).map(drop);
    };

    ["objects/info", "refs"].into_iter().try_for_each(|name| fs::create_dir_all(git_dir.join(name)))?;
    SHARED_PARTS
        .into_iter()
        .try_for_each(|name| copy_plain(&repo.common_dir.join(name), &git_dir.join(name)))?;
    for part in fs::read_dir(&repo.git_dir)?.flatten() {
        if part
            .file_name()
            .to_str()
            .is_some_and(|name| matches!(name, "HEAD" | "index") || name.starts_with("sharedindex."))
        {
            copy_plain(&part.path(), &git_dir.join(part.file_name()))?;
        }
    }
    share_objects(&repo.common_dir.join("objects"), &git_dir.join("objects"))?;
    configure(&["--unset-all", "core.worktree"])?;
    configure(&["--replace-all", "core.bare", "false"])?;
    identify()
}

/// Lets `to` have the objects of `from`, and those that `from` borrows in turn.
fn share_objects(from: &Path, to: &Path) -> io::Result<()> {
    let (mut waiting, mut seen, mut borrowed) = (vec![from.canonicalize()?], HashSet::new(), Vec::new());
    while let Some(store) = waiting.pop() {
        if !seen.insert(store.clone()) {
            continue;
        }
        let alternates = read_text(&store.join(ALTERNATES)).unwrap_or_default();
        waiting.extend(alternates.lines().filter_map(|alternate| store.join(alternate).canonicalize().ok()));
        if !store.starts_with("/tmp") {
            borrowed.extend([store.as_os_str().as_encoded_bytes(), b"\n"].concat());
            continue;
        }
        // The sandbox has a /tmp of its own, so nothing can be borrowed from there.
        for part in fs::read_dir(&store)?.flatten().map(|part| part.file_name()) {
            if part == "pack" || part.len() == 2 {
                copy_plain(&store.join(&part), &to.join(&part))?;
            }
        }
    }
    fs::write(to.join(ALTERNATES), borrowed)
}

/// Copies regular files and folders that are not there yet, and passes over all else.
fn copy_plain(from: &Path, to: &Path) -> io::Result<()> {
    match fs::symlink_metadata(from) {
        Ok(found) if found.is_file() && !to.exists() => fs::copy(from, to).map(drop),
        Ok(found) if found.is_dir() => {
            fs::create_dir_all(to)?;
            fs::read_dir(from)?
                .flatten()
                .try_for_each(|entry| copy_plain(&entry.path(), &to.join(entry.file_name())))
        }
        _ => Ok(()),
    }
}
