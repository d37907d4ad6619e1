//! Making a task's changes in a folder, or their reverse: all or nothing, and losing no other edit.
//!
//! This plans every step, merging where it must. Only a plan without conflicts goes to [`rollback`]. A path that
//! is already right is skipped, so a run whose end was not recorded can be repeated.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
};

use cap_std::fs::Dir;

use crate::{
    Result, attributes,
    changes::{Change, Changes, Role, Side},
    contents::MAX_KEPT_BYTES,
    git::Git,
    handle,
    merge::{self, Merged, PROJECT, TASK},
    replace::{Step, blocking_parent, version_at},
    rollback,
    tree::{self, Version, is_leaf},
};

/// Ends the name under which a worktree keeps the task's version of a file that cannot be merged.
pub const SET_ASIDE: &str = "task-version";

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
    /// Both sides of the lines that clash, between git's markers, if it is text.
    pub hunks: Option<String>,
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

/// The steps that make some changes in one folder.
pub struct Plan<'a> {
    git: &'a Git,
    changes: &'a Changes,
    folder: &'a Path,
    dir: Dir,
    from: Side,
    to: Side,
    /// Whose the folder's own version is, and whose the wanted one.
    names: [&'static str; 2],
    merges: tempfile::TempDir,
    /// The task's versions of its files, by their hashes.
    after: HashMap<blake3::Hash, &'a Change>,
    steps: Vec<Step>,
    not_restored: Vec<PathBuf>,
    /// Each comes with the steps that leave it for an agent to resolve, if there are such.
    conflicts: Vec<(Conflict, Option<Vec<Step>>)>,
}

/// What one change calls for.
enum Verdict {
    Skip,
    NotRestored,
    Take(Step),
    /// The step would write the wanted version, or the merge with its markers.
    Conflict {
        why: &'static str,
        hunks: Option<String>,
        step: Option<Step>,
    },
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
    let mut plan = Plan::new(git, changes, folder, direction, [PROJECT, TASK])?;
    if plan.has_conflicts() {
        return Ok(ApplyOutcome::Conflicts(plan.conflicts()));
    }
    let files = plan.steps.iter().filter(|step| is_leaf(&step.now) || is_leaf(&step.wanted)).count();
    let not_restored = std::mem::take(&mut plan.not_restored);
    let saved = tempfile::Builder::new().prefix("replaced-").tempdir_in(&changes.folder)?.keep();
    let mut any_saved = plan.perform(rollback_file, Some(direction), &saved)?;
    if direction == Direction::Apply {
        // The changes are made, so this must not fail them. The record has these files all the same.
        for change in changes.list.iter().filter(|change| change.role == Role::LeftBehind) {
            any_saved |= is_leaf(&change.after) && changes.link_into(&saved, change, Side::After).is_ok();
        }
    }
    Ok(ApplyOutcome::Done { files, saved: any_saved.then(|| changes.within(saved)), not_restored })
}

