//! Makes worktrees, and keeps them up with their projects. Their sandboxes must be stopped for that.

use std::{path::PathBuf, sync::Arc};

use bridge_api::{Check, Conflict, ErrorCode, Failure};
use bridge_core::text;
use bridge_fs_jail::names;
use bridge_queue::{Changes, Task};
use bridge_workdir::{Checked, OnConflict, TaskFolder, Update, Worktree};
use tokio::sync::OwnedMutexGuard;

use crate::{bounds::Bounds, locks::Locks, sandboxes::TaskSandboxes, snapshots::Snapshots};

/// How often a worktree is merged and checked in a row, before its project counts as never holding still.
pub const MAX_MERGES: usize = 3;
const LISTED_CONFLICTS: usize = 30;
/// Only the first few conflicts come with their hunks.
const WITH_HUNKS: usize = 4;
const HUNKS_SIZE: usize = 800;
const CANNOT_MERGE: &str = "cannot merge with";

pub struct Worktrees {
    pub bounds: Arc<Bounds>,
    pub snapshots: Arc<Snapshots>,
    pub sandboxes: Arc<TaskSandboxes>,
    /// By the top of the project.
    pub landings: Locks<PathBuf>,
}

impl Worktrees {
    /// Copies the task's repository, with the folders of `writers` as those found them. Returns its folder in the copy.
    pub async fn make(&self, task: &Task, writers: &[Task]) -> Result<PathBuf, Failure> {
        let writers: Vec<_> = writers.iter().map(|writer| self.snapshots.folder(writer)).collect();
        let (sandboxes, cwd) = (Arc::clone(&self.sandboxes.sandboxes), task.spec.cwd.clone());
        // One from before a restart was drawn up for another copy.
        self.sandboxes.forget(vec![task.id.clone()]).await;
        let make = move |folder: &TaskFolder| {
            folder.begin_in_worktree(&sandboxes.top_of(&cwd), &writers).map(|()| folder.worktree().path())
        };
        self.snapshots.try_on_folder(task, "cannot copy", move |folder, _| make(folder)).await
    }

    /// The task in whose worktree this one works, for as long as that exists: itself, or an earlier one.
    pub async fn owner_of(&self, task: &Task) -> Result<Option<Task>, Failure> {
        let owner = match self.bounds.worktree_owner(&task.spec.cwd) {
            Some(owner) => self.bounds.store.record(owner).await?.map(|record| record.task),
            None => Some(task.clone()),
        };
        Ok(owner.filter(|owner| owner.changes == Changes::InWorktree))
    }

    /// One worktree of a project lands at a time, from its merge to its apply.
    pub async fn turn_to_land(&self, task: &Task) -> OwnedMutexGuard<()> {
        self.landings.lock(&self.snapshots.on_folder(task, |folder| folder.worktree().project()).await).await
    }

    /// Whether an update has to come before its apply. Its changes must have just been recorded.
    pub async fn must_merge(&self, owner: &Task) -> Result<bool, Failure> {
        self.needs_update(owner, !owner.spec.checks.is_empty()).await
    }

    async fn needs_update(&self, owner: &Task, if_behind: bool) -> Result<bool, Failure> {
        let needs =
            move |worktree: Worktree<'_>| Ok(worktree.has_reverts()? || (if_behind && worktree.is_behind()?));
        self.snapshots.try_on_folder(owner, CANNOT_MERGE, move |folder, _| needs(folder.worktree())).await
    }

    /// Brings the project's newer state in, after which the checks have to run again.
    pub async fn update(&self, owner: &Task, on_conflict: OnConflict) -> Result<Update, Failure> {
        self.mark_before_merge(owner).await?;
        self.sandboxes.stop_in_worktree(owner).await?;
        self.snapshots
            .try_on_folder(owner, CANNOT_MERGE, move |folder, _| folder.worktree().update(on_conflict))
            .await
    }

    /// Brings it in for an agent that is about to go on. Returns all that the agent has to resolve.
    pub async fn update_for_agent(&self, owner: &Task) -> Result<Vec<Conflict>, Failure> {
        self.snapshots.refresh(owner).await?;
        let (Update::Made(new) | Update::Refused(new)) = match self.needs_update(owner, true).await? {
            true => self.update(owner, OnConflict::Leave).await?,
            false => Update::Made(Vec::new()),
        };
        self.with_unresolved(owner, new).await
    }

