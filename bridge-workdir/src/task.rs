//! The folders that are kept for tasks, and one task's life in them.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use bridge_core::{TaskId, files::Writers};
use cap_std::fs::Dir;

use crate::{
    ApplyOutcome, DiffPage, DiffScope, Error, Result, Summary,
    apply::{Direction, apply},
    baseline,
    changes::{Change, Changes, Role},
    commits,
    compare::Comparison,
    diff,
    git::Git,
    handle::open_folder,
    named_files,
    remove::remove,
    rollback,
    scan::{Folder, Purpose, scan},
    stored,
    tree::Version,
    worktree,
};

/// Has the fingerprint of the changes on which a task's checks passed, or none if they have not.
const CHECKED: &str = "checked";

/// Snapshots and worktrees under one state folder.
#[derive(Clone, Debug)]
pub struct Workdirs {
    state: PathBuf,
    git: Git,
}

/// One task's view of its folder. It holds no state of its own, so it can be made again after a restart.
#[derive(Clone, Debug)]
pub struct TaskFolder {
    workdirs: Workdirs,
    source: PathBuf,
    /// Its snapshot, and later its changes.
    record: PathBuf,
    worktree_parent: PathBuf,
    /// Exists only while an apply or undo writes.
    rollback_file: PathBuf,
}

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
    /// They passed on exactly these.
    Passed,
}

impl Workdirs {
    /// `state` is a real path. Git is looked for now.
    pub fn new(state: &Path) -> Self {
        Self { state: state.to_owned(), git: Git::find() }
    }

    /// The folder that holds every worktree.
    pub fn worktrees(&self) -> PathBuf {
        self.state.join("worktrees")
    }

    /// A task that works in `source`, a real path, or in a copy of it.
    pub fn task(&self, id: &TaskId, source: &Path) -> TaskFolder {
        let (record, worktree_parent) =
            (self.records().join(id.as_str()), self.worktrees().join(id.as_str()));
        let rollback_file = self.rollbacks().join(id.as_str());
        TaskFolder {
            workdirs: self.clone(),
            source: source.to_owned(),
            record,
            worktree_parent,
            rollback_file,
        }
    }

    /// Deletes all that is kept for these tasks.
    pub fn forget(&self, ids: &[TaskId]) {
        let folders =
            ids.iter().flat_map(|id| [self.records(), self.worktrees()].map(|kind| kind.join(id.as_str())));
        for task in ids.iter().map(|id| self.task(id, Path::new(""))) {
            task.drop_receipt();
            let _ = fs::remove_file(task.rollback_file);
        }
        folders.for_each(|folder| remove(&folder));
    }

    /// Takes back each apply and undo that a crash has cut short. Call it before any task works.
    /// Returns the errors; such a task's next apply or undo tries again.
    pub fn recover(&self) -> Vec<Error> {
        let rollbacks = self.in_rollbacks().filter(|file| file.extension().is_none());
        rollbacks.filter_map(|file| rollback::take_back(&file).err()).collect()
    }

    /// The tasks that have a [receipt](TaskFolder::receipt).
    pub fn with_receipts(&self) -> Vec<TaskId> {
        let receipts = self.in_rollbacks().filter(|file| file.extension().is_some());
        receipts.filter_map(|file| Some(file.file_stem()?.to_str()?.into())).collect()
    }

    fn in_rollbacks(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.rollbacks()).into_iter().flatten().flatten().map(|file| file.path())
    }

    fn rollbacks(&self) -> PathBuf {
        self.state.join("snapshots/rollbacks")
    }

    fn records(&self) -> PathBuf {
        self.state.join("snapshots/tasks")
    }

    fn caches(&self) -> PathBuf {
        self.state.join("snapshots/folders")
    }
}

impl TaskFolder {
    /// Where the task's private copy is, or would be. It has the source's name, which build tools may use.
    pub fn worktree(&self) -> PathBuf {
        self.worktree_parent.join(self.source.file_name().unwrap_or_default())
    }

    /// Takes the snapshot that the task's changes are measured from.
    pub fn begin(&self) -> Result<()> {
        self.snapshot().map(drop)
    }

