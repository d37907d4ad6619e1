//! Replacing paths in a folder: all of them or none, and none before its saved copy is on the disk.

use std::{
    collections::HashSet,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};

use crate::{
    scan,
    sync_batch::SyncBatch,
    tree::{self, Version, is_leaf},
};

const OWNER_WRITES: u32 = 0o200;

pub struct Step<'a> {
    pub path: &'a Path,
    pub now: Version,
    pub wanted: Version,
    /// Where the wanted bytes are.
    pub source: PathBuf,
}

impl Step<'_> {
    /// Where the wanted version waits. The name is the same on each run, so one clears up after a crash.
    fn draft(&self) -> PathBuf {
        let hash = blake3::hash(self.path.as_os_str().as_encoded_bytes());
        self.path.with_file_name(format!(".{}.tmp", &hash.to_hex()[..16]))
    }
}

/// Takes the steps, each folder's ahead of those in it. Returns whether anything went to the empty folder `saved`.
pub fn replace(dir: &Dir, steps: &[Step<'_>], saved: &Path) -> io::Result<bool> {
    let any_saved = save(dir, steps, saved)?;
    perform(dir, steps).inspect_err(|_| {
        let back = steps.iter().map(|step| Step {
            path: step.path,
            now: step.wanted.clone(),
            wanted: step.now.clone(),
            source: saved.join(step.path),
        });
        let started = back.filter(|step| {
            // A folder that has been made may not have its mode yet.
            version_at(dir, step.path).is_ok_and(|found| {
                found == step.now || found == Version::Absent || !(is_leaf(&found) || is_leaf(&step.now))
            })
        });
        let _ = perform(dir, &started.collect::<Vec<_>>());
    })?;
    Ok(any_saved)
}

/// What is at `path`. Nothing is under a file or a link.
pub fn version_at(dir: &Dir, path: &Path) -> io::Result<Version> {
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
pub fn blocking_parent<'a>(dir: &Dir, path: &'a Path) -> Option<&'a Path> {
    path.ancestors()
        .skip(1)
        .filter(|above| dir.symlink_metadata(above).is_ok_and(|found| !found.is_dir()))
        .last()
}

