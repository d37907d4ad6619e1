//! Applying a finished task's worktree, and taking a task's changes back.

use std::{path::PathBuf, sync::Arc};

use bridge_api::{
    Check, Conflict, ErrorCode, Failure,
    tools::{ApplyAs, TaskApply},
};
use bridge_core::{TaskId, files::is_lock_file};
use bridge_queue::{Changes, Record, Task};
use bridge_workdir::{ApplyOutcome, Checked, Committed, OnConflict, Saved, TaskFolder, Update};

use crate::{
    bounds,
    changes::TaskChanges,
    checked_work,
    failures::workdir_failure,
    folder_lock::FolderLock,
    report, request_limits,
    worktrees::{self, MAX_MERGES, Worktrees},
};

const CANNOT_APPLY: &str = "cannot apply to";

/// Applies and undoes what finished tasks changed.
pub struct Applier {
    pub(crate) changes: Arc<TaskChanges>,
    pub(crate) worktrees: Arc<Worktrees>,
}

/// What came of an undo or an apply.
#[derive(Clone, Debug)]
pub enum ChangeOutcome {
    /// It was made.
    Made(Landed),
    /// Nothing was changed.
    Conflicts(Vec<Conflict>),
    /// Nothing was changed in the project, since one of these failed on the merged result.
    MergeCheckFailed(Vec<Check>),
    /// The worktree is given up.
    Discarded {
        /// Where its work is.
        saved: Saved,
        /// Where its `.git` now is, if the agent stored anything in it.
        commits: Option<PathBuf>,
    },
    /// There was nothing to do, for this reason.
    Nothing(&'static str),
}

/// An apply or undo that was made.
#[derive(Clone, Debug, Default)]
pub struct Landed {
    /// How many files were written or removed.
    pub files: usize,
    /// A folder with all that was replaced.
    pub saved: Option<PathBuf>,
    /// What an undo had to leave as it is.
    pub not_restored: Vec<PathBuf>,
    /// Where the worktree's `.git` now is, if the agent stored anything in it.
    pub commits_saved: Option<PathBuf>,
    /// The checks on the merged result, if they had to run.
    pub checks: Vec<Check>,
    /// The commit that has the changes, if one was asked for.
    pub commit: Option<String>,
    /// The branch that was made.
    pub branch: Option<String>,
    /// The lock files among the files that were written.
    pub lock_files: Vec<PathBuf>,
}

impl Applier {
    /// Brings a worktree's changes into the task's project, all or nothing. Without `force`, only if they pass the
    /// task's checks together with all that the project has now.
    pub async fn apply(self: &Arc<Self>, request: TaskApply) -> Result<ChangeOutcome, Failure> {
        request_limits::check_apply(&request)?;
        let applier = Arc::clone(self);
        self.changes.workers.run_to_end(async move { applier.try_to_apply(&request).await }).await
    }

    /// Takes a task's changes back, or discards its worktree.
    pub async fn undo(self: &Arc<Self>, id: &TaskId) -> Result<ChangeOutcome, Failure> {
        let (applier, id) = (Arc::clone(self), id.clone());
        self.changes.workers.run_to_end(async move { applier.try_to_undo(&id).await }).await
    }

    async fn record(&self, id: &TaskId) -> Result<Record, Failure> {
        // What this saves must last. It comes first, so that no sweep takes the task meanwhile.
        self.changes.store.renew(id.clone()).await?;
        let record = self.changes.finished(id).await?;
        if let Changes::Unknown(failure) = record.task.changes { Err(failure) } else { Ok(record) }
    }

    async fn try_to_apply(&self, request: &TaskApply) -> Result<ChangeOutcome, Failure> {
        let id = &request.task_id;
        let _turn = self.changes.snapshots.locks.lock(id).await;
        let record = self.record(id).await?;
        let refuse =
            |why: &str, fix| Err(Failure::new(ErrorCode::NotAWorktree, "nothing to apply in", id, why, fix));
        if let Some(owner) = self.changes.bounds.worktree_owner(&record.task.spec.cwd) {
            return refuse(
                &format!("it went on in the worktree of {owner}"),
                "apply that task, which brings both",
            );
        }
        match record.task.changes {
            Changes::NotBegun | Changes::Unchanged => Ok(ChangeOutcome::Nothing("the task changed nothing")),
            Changes::Applied => Ok(ChangeOutcome::Nothing("it has been applied already")),
            _ if record.task.spec.isolated => self.merge_and_land(&record, request).await,
            _ => refuse("it worked in the folder itself", "only a task with isolation: worktree is applied"),
        }
    }