    /// Takes that snapshot, and makes the worktree from it. Ignored files are left out.
    pub fn begin_in_worktree(&self) -> Result<()> {
        let (source, copy) = (self.snapshot()?, self.worktree());
        self.remove_worktree();
        let make = || {
            fs::create_dir_all(&copy)?;
            let snapshot = baseline::linked(&self.record)?;
            worktree::fill(&copy, Path::new(""), &snapshot.root, &snapshot.pack, &source)?;
            worktree::add_git(&self.workdirs.git, &copy, &self.source)?;
            commits::note_start(&self.record, &copy)
        };
        make().inspect_err(|error| {
            self.remove_worktree();
            self.drop_cache_if_damaged(error);
        })
    }

    /// Records what has changed since the task began, in its worktree if it has one, and lists the files.
    /// Those that are secret are kept for undo, but are in no diff.
    /// If someone has deleted the worktree, what was recorded last stands.
    pub fn compare(&self, writers: &Writers, is_secret: impl Fn(&Path) -> bool) -> Result<Summary> {
        Ok(self.record_changes(writers, is_secret)?.summary(&self.workdirs.git))
    }

    /// Like [`compare`](Self::compare), without the list, whose counts of lines take a run of git.
    pub fn refresh(&self, is_secret: impl Fn(&Path) -> bool) -> Result<()> {
        self.record_changes(&Writers::default(), is_secret).map(drop)
    }

    /// Notes what is at these relative paths, ignored or not. Call it right after the task begins.
    pub fn note_files(&self, paths: &[PathBuf]) -> Result<()> {
        named_files::note(&self.record, &self.open_workplace()?, paths)
    }

    /// The noted files that have changed since.
    pub fn changed_noted_files(&self) -> Result<Vec<PathBuf>> {
        named_files::changed(&self.record, &self.open_workplace()?)
    }

    /// Notes that the recorded changes have passed the task's checks.
    pub fn mark_passed(&self) -> Result<()> {
        stored::save(&self.record.join(CHECKED), &Some(Changes::load(&self.record)?.fingerprint()?))
    }

    /// Notes that the task has checks, which have not passed.
    pub fn mark_not_passed(&self) -> Result<()> {
        stored::save(&self.record.join(CHECKED), &None::<blake3::Hash>)
    }

    /// Compares the recorded changes with what was noted last.
    pub fn checked(&self) -> Result<Checked> {
        let (mark, now) = (self.record.join(CHECKED), Changes::load(&self.record)?.fingerprint()?);
        Ok(match stored::load::<Option<blake3::Hash>>(&mark) {
            Ok(Some(passed)) if passed == now => Checked::Passed,
            Ok(Some(_)) => Checked::Stale,
            Err(_) if !mark.try_exists()? => Checked::Unknown,
            _ => Checked::NotPassed,
        })
    }

    /// Whether git has stored anything new in the worktree, such as a commit or a stash. No list of files shows that.
    pub fn has_commits(&self) -> bool {
        !commits::git_dirs_with_work(&self.record, &self.worktree()).is_empty()
    }

    /// Like [`release`](Self::release), but what git has stored in the worktree stays, in the folder returned.
    /// That is the worktree itself if its `.git` cannot be moved.
    pub fn release_but_commits(&self) -> Option<PathBuf> {
        let (copy, kept) = (self.worktree(), self.record.join("commits"));
        let git_dirs = commits::git_dirs_with_work(&self.record, &copy);
        let keep = || Ok::<_, Error>(commits::keep(&git_dirs, &open_folder(&copy)?, &kept)?);
        if !git_dirs.is_empty() && keep().is_err() {
            return Some(copy);
        }
        self.release();
        (!git_dirs.is_empty()).then_some(kept)
    }

    /// Ends the measuring: removes the snapshot and the worktree, and keeps the recorded changes.
    pub fn release(&self) {
        // The snapshot goes first, or after a crash the source could be compared in place of the worktree.
        [baseline::SNAPSHOT, baseline::PACK, commits::INITIAL_OBJECTS, named_files::NAMED]
            .into_iter()
            .for_each(|name| _ = fs::remove_file(self.record.join(name)));
        self.remove_worktree();
    }

