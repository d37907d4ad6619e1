//! Making a task's changes in a folder, or their reverse: all or nothing, and losing no other edit.
//!
//! Everything is planned first. Then all that will be replaced is saved, and only then is anything written.
//! Each file is replaced in one step, and a path that is already right is skipped, so a run that a crash cut
//! short is finished by running it again.

use std::{
    collections::HashSet,
    fs,
    io::{self, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};

use crate::{
    Result,
    changes::{Change, Changes},
    git::{self, Git},
    scan::{self, MAX_KEPT_BYTES},
    tree::{self, Version},
};

/// What came of an undo or an apply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// All of it was done.
    Done {
        /// How many files were written or removed.
        files: usize,
        /// A folder that has the files as they were just before, if any were replaced.
        saved: Option<PathBuf>,
    },
    /// Nothing was changed.
    Conflicts(Vec<Conflict>),
}

/// A path that stands in the way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The path, from the task's folder.
    pub path: PathBuf,
    /// Why, in words.
    pub why: &'static str,
}

struct Step<'a> {
    path: &'a Path,
    now: Version,
    wanted: Version,
    /// Where the wanted bytes are.
    source: PathBuf,
}

struct Transplant<'a> {
    git: &'a Git,
    changes: &'a Changes,
    dir: &'a Dir,
    from: usize,
    merges: tempfile::TempDir,
}

/// Turns the side `from` of each change into the other side.
pub fn transplant(git: &Git, changes: &Changes, dir: &Dir, from: usize) -> Result<Outcome> {
    let transplant = Transplant { git, changes, dir, from, merges: tempfile::tempdir_in(&changes.folder)? };
    let (mut steps, mut conflicts) = (Vec::new(), Vec::new());
    for change in &changes.list {
        match transplant.plan(change)? {
            Ok(step) => steps.extend(step),
            Err(why) => conflicts.push(Conflict { path: change.path.clone().into(), why }),
        }
    }
    conflicts.extend(obstacles(dir, &steps)?);
    if !conflicts.is_empty() {
        return Ok(Outcome::Conflicts(conflicts));
    }

    let saved = tempfile::Builder::new().prefix("replaced-").tempdir_in(&changes.folder)?.keep();
    let mut any_saved = false;
    for step in &steps {
        any_saved |= save(dir, step, &saved.join(step.path))?;
    }
    let (forth, back): (Vec<_>, Vec<_>) = steps
        .iter()
        .map(|step| {
            (
                step,
                Step {
                    path: step.path,
                    now: step.wanted.clone(),
                    wanted: step.now.clone(),
                    source: saved.join(step.path),
                },
            )
        })
        .unzip();
    if let Err(error) = perform(dir, &forth) {
        let started = back.iter().filter(|step| {
            // A folder that has been made may not have its mode yet.
            version_at(dir, step.path).is_ok_and(|found| {
                found == step.now || found == Version::Absent || !(is_leaf(&found) || is_leaf(&step.now))
            })
        });
        perform(dir, &started.collect::<Vec<_>>()).ok();
        return Err(error.into());
    }
    let files = steps.iter().filter(|step| is_leaf(&step.now) || is_leaf(&step.wanted)).count();
    Ok(Outcome::Done { files, saved: any_saved.then_some(saved) })
}

fn is_leaf(version: &Version) -> bool {
    !matches!(version, Version::Absent | Version::Folder { .. })
}

