//! Makes a replacement all or nothing over a crash too.
//!
//! Before the first path changes, a rollback file that says how to go back is on the disk. After the last change
//! it is renamed, so one that is found later belongs to a replacement that was cut short, which is then taken back.
//! Under its new name it is a receipt, which stays until the caller has stored the outcome.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result, handle,
    replace::{self, Step, version_at},
    stored,
    tree::{self, Version, is_leaf},
};

/// The order of its fields is part of the stored format.
#[derive(Serialize, Deserialize)]
struct Rollback {
    folder: OsString,
    /// Has what the steps replace.
    saved: OsString,
    steps: Vec<Step>,
    /// These folders are writable while the steps are taken. Each has its mode from before.
    read_only: Vec<(OsString, u32)>,
}

/// Takes the steps in `folder`, which is open as `dir`, each folder's ahead of those in it, with a rollback file at `path`.
/// Returns whether anything went to the empty folder `saved`.
pub fn replace(
    path: &Path,
    receipt: Option<&Path>,
    folder: &Path,
    dir: &Dir,
    steps: Vec<Step>,
    saved: &Path,
) -> Result<bool> {
    let any_saved = replace::save(dir, &steps, saved)?;
    let read_only = replace::read_only_folders(dir, &steps);
    let rollback = Rollback { folder: folder.into(), saved: saved.into(), steps, read_only };
    let rollbacks = path.parent().unwrap_or(path);
    fs::create_dir_all(rollbacks)?;
    stored::save(path, &rollback)?;
    [path, rollbacks].into_iter().try_for_each(|it| fs::File::open(it)?.sync_all())?;

    let done = replace::perform(dir, &rollback.steps, &rollback.read_only)
        .and_then(|()| receipt.map_or_else(|| fs::remove_file(path), |receipt| fs::rename(path, receipt)));
    if let Err(error) = done {
        // If this fails too, the rollback file stays for the next try.
        let _ = take_back(path);
        return Err(error.into());
    }
    // A rollback file that came back after a power cut would take back what was reported as done.
    fs::File::open(rollbacks)?.sync_all()?;
    Ok(any_saved)
}

/// Takes back the replacement whose rollback file is at `path`, if there is one. What someone has edited since stays.
pub fn take_back(path: &Path) -> Result<()> {
    if !path.try_exists()? {
        return Ok(());
    }
    // One that is not whole was still being written, so nothing had changed yet.
    let rollback = match stored::load(path) {
        Err(Error::NoSnapshot) => None,
        loaded => Some(loaded?),
    };
    if let Some(Rollback { folder, saved, steps, read_only }) = rollback {
        let dir = handle::open_folder(folder.as_ref())?;
        let mut back = Vec::new();
        for step in &steps {
            let _ = dir.remove_file(step.draft());
            back.extend(reverse(&dir, step, PathBuf::from(&saved).join(&step.path))?);
        }
        replace::perform(&dir, &back, &replace::read_only_folders(&dir, &back))?;
        replace::set_folder_modes(&dir, &read_only);
    }
    Ok(fs::remove_file(path)?)
}

/// The step that takes `step` back, if that was taken or begun.
fn reverse(dir: &Dir, step: &Step, saved: PathBuf) -> io::Result<Option<Step>> {
    let found = version_at(dir, step.path())?;
    let was_taken = found == step.wanted
        || found == Version::Absent
        // A folder that has been made may not have its mode yet.
        || !(is_leaf(&found) || is_leaf(&step.wanted))
        || (step.keeps_links && is_half_written(dir, step.path(), [step.source.as_ref(), &saved]));
    Ok((was_taken && found != step.now).then(|| Step {
        path: step.path.clone(),
        now: found,
        wanted: step.now.clone(),
        source: saved.into(),
        keeps_links: step.keeps_links,
    }))
}

/// Whether the file at `path` is the start of one of `versions`, as a write in place leaves it that is cut short.
fn is_half_written(dir: &Dir, path: &Path, versions: [&Path; 2]) -> bool {
    let starts = |version: &Path| {
        let file = handle::open(dir, path)?;
        let start = io::Read::take(fs::File::open(version)?, file.metadata()?.len());
        Ok::<_, io::Error>(tree::copy_hashing(file, io::sink())? == tree::copy_hashing(start, io::sink())?)
    };
    versions.into_iter().any(|version| starts(version).unwrap_or(false))
}
