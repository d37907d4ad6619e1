//! Making a task's changes in a folder, or their reverse: all or nothing, and losing no other edit.
//!
//! This plans every step, merging where it must. Only a plan without conflicts goes to [`rollback`]. A path that
//! is already right is skipped, so a run whose end was not recorded can be repeated.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use cap_std::fs::Dir;

use crate::{
    Result, attributes,
    changes::{Change, Changes, Role, Side},
    contents::MAX_KEPT_BYTES,
    git::{self, Git},
    handle,
    replace::{Step, blocking_parent, version_at},
    rollback,
    tree::{self, Version, is_leaf},
};

/// What came of an undo or an apply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApplyOutcome {
    /// All of it was done.
    Done {
        /// How many files were written or removed.
        files: usize,
        /// A folder that has the files as they were just before, if any were replaced, and a worktree's small ignored ones.
        saved: Option<PathBuf>,
        /// What stays as it is, since its old version was not kept, or since it is ignored and has changed again.
        not_restored: Vec<PathBuf>,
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

/// Which way a task's changes are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From its worktree into its folder.
    Apply,
    /// Back out of its folder.
    Undo,
}

impl Direction {
    /// What a rollback file becomes once its changes have been made this way.
    pub(crate) fn receipt(self, rollback_file: &Path) -> PathBuf {
        rollback_file.with_extension(if self == Self::Apply { "applied" } else { "undone" })
    }
}

struct Planner<'a> {
    git: &'a Git,
    changes: &'a Changes,
    dir: &'a Dir,
    from: Side,
    to: Side,
    merges: tempfile::TempDir,
    /// The task's versions of its files, by their hashes.
    after: HashMap<blake3::Hash, &'a Change>,
}

