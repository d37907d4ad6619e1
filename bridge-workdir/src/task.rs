//! One task's life in its folder: its snapshot, its changes, and moving them.

use std::path::{Path, PathBuf};

use bridge_core::files::Writers;
use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use crate::{
    ApplyOutcome, Conflict, DiffPage, DiffScope, Error, Landing, Result, Summary, Worktree,
    apply::{Direction, Plan, apply},
    baseline::{self, BEGUN, PACK, SNAPSHOT},
    changes::{Change, Changes, Role},
    commits::{self, INITIAL_OBJECTS},
    compare::{Comparison, OUTCOME},
    diff,
    handle::open_folder,
    landing::ProjectGit,
    merge::{PROJECT, TASK},
    named_files::{self, NAMED},
    places::{Places, TOP},
    reflog::{self, LOG_START},
    scan::{Folder, Purpose, scan},
    stored,
    tree::Version,
    update::{self, BASE, CONFLICTS, OUTDATED},
    worktree::VIEW,
};

/// In a task's record: its [`Mark`].
const CHECKED: &str = "checked";
/// In a task's record: the changes of its earlier runs in place, and those of its last one.
const EARLIER: &str = "earlier";
const LATEST: &str = "latest";
/// In a task's record: what it has changed so far, while it runs.
const LIVE: &str = "live";
/// All that serves only to measure changes. The snapshot goes first, or after a crash the source could be compared in
/// place of the worktree.
const MEASURES: [&str; 13] = [
    SNAPSHOT,
    PACK,
    BEGUN,
    INITIAL_OBJECTS,
    NAMED,
    LOG_START,
    VIEW,
    CONFLICTS,
    OUTDATED,
    OUTCOME,
    EARLIER,
    LATEST,
    LIVE,
];

/// One task's view of its folder. It holds no state of its own, so it can be made again after a restart.
#[derive(Clone, Debug)]
pub struct TaskFolder(Places);

/// Where the work of a discarded worktree is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Saved {
    /// In a folder with its changed files, if it has any. The worktree can go.
    Files(Option<PathBuf>),
    /// In the worktree alone, which must stay: it is past the limits, or not all of it can be read.
    Worktree(PathBuf),
}

/// How a task's recorded changes stand with its checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checked {
    /// Nothing was noted.
    Unknown,
    /// They have failed, or have yet to run.
    NotPassed,
    /// They passed on other changes.
    Stale,
    /// They passed, but the project has moved on since. They must run again on the merged result.
    BeforeMerge,
    /// They passed on exactly these.
    Passed,
}

/// What is noted of a task's checks.
#[derive(Serialize, Deserialize)]
enum Mark {
    NotPassed,
    /// It has the fingerprint of the changes.
    Passed(blake3::Hash),
    BeforeMerge,
}

impl TaskFolder {
    pub(crate) fn new(places: Places) -> Self {
        Self(places)
    }