    async fn try_to_undo(&self, id: &TaskId) -> Result<ChangeOutcome, Failure> {
        let snapshots = &self.changes.snapshots;
        let _turn = snapshots.locks.lock(id).await;
        let record = &self.record(id).await?;
        match record.task.changes {
            Changes::NotBegun | Changes::Unchanged => Ok(ChangeOutcome::Nothing("the task changed nothing")),
            Changes::Undone | Changes::Discarded => Ok(ChangeOutcome::Nothing("it has been undone already")),
            Changes::InWorktree => self.discard(record).await,
            _ => {
                let _lock = self.lock_project(&record.task).await?;
                let outcome = into_outcome(
                    snapshots
                        .try_on_folder(&record.task, "cannot undo in", |folder, _| folder.undo())
                        .await?,
                );
                if matches!(outcome, ChangeOutcome::Made(_)) {
                    self.changes.commit(record, Changes::Undone).await?;
                }
                Ok(outcome)
            }
        }
    }

    /// The project is not locked while the checks run, so it can move on again.
    async fn merge_and_land(&self, record: &Record, request: &TaskApply) -> Result<ChangeOutcome, Failure> {
        let (task, TaskChanges { snapshots, queue, workers, .. }) = (&record.task, &*self.changes);
        let stopping = || bounds::busy(&task.spec.cwd, "the bridge is stopping");
        let _turn = workers.unless_stopping(self.worktrees.turn_to_land(task)).await.ok_or_else(stopping)?;
        let mut checks = Vec::new();
        for _ in 0..=MAX_MERGES {
            let lock = self.lock_project(task).await?;
            // A later task may have gone on in the worktree.
            if task.changes == Changes::InWorktree {
                snapshots.refresh(task).await?;
            }
            if request.force {
                return self.land(record, request, checks).await;
            }
            let checked = checked_work::require(snapshots, record).await?;
            let unresolved = self.worktrees.with_unresolved(task, Vec::new()).await?;
            if !unresolved.is_empty() {
                return Ok(ChangeOutcome::Conflicts(unresolved));
            }
            let is_behind = self.worktrees.must_merge(task).await?;
            if !is_behind && (task.spec.checks.is_empty() || checked != Checked::BeforeMerge) {
                return self.land(record, request, checks).await;
            }
            if task.changes != Changes::InWorktree {
                let (why, fix) = (
                    "the project has moved on, and its worktree is gone",
                    "use task_retry, or pass force: true",
                );
                return Err(Failure::new(ErrorCode::ChecksStale, "will not apply", &task.id, why, fix));
            }
            if is_behind
                && let Update::Refused(conflicts) = self.worktrees.update(task, OnConflict::Refuse).await?
            {
                return Ok(ChangeOutcome::Conflicts(worktrees::shown(&conflicts)));
            }
            drop(lock);

            let _lock = FolderLock::unless_busy(queue, task, None).await?;
            checks = report::fit_checks(
                &workers.unless_stopping(self.worktrees.check_again(task)).await.ok_or_else(stopping)??,
            );
            if !checks.iter().all(Check::passed) {
                return Ok(ChangeOutcome::MergeCheckFailed(checks));
            }
            snapshots.refresh(task).await?;
            snapshots.try_on_folder(task, CANNOT_APPLY, |folder, _| folder.mark_passed()).await?;
        }
        Err(worktrees::never_still(task))
    }

    /// The project must be locked.
    async fn land(
        &self,
        record: &Record,
        request: &TaskApply,
        checks: Vec<Check>,
    ) -> Result<ChangeOutcome, Failure> {
        let (task, snapshots) = (&record.task, &self.changes.snapshots);
        let form = request.form.or(request.branch.as_ref().map(|_| ApplyAs::Branch)).unwrap_or_default();
        let branch = (form == ApplyAs::Branch)
            .then(|| request.branch.clone().unwrap_or_else(|| format!("task/{}", task.id)));
        if branch.is_some() && self.changes.queue.read().is_awaited(&task.id) {
            let (why, fix) = (
                "other tasks wait for its changes to be in the project",
                "apply it as files or a commit, or cancel those",
            );
            return Err(Failure::new(ErrorCode::CannotCommit, "cannot make a branch of", &task.id, why, fix));
        }
        let mut commit = None;
        // The commit comes first: after a crash, a repeat finds it made, and only writes the files.
        if form != ApplyAs::Files {
            match self
                .commit(task, branch.clone(), request.message.clone().unwrap_or_else(|| task.title.clone()))
                .await?
            {
                Committed::As(id) => commit = Some(id),
                Committed::Conflicts(conflicts) => {
                    return self.refuse(task, worktrees::shown(&conflicts)).await;
                }
            }
        }
        let (mut landed, mut lock_files) = (Landed::default(), Vec::new());
        if form != ApplyAs::Branch {
            lock_files =
                snapshots.try_on_folder(task, CANNOT_APPLY, |folder, _| folder.changed_files()).await?;
            lock_files.retain(|path| is_lock_file(path));
            landed = match into_outcome(
                snapshots.try_on_folder(task, CANNOT_APPLY, |folder, _| folder.apply()).await?,
            ) {
                ChangeOutcome::Made(landed) => landed,
                ChangeOutcome::Conflicts(conflicts) => return self.refuse(task, conflicts).await,
                other => return Ok(other),
            };
        }
        self.changes.commit(record, Changes::Applied).await?;
        let commits_saved = self.give_up_worktree(task).await;
        Ok(ChangeOutcome::Made(Landed { commits_saved, checks, commit, branch, lock_files, ..landed }))
    }