impl<'a> Transplant<'a> {
    fn plan(&self, change: &'a Change) -> Result<std::result::Result<Option<Step<'a>>, &'static str>> {
        let (path, to) = (Path::new(&change.path), 1 - self.from);
        let (base, wanted, now) =
            (&change.versions[self.from], change.versions[to].clone(), version_at(self.dir, path)?);
        let mut step = Step { path, now, wanted, source: self.changes.copy_of(change, to) };
        if [base, &step.wanted, &step.now].contains(&&Version::Unreadable) {
            return Ok(Err("it cannot be read, or could not be"));
        }
        // A folder's mode is not worth a conflict, and neither is one that has been made or removed since.
        if step.now == step.wanted
            || (step.now != *base && ![base, &step.wanted, &step.now].into_iter().any(is_leaf))
        {
            return Ok(Ok(None));
        }
        if let Version::File { hash, .. } = &step.wanted
            && fs::File::open(&step.source).and_then(|kept| tree::copy_hashing(kept, io::sink())).ok()
                != Some(*hash)
        {
            return Ok(Err("the version to restore was too large to keep, or is damaged"));
        }
        match (base, &step.now, &step.wanted) {
            _ if step.now == *base => {}
            (
                Version::File { mode: old, hash: base },
                Version::File { mode: ours, hash: now },
                Version::File { mode: theirs, hash: wanted },
            ) => {
                let mode = if old == theirs { *ours } else { *theirs };
                if ours != old && ours != &mode {
                    return Ok(Err("its mode has been changed since"));
                }
                let hash = if now == base || now == wanted {
                    Some(*wanted)
                } else {
                    self.merge(change, &mut step.source)?
                };
                let Some(hash) = hash else { return Ok(Err("the same lines have been changed since")) };
                step.wanted = Version::File { mode, hash };
            }
            (_, Version::Absent, _) => return Ok(Err("it has been deleted since")),
            _ => return Ok(Err("it has been changed since")),
        }
        Ok(Ok(Some(step).filter(|step| step.now != step.wanted)))
    }

    /// Merges the file as it is now with `source`, and points `source` at the result.
    fn merge(&self, change: &Change, source: &mut PathBuf) -> Result<Option<blake3::Hash>> {
        let (mut copy, merged) =
            tempfile::NamedTempFile::new_in(&self.merges)?.keep().map_err(|error| error.error)?;
        let (base, mut now) =
            (self.changes.copy_of(change, self.from), scan::open(self.dir, change.path.as_ref())?);
        if now.metadata()?.len() > MAX_KEPT_BYTES || !base.exists() {
            return Ok(None);
        }
        io::copy(&mut now, &mut copy)?;
        let mut merge = self.git.command(&self.changes.folder, ["merge-file", "--quiet", "--"])?;
        // It exits with the number of conflicts, and with 255 for a binary file.
        if git::output(merge.args([&merged, &base, source]), 255)?.1 != 0 {
            return Ok(None);
        }
        *source = merged;
        Ok(Some(tree::copy_hashing(fs::File::open(source)?, io::sink())?))
    }
}

/// What is at `path`. Nothing is under a file or a link.
fn version_at(dir: &Dir, path: &Path) -> io::Result<Version> {
    if blocking_parent(dir, path).is_some() {
        return Ok(Version::Absent);
    }
    let look = || {
        let found = dir.symlink_metadata(path)?;
        let mode = found.mode() & 0o777;
        Ok::<_, io::Error>(match found.file_type() {
            kind if kind.is_dir() => Version::Folder { mode },
            kind if kind.is_symlink() => Version::Link(dir.read_link_contents(path)?.into()),
            kind if kind.is_file() => {
                Version::File { mode, hash: tree::copy_hashing(scan::open(dir, path)?, io::sink())? }
            }
            _ => Version::Unreadable,
        })
    };
    look().or_else(|error| match error.kind() {
        io::ErrorKind::NotFound => Ok(Version::Absent),
        io::ErrorKind::PermissionDenied => Ok(Version::Unreadable),
        _ => Err(error),
    })
}

/// The outermost name above `path` that is there but is not a folder.
fn blocking_parent<'a>(dir: &Dir, path: &'a Path) -> Option<&'a Path> {
    path.ancestors()
        .skip(1)
        .filter(|above| dir.symlink_metadata(above).is_ok_and(|found| !found.is_dir()))
        .last()
}

