//! Replacing paths in a folder, none before its saved copy is on the disk.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use cap_std::fs::{
    Dir, FileTypeExt, Metadata, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt,
};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::{
    attributes, handle,
    sync_batch::SyncBatch,
    tree::{self, Version, is_leaf},
};

const OWNER_WRITES: u32 = 0o200;

/// The order of its fields is part of the rollback file's format.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub path: OsString,
    pub now: Version,
    pub wanted: Version,
    /// Where the wanted bytes are.
    pub source: OsString,
    /// Whether it is written in place, so that its hard links get the wanted bytes too.
    pub keeps_links: bool,
}

impl Step {
    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    /// Where the wanted version waits. The name is the same on each run, so one clears up after a crash.
    pub fn draft(&self) -> PathBuf {
        let hash = blake3::hash(self.path.as_encoded_bytes());
        self.path().with_file_name(format!(".{}.tmp", &hash.to_hex()[..16]))
    }

    fn needs_draft(&self) -> bool {
        is_leaf(&self.wanted) && !(self.keeps_links && self.now != Version::Absent)
    }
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
                Version::File { mode, hash: tree::copy_hashing(handle::open(dir, path)?, io::sink())? }
            }
            _ if is_whiteout(&found) => Version::Absent,
            _ => Version::Unreadable,
        })
    };
    look().or_else(|error| match error.kind() {
        io::ErrorKind::NotFound => Ok(Version::Absent),
        io::ErrorKind::PermissionDenied => Ok(Version::Unreadable),
        _ => Err(error),
    })
}

/// The mark that an overlay leaves in a worktree for something that it has deleted.
fn is_whiteout(found: &Metadata) -> bool {
    found.file_type().is_char_device() && found.rdev() == 0
}

/// The outermost name above `path` that is there but is not a folder.
pub fn blocking_parent<'a>(dir: &Dir, path: &'a Path) -> Option<&'a Path> {
    path.ancestors()
        .skip(1)
        .filter(|above| {
            dir.symlink_metadata(above).is_ok_and(|found| !found.is_dir() && !is_whiteout(&found))
        })
        .last()
}