    /// The next task in the worktree then gets the project's state, and these conflicts to resolve.
    async fn refuse(&self, task: &Task, conflicts: Vec<Conflict>) -> Result<ChangeOutcome, Failure> {
        if task.changes == Changes::InWorktree {
            self.worktrees.mark_before_merge(task).await?;
        }
        Ok(ChangeOutcome::Conflicts(conflicts))
    }

    async fn commit(
        &self,
        task: &Task,
        branch: Option<String>,
        message: String,
    ) -> Result<Committed, Failure> {
        let snapshots = &self.changes.snapshots;
        if branch.is_none() {
            let conflicts =
                snapshots.try_on_folder(task, CANNOT_APPLY, |folder, _| folder.conflicts()).await?;
            if !conflicts.is_empty() {
                return Ok(Committed::Conflicts(conflicts));
            }
        }
        let (folder, needs) =
            (snapshots.folder(task), snapshots.on_folder(task, TaskFolder::landing_needs).await);
        let commit = move |git: &bridge_workdir::ProjectGit<'_>| {
            let landing = folder.landing(git)?;
            branch.map_or_else(|| landing.commit(&message), |branch| landing.branch(&branch, &message))
        };
        let committed = self.worktrees.sandboxes.in_project(task, needs, commit).await?;
        committed
            .map_err(|error| match error {
                bridge_workdir::Error::Git(why) => bridge_workdir::Error::CannotCommit(why),
                other => other,
            })
            .map_err(|error| workdir_failure(error, "cannot commit in", &task.spec.cwd))
    }

    async fn discard(&self, record: &Record) -> Result<ChangeOutcome, Failure> {
        let (task, snapshots) = (&record.task, &self.changes.snapshots);
        let _lock = FolderLock::unless_busy(&self.changes.queue, task, None).await?;
        self.worktrees.sandboxes.stop_in_worktree(task).await?;
        let saved = snapshots
            .try_on_folder(task, "cannot save the work in", |folder, is_secret| folder.save_work(is_secret))
            .await?;
        self.changes.commit(record, Changes::Discarded).await?;
        let commits = match saved {
            Saved::Files(_) => self.give_up_worktree(task).await,
            Saved::Worktree(_) => None,
        };
        Ok(ChangeOutcome::Discarded { saved, commits })
    }

    /// Returns where its commits are now. If a process may still be using it, it stays until the task expires.
    async fn give_up_worktree(&self, task: &Task) -> Option<PathBuf> {
        self.worktrees.sandboxes.stop_in_worktree(task).await.ok()?;
        self.changes.snapshots.on_folder(task, TaskFolder::release_but_commits).await
    }

    async fn lock_project<'a>(&'a self, task: &'a Task) -> Result<FolderLock<'a>, Failure> {
        let TaskChanges { bounds, queue, .. } = &*self.changes;
        bounds.task_folder(Some(&task.spec.cwd)).await?;
        let lock = FolderLock::unless_busy(queue, task, Some(task.landing_folder().to_owned())).await?;
        // The folder may be a worktree that was applied while this waited for the lock.
        bounds.task_folder(Some(&task.spec.cwd)).await.map(|_| lock)
    }
}

fn into_outcome(outcome: ApplyOutcome) -> ChangeOutcome {
    match outcome {
        ApplyOutcome::Done { files, saved, not_restored } => {
            ChangeOutcome::Made(Landed { files, saved, not_restored, ..Landed::default() })
        }
        ApplyOutcome::Conflicts(conflicts) => ChangeOutcome::Conflicts(worktrees::shown(&conflicts)),
    }
}