/// Paths that cannot be written for what is above them or, if they are folders, in them.
fn obstacles(dir: &Dir, steps: &[Step<'_>]) -> io::Result<Vec<Conflict>> {
    let leaving: HashSet<_> = steps
        .iter()
        .filter(|step| !is_leaf(&step.wanted) && step.now != Version::Absent)
        .map(|step| step.path)
        .collect();
    let mut conflicts = Vec::new();
    for step in steps.iter().filter(|step| step.wanted != Version::Absent) {
        if blocking_parent(dir, step.path).is_some_and(|above| !leaving.contains(above)) {
            conflicts.push(Conflict {
                path: step.path.into(),
                why: "a file or link now stands where its folder was",
            });
        } else if is_leaf(&step.wanted)
            && matches!(step.now, Version::Folder { .. })
            && !empties(dir, step.path, &leaving)?
        {
            conflicts
                .push(Conflict { path: step.path.into(), why: "it is now a folder with other files in it" });
        }
    }
    Ok(conflicts)
}

fn empties(dir: &Dir, folder: &Path, leaving: &HashSet<&Path>) -> io::Result<bool> {
    for entry in dir.read_dir(folder)? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if !leaving.contains(&*path) || (entry.file_type()?.is_dir() && !empties(dir, &path, leaving)?) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Copies what a step replaces to `copy`, safely on disk. Returns whether there was anything.
fn save(dir: &Dir, step: &Step<'_>, copy: &Path) -> io::Result<bool> {
    let make_room = || fs::create_dir_all(copy.parent().unwrap_or(copy));
    match &step.now {
        Version::Link(target) => make_room().and_then(|()| symlink(target, copy))?,
        Version::File { hash, .. } => {
            let file = make_room().and_then(|()| fs::File::create_new(copy))?;
            if tree::copy_hashing(scan::open(dir, step.path)?, &file)? != *hash {
                return Err(changed_meanwhile(step.path));
            }
            file.sync_data()?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

fn changed_meanwhile(path: &Path) -> io::Error {
    io::Error::other(format!("{} is being written by someone else", path.display()))
}

/// Removes from the inside out, then writes from the outside in.
fn perform(dir: &Dir, steps: &[&Step<'_>]) -> io::Result<()> {
    let is_folder = |version: &Version| matches!(version, Version::Folder { .. });
    // A last look, so that only an edit within microseconds could be replaced unsaved.
    let unchanged = |step: &Step<'_>| match version_at(dir, step.path)? {
        found if found == step.now || found == Version::Absent => Ok(found != Version::Absent),
        _ => Err(changed_meanwhile(step.path)),
    };
    for step in steps.iter().rev() {
        if is_folder(&step.now) && !is_folder(&step.wanted) {
            // One that holds ignored or newer files stays.
            let _ = dir.remove_dir(step.path);
        } else if is_leaf(&step.now) && !is_leaf(&step.wanted) && unchanged(step)? {
            dir.remove_file(step.path)?;
        }
    }
    for step in steps {
        if is_folder(&step.wanted) {
            dir.create_dir_all(step.path)?;
        } else if is_leaf(&step.wanted) {
            let parent = step.path.parent().unwrap_or(step.path);
            dir.create_dir_all(Path::new(".").join(parent))?;
            let draft = parent.join(format!(
                ".{}.tmp",
                &blake3::hash(step.source.as_os_str().as_encoded_bytes()).to_hex()[..16]
            ));
            let _ = dir.remove_file(&draft);
            let replace = write(dir, &draft, step)
                .and_then(|()| unchanged(step))
                .and_then(|_| dir.rename(&draft, dir, step.path));
            replace.inspect_err(|_| _ = dir.remove_file(&draft))?;
        }
    }
    // Last, since a folder's mode may forbid writing in it.
    steps.iter().rev().try_for_each(|step| match step.wanted {
        Version::Folder { mode } => dir.set_permissions(step.path, Permissions::from_mode(mode)),
        _ => Ok(()),
    })
}

fn write(dir: &Dir, draft: &Path, step: &Step<'_>) -> io::Result<()> {
    match &step.wanted {
        Version::File { mode, .. } => {
            let mut file =
                dir.open_with(draft, OpenOptions::new().write(true).create_new(true).mode(0o600))?;
            io::copy(&mut fs::File::open(&step.source)?, &mut file)?;
            file.flush()?;
            file.set_permissions(Permissions::from_mode(*mode))?;
            file.sync_data()
        }
        Version::Link(target) => dir.symlink_contents(target, draft),
        _ => Ok(()),
    }
}