    /// The path from the task's folder that the absolute `path` means, if it lies there or in the worktree. Links are
    /// followed only until it names a change, since the task may have made or replaced them.
    pub fn locate(&self, path: &Path) -> Option<PathBuf> {
        let inside = |above: &Path| {
            let real = above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?);
            let rest =
                real.strip_prefix(self.worktree()).or_else(|_| real.strip_prefix(&self.source)).ok()?;
            rest.iter().all(|name| name != "..").then(|| rest.to_owned())
        };
        let list = Changes::load(&self.record).map(|changes| changes.list).unwrap_or_default();
        let is_changed = |rest: &PathBuf| list.iter().any(|change| Path::new(&change.path).starts_with(rest));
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
        diff::page(&self.workdirs.git, &self.record, scope, offset, room)
    }

    /// Makes the recorded changes in the source folder.
    pub fn apply(&self) -> Result<ApplyOutcome> {
        apply(
            &self.workdirs.git,
            &Changes::load(&self.record)?,
            &self.source,
            &self.rollback_file,
            Direction::Apply,
        )
    }

    /// Takes the recorded changes back out of the source folder.
    pub fn undo(&self) -> Result<ApplyOutcome> {
        apply(
            &self.workdirs.git,
            &Changes::load(&self.record)?,
            &self.source,
            &self.rollback_file,
            Direction::Undo,
        )
    }

    /// The apply or undo that has been made since [`drop_receipt`](Self::drop_receipt) was last called. It tells a
    /// caller that crashed before it could store the outcome.
    pub fn receipt(&self) -> Option<Direction> {
        [Direction::Apply, Direction::Undo].into_iter().find(|it| it.receipt(&self.rollback_file).exists())
    }

    /// The caller has stored the outcome.
    pub fn drop_receipt(&self) {
        for direction in [Direction::Apply, Direction::Undo] {
            let _ = fs::remove_file(direction.receipt(&self.rollback_file));
        }
    }

    /// Saves what a worktree has by now, ahead of its discarding.
    pub fn save_work(&self, is_secret: impl Fn(&Path) -> bool) -> Result<Saved> {
        let (changes, copy) = (self.record_changes(&Writers::default(), is_secret), self.worktree());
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
                Changes::forget(&self.record);
                Ok(Saved::Worktree(copy))
            }
        }
    }

    fn record_changes(&self, writers: &Writers, is_secret: impl Fn(&Path) -> bool) -> Result<Changes> {
        let is_worktree = self.is_in_worktree()?;
        if is_worktree && !self.worktree().try_exists()? {
            return Changes::load(&self.record).map_err(|_| Error::WorktreeGone);
        }
        let (start, dir) = (&baseline::linked(&self.record)?, &self.open_workplace()?);
        let path = &if is_worktree { self.worktree() } else { self.source.clone() };
        let folder = Folder { dir, path, source: &self.source };
        let end = &scan(folder, &start.root, Purpose::Compare { since: start.taken_at })?;
        let is_secret = &|path: &Path| is_secret(&self.source.join(path));
        let changes = Comparison { start, end, dir, is_worktree, writers, is_secret }.record(&self.record);
        changes.inspect_err(|error| {
            // What was copied so far may be what has filled the disk.
            Changes::forget(&self.record);
            self.drop_cache_if_damaged(error);
        })
    }

    fn is_in_worktree(&self) -> Result<bool> {
        Ok(self.record.join(commits::INITIAL_OBJECTS).try_exists()?)
    }

    /// The folder that the agent writes in.
    fn open_workplace(&self) -> Result<Dir> {
        open_folder(&if self.is_in_worktree()? { self.worktree() } else { self.source.clone() })
    }

    fn snapshot(&self) -> Result<Dir> {
        let source = open_folder(&self.source)?;
        remove(&self.record);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.record)?;
        let folder = Folder { dir: &source, path: &self.source, source: &self.source };
        baseline::take(&self.workdirs.caches(), folder, &self.record)?;
        Ok(source)
    }

    fn remove_worktree(&self) {
        remove(&self.worktree_parent);
    }

    /// A damaged pack must not fail the next task too.
    fn drop_cache_if_damaged(&self, error: &Error) {
        if matches!(error, Error::NoSnapshot) {
            baseline::forget(&self.workdirs.caches(), &self.source);
        }
    }
}
