//! A finished task's changes: showing them, applying a worktree's, and taking them back.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use bridge_core::{ErrorCode, Failure, TaskId};
use bridge_workdir::{DiffPage, Outcome, Saved};

use crate::{
    Tasks, bounds,
    record::{Record, Work},
    shared::blocking,
    waits::not_found,
};

/// What came of an undo or an apply.
#[derive(Clone, Debug)]
pub enum Moved {
    /// The folder was changed, or conflicts kept it as it was.
    Files {
        /// Which of the two.
        outcome: Outcome,
        /// Where the worktree's `.git` now is, if the agent stored anything in it.
        commits: Option<PathBuf>,
    },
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

impl Tasks {
    /// A task's diff at or under `path`, from the byte `offset` on, within a text size of `room`.
    pub async fn diff(
        &self,
        id: &TaskId,
        path: Option<&Path>,
        offset: u64,
        room: usize,
    ) -> Result<DiffPage, Failure> {
        let (tasks, task) = (self.clone(), id.clone());
        let refresh = async move {
            let turn = Arc::clone(&tasks.shared.moving).lock_owned().await;
            let record = tasks.finished(&task)?;
            // A later task may have gone on in the worktree, and the diff must show what an apply would bring.
            if record.work == Work::InWorktree && offset == 0 {
                tasks.shared.refresh(&record).await?;
            }
            Ok((record, turn))
        };
        let (record, _turn) = self.shared.unbroken(refresh).await?;
        let inside = match path {
            Some(path) => self.locate(&record, path).await?,
            None => PathBuf::new(),
        };
        if matches!(record.work, Work::NotBegun | Work::Unchanged) {
            return Ok(DiffPage::default());
        }
        let (folder, cwd) = (self.shared.folder_of(&record), &record.order.cwd);
        blocking(move || folder.diff(&inside, offset, room))
            .await
            .map_err(|error| crate::failures::workdir_failure(error, "cannot diff", cwd))
    }

    /// `path` from the task's folder, which is also where a relative one starts.
    async fn locate(&self, record: &Record, path: &Path) -> Result<PathBuf, Failure> {
        let (folder, cwd) = (self.shared.folder_of(record), &record.order.cwd);
        let whole =
            if path.starts_with("~") { self.shared.jail.folders().expand(path) } else { cwd.join(path) };
        blocking(move || folder.locate(&whole)).await.ok_or_else(|| {
            let why = format_args!("it is outside the task's folder, {}", cwd.display());
            Failure::new(
                ErrorCode::InvalidArgument,
                "cannot diff",
                path.display(),
                why,
                "give a path from the task's files",
            )
        })
    }

    /// Brings a worktree's changes into the task's folder, all or nothing.
    pub async fn apply(&self, id: &TaskId) -> Result<Moved, Failure> {
        self.change_folder(id, true).await
    }

    /// Takes a task's changes back, or discards its worktree.
    pub async fn undo(&self, id: &TaskId) -> Result<Moved, Failure> {
        self.change_folder(id, false).await
    }

    async fn change_folder(&self, id: &TaskId, apply: bool) -> Result<Moved, Failure> {
        let (tasks, id) = (self.clone(), id.clone());
        let change = async move {
            let shared = &tasks.shared;
            // Calls that come together take turns, so only a task makes a folder busy.
            let _turn = shared.moving.lock().await;
            // What this saves must last. It comes first, so that no sweep takes the task meanwhile.
            shared.store.renew(id.clone()).await?;
            let record = tasks.finished(&id)?;
            if let Some(owner) = shared.owner_of(&record.order.cwd).filter(|_| apply) {
                let why = format_args!("it went on in the worktree of {owner}");
                return Err(Failure::new(
                    ErrorCode::NotAWorktree,
                    "nothing to apply in",
                    &id,
                    why,
                    "apply that task, which brings both",
                ));
            }
            let work = match (&record.work, apply) {
                (Work::InWorktree | Work::Discarded | Work::Undone, true) if record.order.isolated => {
                    Work::Applied
                }
                (Work::InWorktree, _) => Work::Discarded,
                (Work::InPlace | Work::Applied, false) => Work::Undone,
                (Work::NotBegun | Work::Unchanged, _) => {
                    return Ok(Moved::Nothing("the task changed nothing"));
                }
                (Work::Applied, true) => return Ok(Moved::Nothing("it has been applied already")),
                (Work::Undone | Work::Discarded, false) => {
                    return Ok(Moved::Nothing("it has been undone already"));
                }
                _ => {
                    let (why, fix) =
                        ("it worked in the folder itself", "only a task with isolation: worktree is applied");
                    return Err(Failure::new(ErrorCode::NotAWorktree, "nothing to apply in", &id, why, fix));
                }
            };
            let (folder, cwd) = (shared.folder_of(&record), record.order.cwd.clone());
            let source =
                (work != Work::Discarded).then(|| bounds::task_folder(shared, Some(&cwd))).transpose()?;
            let folders = source.into_iter().chain(record.order.worktree.clone()).collect();
            // Even a queued task needs the worktree, which is about to go.
            let _held =
                shared.guest_of(&id).map_or_else(|| shared.board.hold(folders), Err).map_err(|other| {
                    Failure::new(
                        ErrorCode::Busy,
                        "folder in use",
                        cwd.display(),
                        format_args!("{other} works there"),
                        "try again when it has ended",
                    )
                })?;
            if work == Work::Discarded {
                let saved = shared.save_work(&record).await?;
                let commits = tasks.settle(record, work, matches!(saved, Saved::Files(_))).await?;
                return Ok(Moved::Discarded { saved, commits });
            }
            // A later task may have gone on in the worktree.
            if record.work == Work::InWorktree {
                shared.refresh(&record).await?;
            }
            let what = if apply { "cannot apply to" } else { "cannot undo in" };
            let outcome = blocking(move || if apply { folder.apply() } else { folder.undo() }).await;
            let outcome = outcome.map_err(|error| crate::failures::workdir_failure(error, what, &cwd))?;
            let commits = match outcome {
                Outcome::Done { .. } => tasks.settle(record, work, true).await?,
                Outcome::Conflicts(_) => None,
            };
            Ok(Moved::Files { outcome, commits })
        };
        self.shared.unbroken(change).await
    }

    /// Stores where the task's changes now are. If its worktree may `go`, returns where that leaves its commits.
    async fn settle(&self, record: Record, work: Work, go: bool) -> Result<Option<PathBuf>, Failure> {
        tracing::info!(task = %record.id, ?work, "folder changed");
        let folder = self.shared.folder_of(&record);
        self.shared.store.update(Record { work, ..record }).await?;
        Ok(if go { blocking(move || folder.release_but_commits()).await } else { None })
    }

    fn finished(&self, id: &TaskId) -> Result<Record, Failure> {
        if let Some(status) = self.shared.board.status(id) {
            let why = format_args!("its status is {}", status.as_str());
            return Err(Failure::new(
                ErrorCode::NotFinished,
                "not finished",
                id,
                why,
                "wait for it, or cancel it",
            ));
        }
        let record = self.shared.store.record(id)?.ok_or_else(|| not_found(id))?;
        if let Work::Unseen(failure) = record.work { Err(failure) } else { Ok(record) }
    }
}