    /// Likewise for a later task in the worktree, if an apply has found that it needs merging.
    pub async fn update_for_follow_up(&self, task: &Task) -> Result<Vec<Conflict>, Failure> {
        let Some(owner) = self.owner_of(task).await? else { return Ok(Vec::new()) };
        let _turn = self.snapshots.locks.lock(&owner.id).await;
        match self.snapshots.on_folder(&owner, TaskFolder::checked).await {
            Ok(Checked::BeforeMerge) => self.update_for_agent(&owner).await,
            _ => self.with_unresolved(&owner, Vec::new()).await,
        }
    }

    /// The conflicts that are still in a worktree, and then the rest of `new`.
    pub async fn with_unresolved(
        &self,
        owner: &Task,
        new: Vec<bridge_workdir::Conflict>,
    ) -> Result<Vec<Conflict>, Failure> {
        let mut all = self
            .snapshots
            .try_on_folder(owner, CANNOT_MERGE, |folder, _| folder.worktree().unresolved())
            .await?;
        let rest: Vec<_> = new.into_iter().filter(|new| all.iter().all(|old| old.path != new.path)).collect();
        all.extend(rest);
        Ok(shown(&all))
    }

    pub async fn mark_before_merge(&self, owner: &Task) -> Result<(), Failure> {
        self.snapshots.try_on_folder(owner, CANNOT_MERGE, |folder, _| folder.mark_before_merge()).await
    }

    /// Must come before a run of the task's checks, so that they cannot pass on what was made from other code.
    /// Returns the command of its setup that has failed, if one has.
    pub async fn prepare_checks(&self, task: &Task) -> Result<Option<Check>, Failure> {
        let has_merged = async || {
            matches!(self.snapshots.on_folder(task, TaskFolder::checked).await, Ok(Checked::BeforeMerge))
        };
        if task.spec.isolated && !task.spec.setup.is_empty() && (task.keeps_changes() || has_merged().await) {
            self.outdate_builds(task).await?;
            if let Some(failed) = self.sandboxes.run_setup(task).await? {
                return Ok(Some(failed));
            }
        }
        self.outdate_builds(task).await.map(|()| None)
    }

    async fn outdate_builds(&self, task: &Task) -> Result<(), Failure> {
        let owner = if task.frozen_copy.is_some() { Some(task.clone()) } else { self.owner_of(task).await? };
        let Some(owner) = owner else { return Ok(()) };
        self.snapshots
            .try_on_folder(&owner, "cannot compare with", |folder, _| folder.worktree().outdate_builds())
            .await
    }

    /// Runs a finished task's setup and checks again, in a sandbox that lasts only that long.
    pub async fn check_again(&self, task: &Task) -> Result<Vec<Check>, Failure> {
        self.sandboxes.create(task, Default::default()).await?;
        let run = async {
            if let Some(failed) = self.prepare_checks(task).await? {
                return Ok(vec![failed]);
            }
            let mut checks = Vec::new();
            for command in &task.spec.checks {
                checks.push(self.sandboxes.run_check(task, command.clone()).await?);
            }
            Ok(checks)
        };
        let checks = run.await;
        self.sandboxes.inspect(&task.id, true).await;
        self.sandboxes.release(&task.id).await;
        checks
    }
}

/// The failure of a landing that has used up its [`MAX_MERGES`].
pub fn never_still(task: &Task) -> Failure {
    let (why, fix) = (
        "it changed again during each run of the checks",
        "stop what writes there or have git ignore it, then use task_apply",
    );
    Failure::new(ErrorCode::Busy, "cannot land in", task.spec.cwd.display(), why, fix)
}

/// The first conflicts, as callers and agents are told of them.
pub fn shown(conflicts: &[bridge_workdir::Conflict]) -> Vec<Conflict> {
    let show = |(index, conflict): (usize, &bridge_workdir::Conflict)| Conflict {
        path: names::show(&conflict.path).into(),
        why: conflict.why.into(),
        hunks: conflict
            .hunks
            .as_ref()
            .filter(|_| index < WITH_HUNKS)
            .map(|hunks| text::cut(hunks, HUNKS_SIZE).into()),
    };
    conflicts.iter().take(LISTED_CONFLICTS).enumerate().map(show).collect()
}
