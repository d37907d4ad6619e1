//! What the queue's workers share.

use std::{path::Path, sync::Arc, time::Duration};

use bridge_core::{ErrorCode, Failure, Harness, SandboxMode, TaskId};
use bridge_fs_jail::Jail;
use bridge_sandbox::Sandboxes;
use bridge_sessions::History;
use bridge_workdir::{FileChange, Saved, TaskFolder, Workdirs};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Settings, board::Board, record::Record, relay::Relay, store::Store};

const CANNOT_COMPARE: &str = "cannot tell what changed in";

pub struct Shared {
    pub settings: Settings,
    pub jail: Arc<Jail>,
    pub harness: Arc<dyn Harness>,
    pub history: Arc<History>,
    pub store: Store,
    pub board: Board,
    pub relay: Relay,
    /// Held from the check for room until a task is on the board, so that order of arrival is one thing.
    pub intake: tokio::sync::Mutex<()>,
    /// Held while a task's changes are applied or undone.
    pub moving: Arc<tokio::sync::Mutex<()>>,
    pub workdirs: Workdirs,
    pub sandboxes: Arc<Sandboxes>,
    /// Fires when an event for a webhook has been stored.
    pub outbox: tokio::sync::watch::Sender<()>,
    pub stopping: CancellationToken,
    pub workers: TaskTracker,
}

impl Shared {
    /// Runs `work` until it ends or the bridge stops. It must be safe to drop at any await, as after a kill.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.workers.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Runs `work` apart from the caller, whose hanging up must not leave it half done.
    pub async fn unbroken<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        let failed = |error| {
            Failure::new(ErrorCode::Internal, "call failed", "in the bridge", error, "report this bug")
        };
        self.workers.spawn(work).await.map_err(failed)?
    }

    pub fn folder_of(&self, record: &Record) -> TaskFolder {
        self.workdirs.task(&record.id, &record.order.cwd)
    }

    /// The task whose worktree holds `folder`.
    pub fn owner_of(&self, folder: &Path) -> Option<TaskId> {
        Some(folder.strip_prefix(self.workdirs.worktrees()).ok()?.iter().next()?.to_str()?.into())
    }

    /// An unfinished task that goes on in the worktree of `owner`.
    pub fn guest_of(&self, owner: &TaskId) -> Option<TaskId> {
        let guests = self.board.tasks(|task| self.owner_of(&task.cwd).as_ref() == Some(owner));
        guests.into_iter().next().map(|task| task.task_id)
    }

    /// Records what a task has changed by now, and lists the files.
    pub async fn compare(&self, record: &Record) -> Result<Vec<FileChange>, Failure> {
        self.look(record, CANNOT_COMPARE, |folder, is_secret| folder.compare(is_secret)).await
    }

    /// Only records it.
    pub async fn refresh(&self, record: &Record) -> Result<(), Failure> {
        self.look(record, CANNOT_COMPARE, |folder, is_secret| folder.refresh(is_secret)).await
    }

    /// Saves what a task's worktree has by now.
    pub async fn save_work(&self, record: &Record) -> Result<Saved, Failure> {
        self.look(record, "cannot save the work in", |folder, is_secret| folder.save_work(is_secret)).await
    }

    /// Runs `look` on a task's folder, off the async thread and with the jail's rule on secret names.
    async fn look<T: Send + 'static>(
        &self,
        record: &Record,
        what: &str,
        look: impl FnOnce(&TaskFolder, &dyn Fn(&Path) -> bool) -> Result<T, bridge_workdir::Error>
        + Send
        + 'static,
    ) -> Result<T, Failure> {
        let (folder, jail) = (self.folder_of(record), Arc::clone(&self.jail));
        let seen = blocking(move || look(&folder, &|path| jail.is_sensitive(path))).await;
        seen.map_err(|error| crate::failures::workdir_failure(error, what, record.order.folder()))
    }

    pub fn check_ceiling(&self, tier: SandboxMode) -> Result<(), Failure> {
        let ceiling = self.settings.max_sandbox;
        if tier <= ceiling {
            return Ok(());
        }
        let why = format_args!("the setting maxSandbox is {ceiling}");
        Err(Failure::new(ErrorCode::SandboxTooWide, "tier refused", tier, why, "use a narrower tier"))
    }
}

/// Bounds a call to Harness that a caller waits for, since Harness can take minutes to install.
pub async fn promptly<T>(call: impl Future<Output = bridge_core::harness::Result<T>>) -> Result<T, Failure> {
    let late = |_| {
        Failure::new(
            ErrorCode::HarnessStarting,
            "no answer from",
            "Harness",
            "it is not ready",
            "try again soon",
        )
    };
    Ok(tokio::time::timeout(Duration::from_secs(30), call).await.map_err(late)??)
}

/// Runs file work off the async thread.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error)))
}