/// Copies what the steps replace into `saved`, safely on disk. Returns whether there was anything.
pub fn save(dir: &Dir, steps: &[Step], saved: &Path) -> io::Result<bool> {
    let (mut sync_batch, mut folders) = (SyncBatch::default(), HashSet::new());
    for step in steps.iter().filter(|step| is_leaf(&step.now)) {
        let copy = saved.join(step.path());
        fs::create_dir_all(copy.parent().unwrap_or(saved))?;
        // A copy is found again only if the names that lead to it are on the disk too.
        folders.extend(step.path().ancestors().skip(1).chain([Path::new("..")]));
        match &step.now {
            Version::Link(target) => symlink(target, copy)?,
            Version::File { hash, .. } => {
                let file = fs::File::create_new(copy)?;
                if tree::copy_hashing(handle::open(dir, step.path())?, &file)? != *hash {
                    return Err(changed_meanwhile(step.path()));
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

/// The read-only folders that the steps write in, such as a module cache, with their modes.
pub fn read_only_folders(dir: &Dir, steps: &[Step]) -> Vec<(OsString, u32)> {
    let parents: HashSet<_> = steps.iter().filter_map(|step| step.path().parent()).collect();
    parents
        .into_iter()
        .filter_map(|parent| parent.ancestors().find_map(|path| Some((path.into(), folder_mode(dir, path)?))))
        .filter(|(_, mode)| mode & OWNER_WRITES == 0)
        .collect()
}

pub fn set_folder_modes(dir: &Dir, folders: &[(OsString, u32)]) {
    folders.iter().for_each(|(path, mode)| _ = set_folder_mode(dir, path.as_ref(), *mode));
}

/// Takes the steps. The read-only folders that they are in are writable meanwhile.
pub fn perform(dir: &Dir, steps: &[Step], read_only: &[(OsString, u32)]) -> io::Result<()> {
    for (path, mode) in read_only {
        let _ = set_folder_mode(dir, path.as_ref(), mode | OWNER_WRITES);
    }
    let written = write(dir, steps);
    set_folder_modes(dir, read_only);
    written?;
    // Modes are set last, since a folder's mode may forbid writing in it.
    steps.iter().rev().try_for_each(|step| match step.wanted {
        Version::Folder { mode } => set_folder_mode(dir, step.path(), mode),
        _ => Ok(()),
    })
}

/// Removes from the inside out, then drafts from the outside in, then puts each draft in its place.
fn write(dir: &Dir, steps: &[Step]) -> io::Result<()> {
    let is_folder = |version: &Version| matches!(version, Version::Folder { .. });
    // Each path is checked once more, so that only an edit within microseconds could be replaced unsaved.
    let unchanged = |step: &Step| match version_at(dir, step.path())? {
        found if found == step.now || found == Version::Absent => Ok(found != Version::Absent),
        _ => Err(changed_meanwhile(step.path())),
    };
    for step in steps.iter().rev() {
        if is_folder(&step.now) && !is_folder(&step.wanted) && folder_mode(dir, step.path()).is_some() {
            // One that holds ignored or newer files stays.
            let _ = dir.remove_dir(step.path());
        } else if is_leaf(&step.now) && !is_leaf(&step.wanted) && unchanged(step)? {
            dir.remove_file(step.path())?;
        }
    }
    let put_in_place = |step: &Step| match step.wanted {
        _ if step.needs_draft() => unchanged(step).and_then(|_| dir.rename(step.draft(), dir, step.path())),
        // It may be another name of a file that has just been written.
        Version::File { mode, .. } if version_at(dir, step.path())? != step.wanted => {
            unchanged(step).and_then(|_| overwrite(dir, step, mode))
        }
        _ => Ok(()),
    };
    write_drafts(dir, steps)
        .and_then(|()| steps.iter().try_for_each(put_in_place))
        .inspect_err(|_| steps.iter().for_each(|step| _ = dir.remove_file(step.draft())))?;
    sync_folders(dir, steps)
}

/// Makes the wanted folders, and a draft of each wanted file and link, safely on disk.
fn write_drafts(dir: &Dir, steps: &[Step]) -> io::Result<()> {
    let mut sync_batch = SyncBatch::default();
    for step in steps {
        let (path, draft) = (step.path(), step.draft());
        if step.needs_draft() {
            make_folder(dir, path.parent().unwrap_or(path))?;
            let _ = dir.remove_file(&draft);
        }
        match &step.wanted {
            Version::Folder { .. } => make_folder(dir, path)?,
            Version::Link(target) => {
                dir.symlink_contents(target, &draft)?;
                attributes::inherit_owner(dir, &draft, Some(path))?;
            }
            Version::File { mode, .. } if step.needs_draft() => {
                let options = OpenOptions::new().write(true).create_new(true).mode(0o600).clone();
                let mut file = dir.open_with(&draft, &options)?.into_std();
                attributes::inherit_owner(dir, &draft, Some(path))?;
                attributes::copy_extended(dir, path, &file);
                io::copy(&mut fs::File::open(&step.source)?, &mut file)?;
                rustix::fs::fchmod(&file, (*mode).into())?;
                sync_batch.add(file)?;
            }
            _ => {}
        }
    }
    sync_batch.sync()
}

/// Makes a folder and those above it, each with the owner of the one that it is in.
fn make_folder(dir: &Dir, path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !dir.is_dir(path)) else { return Ok(()) };
    make_folder(dir, parent)?;
    if dir.symlink_metadata(path).is_ok_and(|found| is_whiteout(&found)) {
        dir.remove_file(path)?;
    }
    dir.create_dir(path)?;
    attributes::inherit_owner(dir, path, None)
}

fn overwrite(dir: &Dir, step: &Step, mode: u32) -> io::Result<()> {
    let old = handle::open(dir, step.path())?;
    // Only its owner may set a mode, even the one that it has.
    let set_mode = |mode| match old.metadata()?.mode() & 0o777 == mode {
        true => Ok(()),
        false => old.set_permissions(Permissions::from_mode(mode)),
    };
    set_mode(mode | OWNER_WRITES)?;
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let mut file =
        dir.open_with(step.path(), OpenOptions::new().write(true).truncate(true).custom_flags(flags))?;
    io::copy(&mut fs::File::open(&step.source)?, &mut file)?;
    set_mode(mode)?;
    file.sync_all()
}

/// The new names must be on the disk before the rollback file goes.
fn sync_folders(dir: &Dir, steps: &[Step]) -> io::Result<()> {
    let parents: HashSet<_> = steps.iter().filter_map(|step| step.path().parent()).collect();
    let mut sync_batch = SyncBatch::default();
    for folder in
        parents.into_iter().filter_map(|parent| handle::open(dir, &Path::new(".").join(parent)).ok())
    {
        sync_batch.add(folder.into_std())?;
    }
    sync_batch.sync()
}