    /// The task's private copy, which need not exist.
    pub fn worktree(&self) -> Worktree<'_> {
        Worktree(&self.0)
    }

    /// Takes the snapshot that the task's changes are measured from.
    pub fn begin(&self) -> Result<()> {
        self.clear()?;
        self.snapshot()
    }

    /// Takes a new snapshot for another run in place. Its changes are added to those that are recorded.
    pub fn begin_again(&self) -> Result<()> {
        let changes = Changes::load(&self.0.record)?;
        self.0.reset(&MEASURES)?;
        Changes::combine(&self.0.record.join(EARLIER), &[&changes])?;
        self.snapshot()
    }

    /// Makes the worktree, as a copy of `top`: the task's folder, or the top of its repository. Where one of `writers`
    /// is at work in place, the copy gets the files as that task found them.
    pub fn begin_in_worktree(&self, top: &Path, writers: &[Self]) -> Result<()> {
        self.clear()?;
        let mut earlier = Vec::new();
        for Self(writer) in writers {
            match baseline::linked(&writer.record) {
                Ok(snapshot) => earlier.push((writer.source.clone(), snapshot)),
                // It has ended meanwhile, so its folder is as good.
                Err(_) if !writer.record.join(SNAPSHOT).exists() => {}
                Err(error) => return Err(error),
            }
        }
        let made = self
            .worktree()
            .make(top, &earlier)
            .and_then(|()| reflog::note_start(&self.0.record, &self.0.copy()));
        made.inspect_err(|error| {
            self.0.remove(&MEASURES);
            self.0.trash.throw(&self.0.worktree_parent);
            self.0.drop_cache_if_damaged(error);
        })
    }

    /// Records what has changed since the task began, in its worktree if it has one, and lists the files.
    /// Those that are secret are kept for undo, but are in no diff.
    /// If there is nothing to compare any more, as when someone has deleted the worktree, what was recorded last stands.
    pub fn compare(&self, writers: &Writers, is_secret: impl Fn(&Path) -> bool) -> Result<Summary> {
        let summary = self.record_changes(writers, &is_secret)?.summary(&self.0.git);
        let folder = if self.0.has_worktree()? { self.0.copy() } else { self.0.source.clone() };
        Ok(Summary { commits: reflog::commits(&self.0.record, &folder, writers), ..summary })
    }

    /// Like [`compare`](Self::compare), without the list, whose counts of lines take a run of git.
    /// Returns a fingerprint of the task's files, if it has changed any.
    pub fn refresh(&self, is_secret: impl Fn(&Path) -> bool) -> Result<Option<[u8; 32]>> {
        let changes = self.record_changes(&Writers::default(), &is_secret)?;
        let has_files = changes.list.iter().any(|change| change.status().is_some());
        has_files.then(|| changes.fingerprint().map(Into::into)).transpose()
    }

    /// The task's files, as they were recorded last.
    pub fn changed_files(&self) -> Result<Vec<PathBuf>> {
        let changes = Changes::load(&self.0.record)?;
        Ok(changes
            .list
            .iter()
            .filter(|it| it.status().is_some())
            .map(|it| changes.relative(it.path.as_ref()))
            .collect())
    }

    /// Notes what is at these relative paths, ignored or not. Call it right after the task begins.
    pub fn note_files(&self, paths: &[PathBuf]) -> Result<()> {
        named_files::note(&self.0.record, &self.open_workplace()?, paths)
    }

    /// The noted files that have changed since.
    pub fn changed_noted_files(&self) -> Result<Vec<PathBuf>> {
        named_files::changed(&self.0.record, &self.open_workplace()?)
    }

    /// Notes that the recorded changes have passed the task's checks.
    pub fn mark_passed(&self) -> Result<()> {
        self.mark(&Mark::Passed(Changes::load(&self.0.record)?.fingerprint()?))
    }

    /// Notes that the task has checks, which have not passed.
    pub fn mark_not_passed(&self) -> Result<()> {
        self.mark(&Mark::NotPassed)
    }

    /// Notes that the task has passed, but cannot be applied until it has been merged with the project.
    pub fn mark_before_merge(&self) -> Result<()> {
        self.mark(&Mark::BeforeMerge)
    }

    /// Compares the recorded changes with what was noted last.
    pub fn checked(&self) -> Result<Checked> {
        let mark = self.0.record.join(CHECKED);
        Ok(match stored::load(&mark) {
            Ok(Mark::Passed(passed)) if passed == Changes::load(&self.0.record)?.fingerprint()? => {
                Checked::Passed
            }
            Ok(Mark::Passed(_)) => Checked::Stale,
            Ok(Mark::BeforeMerge) => Checked::BeforeMerge,
            Err(_) if !mark.try_exists()? => Checked::Unknown,
            _ => Checked::NotPassed,
        })
    }

    /// Like [`release`](Self::release), but what git has stored in the worktree stays, in the folder returned.
    /// That is the worktree itself if its `.git` cannot be moved.
    pub fn release_but_commits(&self) -> Option<PathBuf> {
        // An earlier run may have left commits of its own.
        let names = std::iter::once("commits".to_owned()).chain((2..).map(|run| format!("commits-{run}")));
        let kept = names.map(|name| self.0.record.join(name)).find(|kept| !kept.exists())?;
        let copy = self.0.copy();
        let git_dirs = commits::git_dirs_with_work(&self.0.record, &copy);
        let keep = || Ok::<_, Error>(commits::keep(&git_dirs, &open_folder(&copy)?, &kept)?);
        if !git_dirs.is_empty() && keep().is_err() {
            return Some(copy);
        }
        self.release();
        (!git_dirs.is_empty()).then_some(kept)
    }

    /// Ends the measuring: removes the snapshot and the worktree, and keeps the recorded changes. No process may be
    /// using the worktree, which may serve a later task.
    pub fn release(&self) {
        self.worktree().give_back();
        self.0.remove(&MEASURES);
        self.0.trash.throw(&self.0.worktree_parent);
    }

    /// The path from the task's folder that the absolute `path` means, if it lies there or in the worktree. Links are
    /// followed only until it names a change, since the task may have made or replaced them.
    pub fn locate(&self, path: &Path) -> Option<PathBuf> {
        let worktree = self.worktree().path();
        let inside = |above: &Path| {
            let real = above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?);
            let rest = real.strip_prefix(&worktree).or_else(|_| real.strip_prefix(&self.0.source)).ok()?;
            rest.iter().all(|name| name != "..").then(|| rest.to_owned())
        };
        let changes = Changes::load(&self.0.record).ok();
        let is_changed = |rest: &PathBuf| {
            changes
                .iter()
                .any(|all| all.list.iter().any(|change| all.relative(change.path.as_ref()).starts_with(rest)))
        };
        let spellings: Vec<_> = path.ancestors().filter(|above| above.exists()).map(inside).collect();
        spellings
            .iter()
            .rev()
            .flatten()
            .find(|rest| is_changed(rest))
            .or(spellings.first()?.as_ref())
            .cloned()
    }

    /// The diff of the recorded changes from the byte `offset` on, within a [size](bridge_core::text::size) of `room`.
    pub fn diff(&self, scope: DiffScope<'_>, offset: u64, room: usize) -> Result<DiffPage> {
        diff::page(&self.0.git, &self.0.record, scope, offset, room)
    }

    /// Likewise for a task that still runs. The first page looks at its folder anew, and leaves its record alone.
    pub fn live_diff(
        &self,
        scope: DiffScope<'_>,
        offset: u64,
        room: usize,
        is_secret: impl Fn(&Path) -> bool,
    ) -> Result<DiffPage> {
        let live = self.0.record.join(LIVE);
        if offset == 0 {
            self.compare_into(&live, &Writers::default(), &is_secret)?;
        }
        diff::page(&self.0.git, &live, scope, offset, room)
    }

    /// Makes the recorded changes in the source folder.
    pub fn apply(&self) -> Result<ApplyOutcome> {
        self.write(Direction::Apply)
    }

    /// Takes the recorded changes back out of the source folder.
    pub fn undo(&self) -> Result<ApplyOutcome> {
        self.write(Direction::Undo)
    }

    /// The folders that the git of a [`landing`](Self::landing) has to read.
    pub fn landing_needs(&self) -> Vec<PathBuf> {
        vec![self.0.record.clone(), self.0.copy().join(".git")]
    }

    /// The paths at which an apply would have conflicts now.
    pub fn conflicts(&self) -> Result<Vec<Conflict>> {
        let (changes, top) = (Changes::load(&self.0.record)?, self.0.top());
        Ok(Plan::new(&self.0.git, &changes, &top, Direction::Apply, [PROJECT, TASK])?.conflicts())
    }

    /// Prepares to commit the recorded changes in the project's repository, with the user's own git.
    pub fn landing<'a>(&'a self, git: &'a ProjectGit<'a>) -> Result<Landing<'a>> {
        Landing::new(&self.0, git)
    }

    /// The apply or undo that has been made since [`drop_receipt`](Self::drop_receipt) was last called. It tells a
    /// caller that crashed before it could store the outcome.
    pub fn receipt(&self) -> Option<Direction> {
        [Direction::Apply, Direction::Undo].into_iter().find(|it| it.receipt(&self.0.rollback_file).exists())
    }

    /// The caller has stored the outcome.
    pub fn drop_receipt(&self) {
        for direction in [Direction::Apply, Direction::Undo] {
            let _ = std::fs::remove_file(direction.receipt(&self.0.rollback_file));
        }
    }

    /// Saves what a worktree has by now, ahead of its discarding.
    pub fn save_work(&self, is_secret: impl Fn(&Path) -> bool) -> Result<Saved> {
        let (changes, copy) = (self.record_changes(&Writers::default(), &is_secret), self.worktree().path());
        let is_kept =
            |change: &Change| change.after != Version::Unreadable || change.role == Role::LeftBehind;
        match changes {
            Ok(changes) if changes.list.iter().all(is_kept) || !copy.exists() => {
                Ok(Saved::Files(changes.collect_for_discard()?))
            }
            Ok(_) => Ok(Saved::Worktree(copy)),
            Err(Error::WorktreeGone) => Ok(Saved::Files(None)),
            Err(_) => {
                // An older record must not be applied later as if it were all.
                Changes::forget(&self.0.record);
                Ok(Saved::Worktree(copy))
            }
        }
    }

    fn write(&self, direction: Direction) -> Result<ApplyOutcome> {
        apply(&self.0.git, &Changes::load(&self.0.record)?, &self.0.top(), &self.0.rollback_file, direction)
    }

    fn mark(&self, mark: &Mark) -> Result<()> {
        stored::save(&self.0.record.join(CHECKED), mark)
    }

    fn record_changes(&self, writers: &Writers, is_secret: &dyn Fn(&Path) -> bool) -> Result<Changes> {
        let record = &self.0.record;
        if self.0.has_worktree()? && !self.0.copy().try_exists()? {
            return Changes::load(record).map_err(|_| Error::WorktreeGone);
        }
        update::finish(record)?;
        // What has been applied must stay as it was recorded, or it could not be undone.
        if self.receipt().is_some() || !record.join(SNAPSHOT).try_exists()? {
            return Changes::load(record);
        }
        self.compare_into(record, writers, is_secret)
    }

    fn compare_into(
        &self,
        target: &Path,
        writers: &Writers,
        is_secret: &dyn Fn(&Path) -> bool,
    ) -> Result<Changes> {
        let (top, subfolder, is_worktree) = (&self.0.top(), &self.0.subfolder(), self.0.has_worktree()?);
        let path = &if is_worktree { self.0.copy() } else { top.clone() };
        let (start, dir) = (&baseline::linked(&self.0.record)?, &open_folder(path)?);
        let end = &scan(
            Folder { dir, path, source: top },
            &start.root,
            Purpose::Compare { since: start.taken_at },
        )?;
        let is_secret = &|path: &Path| is_secret(&top.join(path));
        let comparison = Comparison { start, end, dir, is_worktree, subfolder, writers, is_secret };
        let changes = match Changes::load(&self.0.record.join(EARLIER)) {
            Err(Error::NoSnapshot) => comparison.record(target),
            earlier => comparison
                .record(&target.join(LATEST))
                .and_then(|latest| Changes::combine(target, &[&earlier?, &latest])),
        };
        changes.inspect_err(|error| {
            // What was copied so far may be what has filled the disk.
            Changes::forget(target);
            self.0.drop_cache_if_damaged(error);
        })
    }

    /// The folder that the agent writes in.
    fn open_workplace(&self) -> Result<Dir> {
        open_folder(&if self.0.has_worktree()? { self.worktree().path() } else { self.0.source.clone() })
    }

    /// Forgets any earlier run, but for the folders in which its applies and undos have saved files.
    fn clear(&self) -> Result<()> {
        self.0.reset(&MEASURES)?;
        self.0.remove(&[TOP, BASE, CHECKED]);
        self.drop_receipt();
        Changes::forget(&self.0.record);
        self.0.trash.throw(&self.0.worktree_parent);
        Ok(())
    }

    fn snapshot(&self) -> Result<()> {
        let Places { source, record, caches, .. } = &self.0;
        reflog::note_start(record, source)?;
        baseline::take(caches, Folder { dir: &open_folder(source)?, path: source, source }, record).map(drop)
    }
}