/// What one change calls for.
enum Plan {
    Skip,
    NotRestored,
    Take(Step),
    Conflict(&'static str),
}

/// Makes the changes in `folder`, or takes them back, with a rollback file at the path `rollback_file`.
pub fn apply(
    git: &Git,
    changes: &Changes,
    folder: &Path,
    rollback_file: &Path,
    direction: Direction,
) -> Result<ApplyOutcome> {
    rollback::take_back(rollback_file)?;
    let dir = &handle::open_folder(folder)?;
    let (from, to) = match direction {
        Direction::Apply => (Side::Before, Side::After),
        Direction::Undo => (Side::After, Side::Before),
    };
    let merges = tempfile::tempdir_in(&changes.folder)?;
    let after = changes.list.iter().filter_map(|change| match (&change.after, change.role) {
        (Version::File { hash, .. }, Role::Task | Role::Moved) => Some((*hash, change)),
        _ => None,
    });
    let planner = Planner { git, changes, dir, from, to, merges, after: after.collect() };
    let (mut steps, mut conflicts, mut not_restored) = (Vec::new(), Vec::new(), Vec::new());
    for change in changes.list.iter().filter(|change| !matches!(change.role, Role::LeftBehind | Role::Other))
    {
        match planner.plan(change)? {
            Plan::Skip => {}
            Plan::Take(step) => steps.push(step),
            Plan::Conflict(why) if change.role != Role::Ignored => {
                conflicts.push(Conflict { path: change.path.clone().into(), why });
            }
            Plan::Conflict(_) | Plan::NotRestored => not_restored.push(change.path.clone().into()),
        }
    }
    conflicts.extend(obstacles(dir, &steps)?);
    if !conflicts.is_empty() {
        return Ok(ApplyOutcome::Conflicts(conflicts));
    }

    let saved = tempfile::Builder::new().prefix("replaced-").tempdir_in(&changes.folder)?.keep();
    let files = steps.iter().filter(|step| is_leaf(&step.now) || is_leaf(&step.wanted)).count();
    let receipt = direction.receipt(rollback_file);
    let mut any_saved = rollback::replace(rollback_file, &receipt, folder, dir, steps, &saved)?;
    if direction == Direction::Apply {
        // The changes are made, so this must not fail them. The record has these files all the same.
        for change in changes.list.iter().filter(|change| change.role == Role::LeftBehind) {
            any_saved |= is_leaf(&change.after) && changes.link_into(&saved, change, Side::After).is_ok();
        }
    }
    Ok(ApplyOutcome::Done { files, saved: any_saved.then_some(saved), not_restored })
}

impl Planner<'_> {
    fn plan(&self, change: &Change) -> Result<Plan> {
        let (path, base) = (Path::new(&change.path), change.version(self.from));
        if *change.version(self.to) == Version::NotKept {
            return Ok(Plan::NotRestored);
        }
        let mut step = Step {
            path: change.path.clone(),
            now: version_at(self.dir, path)?,
            wanted: change.version(self.to).clone(),
            source: self.copy_to_restore(change).into(),
            keeps_links: change.keeps_links && attributes::has_other_names(self.dir, path),
        };
        if [base, &step.wanted, &step.now].contains(&&Version::Unreadable) {
            return Ok(Plan::Conflict("it cannot be read, or could not be"));
        }
        // A folder's mode is not worth a conflict, and neither is one that has been made or removed since.
        if step.now == step.wanted
            || (step.now != *base && ![base, &step.wanted, &step.now].into_iter().any(is_leaf))
        {
            return Ok(Plan::Skip);
        }
        if let Version::File { hash, .. } = &step.wanted
            && fs::File::open(&step.source).and_then(|kept| tree::copy_hashing(kept, io::sink())).ok()
                != Some(*hash)
        {
            // One that is gone may have been packed, and then the undo would remove its only copy.
            let was_edited = matches!(base, Version::File { .. });
            return Ok(match was_edited && !change.shown && !Path::new(&step.source).exists() {
                true => Plan::NotRestored,
                false => Plan::Conflict("the version to restore was too large to keep, or is damaged"),
            });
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
                    return Ok(Plan::Conflict("its mode has been changed since"));
                }
                let hash = if now == base || now == wanted {
                    Some(*wanted)
                } else {
                    self.merge(change, &mut step.source)?
                };
                let Some(hash) = hash else {
                    return Ok(Plan::Conflict("the same lines have been changed since"));
                };
                step.wanted = Version::File { mode, hash };
            }
            (_, Version::Absent, _) => return Ok(Plan::Conflict("it has been deleted since")),
            _ => return Ok(Plan::Conflict("it has been changed since")),
        }
        Ok(if step.now == step.wanted { Plan::Skip } else { Plan::Take(step) })
    }

    /// Where the wanted bytes are. Those of a file too large to keep may be in one that the task copied or moved it to.
    fn copy_to_restore(&self, change: &Change) -> PathBuf {
        let own = self.changes.copy_of(change, self.to);
        let Version::File { hash: wanted, .. } = change.version(self.to) else { return own };
        if change.shown || own.exists() {
            return own;
        }
        self.after.get(wanted).map_or(own, |other| self.changes.copy_of(other, Side::After))
    }

    /// Merges the file as it is now with `source`, and points `source` at the result.
    fn merge(&self, change: &Change, source: &mut OsString) -> Result<Option<blake3::Hash>> {
        let (mut copy, merged) =
            tempfile::NamedTempFile::new_in(&self.merges)?.keep().map_err(|error| error.error)?;
        let (base, mut now) =
            (self.changes.copy_of(change, self.from), handle::open(self.dir, change.path.as_ref())?);
        if now.metadata()?.len() > MAX_KEPT_BYTES || !base.exists() {
            return Ok(None);
        }
        io::copy(&mut now, &mut copy)?;
        let mut merge = self.git.command(&self.changes.folder, ["merge-file", "--quiet", "--"])?;
        // It exits with the number of conflicts, and with 255 for a binary file.
        if !git::run(merge.args([&merged, &base]).arg(&source), 0..=255)?.status.success() {
            return Ok(None);
        }
        *source = merged.into();
        Ok(Some(tree::copy_hashing(fs::File::open(source)?, io::sink())?))
    }
}

/// Paths that cannot be written because of what is above them or, if they are folders, in them.
fn obstacles(dir: &Dir, steps: &[Step]) -> io::Result<Vec<Conflict>> {
    let removed: HashSet<_> = steps
        .iter()
        .filter(|step| !is_leaf(&step.wanted) && step.now != Version::Absent)
        .map(Step::path)
        .collect();
    let mut conflicts = Vec::new();
    for step in steps.iter().filter(|step| step.wanted != Version::Absent) {
        if blocking_parent(dir, step.path()).is_some_and(|above| !removed.contains(above)) {
            conflicts.push(Conflict {
                path: step.path().into(),
                why: "a file or link now stands where its folder was",
            });
        } else if is_leaf(&step.wanted)
            && matches!(step.now, Version::Folder { .. })
            && !becomes_empty(dir, step.path(), &removed)?
        {
            conflicts.push(Conflict {
                path: step.path().into(),
                why: "it is now a folder with other files in it",
            });
        }
    }
    Ok(conflicts)
}

fn becomes_empty(dir: &Dir, folder: &Path, removed: &HashSet<&Path>) -> io::Result<bool> {
    for entry in dir.read_dir(folder)? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if !removed.contains(&*path) || (entry.file_type()?.is_dir() && !becomes_empty(dir, &path, removed)?)
        {
            return Ok(false);
        }
    }
    Ok(true)
}
