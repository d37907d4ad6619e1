//! Work that a worktree has in git alone: on another branch, in a stash, in a detached commit or staged.
//!
//! Each of those writes an object, however refs and logs are set up, and looking at history writes none. So the
//! names of the object files tell, and git need not run.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};
use walkdir::WalkDir;

use crate::{
    Result, baseline,
    changes::Changes,
    stored,
    tree::{Tree, Version},
};

/// In a task's record: the objects that its worktree started with. It is also the sign that it has one.
pub const INITIAL_OBJECTS: &str = "objects";
const GIT: &str = ".git";

/// Notes in `record` what the new worktree `copy` has.
pub fn note_start(record: &Path, copy: &Path, tree: &Tree) -> Result<()> {
    // The copy of a repository borrows all of its objects.
    let known: io::Result<Vec<_>> = objects(&copy.join(GIT)).take_while(|_| !tree.is_repo).collect();
    stored::save(&record.join(INITIAL_OBJECTS), &known?)
}

/// The git directories in `copy` that have new objects, or cannot be read. Ignored folders are not searched.
pub fn git_dirs_with_work(record: &Path, copy: &Path) -> Vec<PathBuf> {
    let known: HashSet<OsString> = stored::load(&record.join(INITIAL_OBJECTS)).unwrap_or_default();
    let is_new = |object: io::Result<OsString>| !object.is_ok_and(|object| known.contains(&object));
    let has_work = |git_dir: &PathBuf| {
        let git_dir = copy.join(git_dir);
        // A link may have taken the place of a folder, and what it leads to is not the worktree's.
        git_dir.canonicalize().is_ok_and(|real| real == git_dir) && objects(&git_dir).any(is_new)
    };
    folders(record).into_iter().map(|folder| folder.join(GIT)).filter(has_work).collect()
}

/// Moves each of `git_dirs` to the same path under `kept`, or none of them.
pub fn keep(git_dirs: &[PathBuf], copy: &Dir, kept: &Path) -> io::Result<()> {
    fs::create_dir_all(kept)?;
    let to = Dir::open_ambient_dir(kept, ambient_authority())?;
    git_dirs.iter().enumerate().try_for_each(|(moved, git_dir)| {
        fs::create_dir_all(kept.join(git_dir.parent().unwrap_or(git_dir)))
            .and_then(|()| copy.rename(git_dir, &to, git_dir))
            .inspect_err(|_| git_dirs[..moved].iter().for_each(|back| _ = to.rename(back, copy, back)))
    })
}

/// The top of the worktree, the folders that it started with, and those that it had at its last comparison.
fn folders(record: &Path) -> BTreeSet<PathBuf> {
    let start = baseline::linked(record).map(|start| start.root).unwrap_or_default();
    let old = start.walk().filter(|(_, node)| !node.ignored && node.tree().is_some()).map(|(path, _)| path);
    let changes = Changes::load(record).map(|changes| changes.list).unwrap_or_default();
    let new = changes.into_iter().filter(|change| matches!(change.after, Version::Folder { .. }));
    old.chain(new.map(|change| change.path.into())).chain([PathBuf::new()]).collect()
}

/// The loose objects and packs in a git directory, those of its submodules too.
fn objects(git_dir: &Path) -> impl Iterator<Item = io::Result<OsString>> + use<> {
    let is_object = |path: &Path| {
        path.parent().is_some_and(|part| {
            !part.ends_with("info") && part.parent().is_some_and(|it| it.ends_with("objects"))
        })
    };
    WalkDir::new(git_dir).follow_root_links(false).min_depth(1).into_iter().filter_map(move |entry| {
        match entry {
            Ok(entry) => {
                (entry.file_type().is_file() && is_object(entry.path())).then(|| Ok(entry.into_path().into()))
            }
            Err(error) => Some(Err(error.into())),
        }
    })
}