/// Copies what the steps replace into `saved`, safely on disk. Returns whether there was anything.
fn save(dir: &Dir, steps: &[Step<'_>], saved: &Path) -> io::Result<bool> {
    let (mut sync_batch, mut folders) = (SyncBatch::default(), HashSet::new());
    for step in steps.iter().filter(|step| is_leaf(&step.now)) {
        let copy = saved.join(step.path);
        fs::create_dir_all(copy.parent().unwrap_or(saved))?;
        // A copy is found again only if the names that lead to it are on the disk too.
        folders.extend(step.path.ancestors().skip(1).chain([Path::new("..")]));
        match &step.now {
            Version::Link(target) => symlink(target, copy)?,
            Version::File { hash, .. } => {
                let file = fs::File::create_new(copy)?;
                if tree::copy_hashing(scan::open(dir, step.path)?, &file)? != *hash {
                    return Err(changed_meanwhile(step.path));
                }
                sync_batch.add(file)?;
            }
            _ => {}
        }
    }
    folders.iter().try_for_each(|folder| sync_batch.add(fs::File::open(saved.join(folder))?))?;
    sync_batch.sync()?;
    Ok(!folders.is_empty())
}

fn changed_meanwhile(path: &Path) -> io::Error {
    io::Error::other(format!("{} is being written by someone else", path.display()))
}

/// The mode of the folder at `path`, if there is one with no link above it.
fn folder_mode(dir: &Dir, path: &Path) -> Option<u32> {
    let found = dir.symlink_metadata(Path::new(".").join(path)).ok()?;
    (found.is_dir() && blocking_parent(dir, path).is_none()).then(|| found.mode() & 0o7777)
}

/// Passes over whatever has taken the folder's place. Its sticky and set-id bits stay.
fn set_folder_mode(dir: &Dir, path: &Path, mode: u32) -> io::Result<()> {
    folder_mode(dir, path).map_or(Ok(()), |old| {
        dir.set_permissions(Path::new(".").join(path), Permissions::from_mode(old & !0o777 | mode))
    })
}

/// Takes the steps. The read-only folders that they are in, such as a module cache, are writable meanwhile.
fn perform(dir: &Dir, steps: &[Step<'_>]) -> io::Result<()> {
    let parents: HashSet<_> = steps.iter().filter_map(|step| step.path.parent()).collect();
    let read_only: Vec<_> = parents
        .into_iter()
        .filter_map(|parent| parent.ancestors().find_map(|path| Some((path, folder_mode(dir, path)?))))
        .filter(|(_, mode)| mode & OWNER_WRITES == 0)
        .collect();
    for (path, mode) in &read_only {
        let _ = set_folder_mode(dir, path, mode | OWNER_WRITES);
    }
    let written = write(dir, steps);
    for (path, mode) in &read_only {
        let _ = set_folder_mode(dir, path, *mode);
    }
    written?;
    // Modes are set last, since a folder's mode may forbid writing in it.
    steps.iter().rev().try_for_each(|step| match step.wanted {
        Version::Folder { mode } => set_folder_mode(dir, step.path, mode),
        _ => Ok(()),
    })
}

/// Removes from the inside out, then drafts from the outside in, then puts each draft in its place.
fn write(dir: &Dir, steps: &[Step<'_>]) -> io::Result<()> {
    let is_folder = |version: &Version| matches!(version, Version::Folder { .. });
    // Each path is checked once more, so that only an edit within microseconds could be replaced unsaved.
    let unchanged = |step: &Step<'_>| match version_at(dir, step.path)? {
        found if found == step.now || found == Version::Absent => Ok(found != Version::Absent),
        _ => Err(changed_meanwhile(step.path)),
    };
    for step in steps.iter().rev() {
        if is_folder(&step.now) && !is_folder(&step.wanted) && folder_mode(dir, step.path).is_some() {
            // One that holds ignored or newer files stays.
            let _ = dir.remove_dir(step.path);
        } else if is_leaf(&step.now) && !is_leaf(&step.wanted) && unchanged(step)? {
            dir.remove_file(step.path)?;
        }
    }
    let drafted = || steps.iter().filter(|step| is_leaf(&step.wanted));
    let put_in_place = |step| unchanged(step).and_then(|_| dir.rename(step.draft(), dir, step.path));
    write_drafts(dir, steps)
        .and_then(|()| drafted().try_for_each(put_in_place))
        .inspect_err(|_| drafted().for_each(|step| _ = dir.remove_file(step.draft())))
}

/// Makes the wanted folders, and a draft of each wanted file and link, safely on disk.
fn write_drafts(dir: &Dir, steps: &[Step<'_>]) -> io::Result<()> {
    let mut sync_batch = SyncBatch::default();
    for step in steps {
        let draft = step.draft();
        if is_leaf(&step.wanted) {
            dir.create_dir_all(Path::new(".").join(step.path.parent().unwrap_or(step.path)))?;
            let _ = dir.remove_file(&draft);
        }
        match &step.wanted {
            Version::Folder { .. } => dir.create_dir_all(step.path)?,
            Version::Link(target) => dir.symlink_contents(target, draft)?,
            Version::File { mode, .. } => {
                let mut file =
                    dir.open_with(draft, OpenOptions::new().write(true).create_new(true).mode(0o600))?;
                io::copy(&mut fs::File::open(&step.source)?, &mut file)?;
                file.set_permissions(Permissions::from_mode(*mode))?;
                sync_batch.add(file.into_std())?;
            }
            Version::Absent | Version::Unreadable => {}
        }
    }
    sync_batch.sync()
}