impl<'a> Plan<'a> {
    pub fn new(
        git: &'a Git,
        changes: &'a Changes,
        folder: &'a Path,
        direction: Direction,
        names: [&'static str; 2],
    ) -> Result<Self> {
        let (from, to) = match direction {
            Direction::Apply => (Side::Before, Side::After),
            Direction::Undo => (Side::After, Side::Before),
        };
        let after = changes.list.iter().filter_map(|change| match (&change.after, change.role) {
            (Version::File { hash, .. }, Role::Task | Role::Moved) => Some((*hash, change)),
            _ => None,
        });
        let (dir, merges) = (handle::open_folder(folder)?, tempfile::tempdir_in(&changes.folder)?);
        let (steps, not_restored, conflicts) = Default::default();
        let mut plan = Self {
            git,
            changes,
            folder,
            dir,
            from,
            to,
            names,
            merges,
            after: after.collect(),
            steps,
            not_restored,
            conflicts,
        };
        for change in
            changes.list.iter().filter(|change| !matches!(change.role, Role::LeftBehind | Role::Other))
        {
            let path = || changes.relative(change.path.as_ref());
            match plan.judge(change)? {
                Verdict::Skip => {}
                Verdict::Take(step) => plan.steps.push(step),
                Verdict::Conflict { why, hunks, step } if change.role != Role::Ignored => {
                    let steps = step.and_then(|step| plan.steps_that_leave(step, hunks.is_some()));
                    plan.conflicts.push((Conflict { path: path(), why, hunks }, steps));
                }
                Verdict::Conflict { .. } | Verdict::NotRestored => plan.not_restored.push(path()),
            }
        }
        let obstacles = obstacles(&plan.dir, &plan.steps)?.into_iter();
        plan.conflicts.extend(
            obstacles.map(|(path, why)| (Conflict { path: changes.relative(path), why, hunks: None }, None)),
        );
        Ok(plan)
    }

    pub fn has_conflicts(&self) -> bool {
        !self.conflicts.is_empty()
    }

    pub fn conflicts(&self) -> Vec<Conflict> {
        self.conflicts.iter().map(|(conflict, _)| conflict.clone()).collect()
    }

    /// Plans to write each conflict into the folder, and returns whether that can be done for all.
    pub fn leave_conflicts(&mut self) -> bool {
        let all: Option<Vec<_>> = self.conflicts.iter_mut().map(|(_, steps)| steps.take()).collect();
        all.map(|steps| self.steps.extend(steps.into_iter().flatten())).is_some()
    }

    /// Returns whether anything went to the empty folder `saved`. With a direction, it leaves a receipt.
    pub fn perform(self, rollback_file: &Path, direction: Option<Direction>, saved: &Path) -> Result<bool> {
        let receipt = direction.map(|direction| direction.receipt(rollback_file));
        rollback::replace(rollback_file, receipt.as_deref(), self.folder, &self.dir, self.steps, saved)
    }

    /// A text gets markers. Any other file gives way to the wanted version, and is set aside.
    fn steps_that_leave(&self, step: Step, is_marked: bool) -> Option<Vec<Step>> {
        if is_marked || step.now == Version::Absent {
            return Some(vec![step]);
        }
        let path = step.path().with_added_extension(SET_ASIDE);
        let is_free = version_at(&self.dir, &path).ok()? == Version::Absent;
        let source = self.copy_of_present(step.path()).unwrap_or_default().into();
        let aside = Step {
            path: path.into(),
            now: Version::Absent,
            wanted: step.now.clone(),
            source,
            keeps_links: false,
        };
        (is_free && is_leaf(&step.now)).then(|| vec![aside, step])
    }

    fn judge(&self, change: &Change) -> Result<Verdict> {
        let (path, base) = (Path::new(&change.path), change.version(self.from));
        if *change.version(self.to) == Version::NotKept {
            return Ok(Verdict::NotRestored);
        }
        let step = Step {
            path: change.path.clone(),
            now: version_at(&self.dir, path)?,
            wanted: change.version(self.to).clone(),
            source: self.copy_to_restore(change).into(),
            keeps_links: change.keeps_links && attributes::has_other_names(&self.dir, path),
        };
        let conflict = |why, step| Verdict::Conflict { why, hunks: None, step };
        if [base, &step.wanted, &step.now].contains(&&Version::Unreadable) {
            return Ok(conflict("it cannot be read, or could not be", None));
        }
        // A folder's mode is not worth a conflict, and neither is one that has been made or removed since.
        if step.now == step.wanted
            || (step.now != *base && ![base, &step.wanted, &step.now].into_iter().any(is_leaf))
        {
            return Ok(Verdict::Skip);
        }
        if let Version::File { hash, .. } = &step.wanted
            && fs::File::open(&step.source).and_then(|kept| tree::copy_hashing(kept, io::sink())).ok()
                != Some(*hash)
        {
            // One that is gone may have been packed, and then the undo would remove its only copy.
            let was_edited = matches!(base, Version::File { .. });
            return Ok(match was_edited && !change.shown && !Path::new(&step.source).exists() {
                true => Verdict::NotRestored,
                false => conflict("the version to restore was too large to keep, or is damaged", None),
            });
        }
        Ok(match (base, &step.now, &step.wanted) {
            _ if step.now == *base => Verdict::Take(step),
            (Version::File { .. } | Version::Absent, Version::File { .. }, Version::File { .. }) => {
                self.merge(change, step)?
            }
            (_, Version::Absent, _) => {
                conflict("one side has deleted it, and the other changed it", Some(step))
            }
            _ => conflict("both sides have changed it", Some(step)),
        })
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

    /// For a file that both sides have changed or added.
    fn merge(&self, change: &Change, mut step: Step) -> Result<Verdict> {
        let parts = |version: &Version| {
            if let Version::File { mode, hash } = *version { Some((mode, hash)) } else { None }
        };
        let (Some((our_mode, ours)), Some((their_mode, theirs))) = (parts(&step.now), parts(&step.wanted))
        else {
            return Ok(Verdict::Skip);
        };
        let (base_mode, base) = parts(change.version(self.from)).unzip();
        let mode = if base_mode == Some(their_mode) { our_mode } else { their_mode };
        if base_mode.is_some_and(|base_mode| our_mode != base_mode && our_mode != mode) {
            return Ok(Verdict::Conflict {
                why: "both sides have changed its mode",
                hunks: None,
                step: Some(step),
            });
        }
        if ours == theirs || base == Some(ours) {
            step.wanted = Version::File { mode, hash: theirs };
            return Ok(if step.now == step.wanted { Verdict::Skip } else { Verdict::Take(step) });
        }

        let base = if base.is_some() { self.changes.copy_of(change, self.from) } else { "/dev/null".into() };
        let unmergeable = |step| Verdict::Conflict {
            why: "both sides have changed it, and it is binary or too large to merge",
            hunks: None,
            step: Some(step),
        };
        if handle::open(&self.dir, step.path())?.metadata()?.len() > MAX_KEPT_BYTES || !base.exists() {
            return Ok(unmergeable(step));
        }
        let merged = self.copy_of_present(step.path())?;
        let outcome = merge::merge(self.git, [&merged, &base, step.source.as_ref()], self.names)?;
        if matches!(outcome, Merged::NotAtAll) {
            return Ok(unmergeable(step));
        }
        let text = fs::read(&merged)?;
        (step.wanted, step.source) = (Version::File { mode, hash: blake3::hash(&text) }, merged.into());
        Ok(match outcome {
            Merged::WithMarkers => Verdict::Conflict {
                why: "both sides have changed the same lines",
                hunks: merge::hunks(&text),
                step: Some(step),
            },
            _ if step.now == step.wanted => Verdict::Skip,
            _ => Verdict::Take(step),
        })
    }

    /// A private copy of the file that the folder has at `path`.
    fn copy_of_present(&self, path: &Path) -> io::Result<PathBuf> {
        let (mut copy, place) =
            tempfile::NamedTempFile::new_in(&self.merges)?.keep().map_err(|error| error.error)?;
        io::copy(&mut handle::open(&self.dir, path)?, &mut copy).map(|_| place)
    }
}

/// Paths that cannot be written because of what is above them or, if they are folders, in them. Each comes with why.
fn obstacles<'a>(dir: &Dir, steps: &'a [Step]) -> io::Result<Vec<(&'a Path, &'static str)>> {
    let removed: HashSet<_> = steps
        .iter()
        .filter(|step| !is_leaf(&step.wanted) && step.now != Version::Absent)
        .map(Step::path)
        .collect();
    let mut found = Vec::new();
    for step in steps.iter().filter(|step| step.wanted != Version::Absent) {
        if blocking_parent(dir, step.path()).is_some_and(|above| !removed.contains(above)) {
            found.push((step.path(), "a file or link now stands where its folder was"));
        } else if is_leaf(&step.wanted)
            && matches!(step.now, Version::Folder { .. })
            && !becomes_empty(dir, step.path(), &removed)?
        {
            found.push((step.path(), "it is now a folder with other files in it"));
        }
    }
    Ok(found)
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
