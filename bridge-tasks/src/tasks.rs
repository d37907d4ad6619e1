//! The queue's life, and the calls that add, stop and steer tasks.

use std::{sync::Arc, time::Duration};

use bridge_core::{ErrorCode, Failure, Harness, TaskId, harness::HarnessMode};
use bridge_fs_jail::{Folders, Jail};
use bridge_sandbox::{Sandbox, Sandboxes};
use bridge_sessions::History;
use bridge_workdir::Workdirs;
use tokio::sync::oneshot;

use crate::{
    Settings, Status, Task, TaskRequest,
    board::Board,
    record::Record,
    relay,
    request::{self, Accept, Idempotency},
    runner::{Control, Runner},
    sandboxes,
    shared::Shared,
    store::Store,
    strays, upkeep, webhooks,
};

/// How long a cancel or a message is waited for before the call returns.
const CONTROL_WAIT: Duration = Duration::from_secs(15);

/// The task queue. Clones share it.
#[derive(Clone)]
pub struct Tasks {
    pub(crate) shared: Arc<Shared>,
}

/// How busy the queue is.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// Tasks that have an agent.
    pub agents_live: usize,
    /// Tasks that have not ended.
    pub queue_active: usize,
}

impl Tasks {
    /// Opens the store and takes up its unfinished tasks. Needs a tokio runtime.
    pub fn open(
        settings: Settings,
        sandboxes: Arc<Sandboxes>,
        harness: Arc<dyn Harness>,
        history: Arc<History>,
    ) -> Result<Self, Failure> {
        let (store, board) =
            (Store::open(&settings.state_dir.join("tasks.db"))?, Board::new(settings.max_agents));
        let (relay, intake, moving, outbox, stopping, workers) = Default::default();
        let workdirs = Workdirs::new(&settings.state_dir);
        let jail = Arc::new(sandboxes.jail().clone().with_worktrees(&workdirs.worktrees()));
        let shared = Arc::new(Shared {
            settings,
            jail,
            harness,
            history,
            store,
            board,
            relay,
            intake,
            moving,
            workdirs,
            sandboxes,
            outbox,
            stopping,
            workers,
        });
        shared.jail.folders().open_only(shared.store.folders()?);
        let tasks = Self { shared: Arc::clone(&shared) };
        tasks.enqueue(shared.store.unfinished()?, &shared.store.cancelling()?);
        for stray in shared.store.strays()? {
            shared.spawn(strays::watch(Arc::clone(&shared), stray, None));
        }
        shared.spawn(sandboxes::release_finished(Arc::clone(&shared)));
        shared.spawn(relay::drive(Arc::clone(&shared)));
        shared.spawn(upkeep::expire(Arc::clone(&shared)));
        shared.spawn(upkeep::recycle(Arc::clone(&shared)));
        for (number, hook) in (1..).zip(&shared.settings.webhooks) {
            shared.spawn(webhooks::deliver(Arc::clone(&shared), number, hook.clone()));
        }
        Ok(tasks)
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// File access, which without roots covers the tasks' folders.
    pub fn jail(&self) -> &Jail {
        &self.shared.jail
    }

    /// The rule on folders.
    pub fn folders(&self) -> &Folders {
        self.shared.jail.folders()
    }

    /// Checks a request and commits it. The task then runs whether or not anyone waits for it.
    pub async fn submit(&self, request: TaskRequest) -> Result<TaskId, Failure> {
        request.check_sizes()?;
        // A repeat is answered even if its folder or session has gone since.
        let idempotency = request.idempotency();
        if let Some(id) = self.repeated(idempotency.as_ref())? {
            return Ok(id);
        }
        request.after.iter().try_for_each(|id| self.get(id).map(drop))?;
        let (record, brief) = request.accept(&self.shared).await?;
        let tasks = self.clone();
        let commit = async move {
            let _intake = tasks.shared.intake.lock().await;
            if let Some(id) = tasks.repeated(idempotency.as_ref())? {
                return Ok(id);
            }
            let limit = tasks.shared.settings.max_queue;
            if tasks.load().queue_active >= limit {
                let fix = "wait for a task to end, or raise the setting maxQueue";
                return Err(Failure::new(
                    ErrorCode::QueueFull,
                    "queue full",
                    limit,
                    "that many tasks are unfinished",
                    fix,
                ));
            }
            let id = record.id.clone();
            tasks.shared.store.insert(record.clone(), brief, idempotency).await?;
            tracing::info!(task = %id, cwd = ?record.order.cwd, sandbox = %record.order.sandbox, "task accepted");
            tasks.folders().open(record.order.cwd.clone());
            tasks.enqueue(vec![record], &[]);
            Ok(id)
        };
        self.shared.unbroken(commit).await
    }

    /// Stops a task, and returns the status that it had and the task as it is afterwards.
    pub async fn cancel(&self, id: &TaskId) -> Result<(Status, Task), Failure> {
        let (shared, task) = (Arc::clone(&self.shared), id.clone());
        let order = async move {
            // Stored first, so that a restart goes on stopping it. A full disk must not keep it running.
            if shared.board.status(&task).is_some()
                && let Err(failure) = shared.store.request_cancel(task.clone()).await
            {
                tracing::warn!(%task, %failure, "cannot store a cancel");
            }
            Ok(shared.board.control(&task, Control::Cancel))
        };
        let was = self.shared.unbroken(order).await?;
        let task = self.await_end(id, CONTROL_WAIT).await?;
        Ok((was.unwrap_or(task.status), task))
    }

    /// Ends what a finished task left running, and returns whether there was anything.
    pub async fn stop_background(&self, id: &TaskId) -> Result<bool, Failure> {
        let has_background = self.get(id)?.result.is_some_and(|report| !report.background.is_empty());
        Ok(has_background && sandboxes::call(&self.shared.sandboxes.get(id.as_str()), Sandbox::stop).await?)
    }

    /// Gives a running task a message, which its agent sees at its next step.
    pub async fn steer(&self, id: &TaskId, message: String) -> Result<(), Failure> {
        request::check_text("message", &message, 0)?;
        let (arrived, arrival) = oneshot::channel();
        if matches!(self.get(id)?.status, Status::Running | Status::NeedsInput) {
            self.shared.board.control(id, Control::Steer(message, arrived));
            match tokio::time::timeout(CONTROL_WAIT, arrival).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(_)) if self.await_end(id, Duration::from_secs(1)).await?.status.is_final() => {}
                _ => {
                    let (why, fix) =
                        ("Harness has not confirmed it, but it may still arrive", "see the session's log");
                    return Err(Failure::new(ErrorCode::Unconfirmed, "message unconfirmed", id, why, fix));
                }
            }
        }
        let why = format_args!("its status is {}", self.get(id)?.status.as_str());
        Err(Failure::new(
            ErrorCode::NotRunning,
            "cannot steer",
            id,
            why,
            "steer it while it runs, or send a new task",
        ))
    }

    /// How busy the queue is.
    pub fn load(&self) -> Load {
        let board = &self.shared.board;
        Load {
            agents_live: board.count(|task| task.status != Status::Queued),
            queue_active: board.count(|_| true),
        }
    }

    /// Lets go of all tasks and ends all waits. Unfinished tasks go on when the store is next opened.
    pub async fn shutdown(&self) {
        self.shared.stopping.cancel();
        self.shared.workers.close();
        self.shared.workers.wait().await;
        // An attached Harness works on, so its tasks' time goes on too.
        if self.shared.harness.status().mode == HarnessMode::Managed
            && let Err(failure) = self.shared.store.pause_started().await
        {
            tracing::warn!(%failure, "cannot pause the tasks' time budgets");
        }
    }

    /// The task that an earlier request with this key made.
    fn repeated(&self, idempotency: Option<&Idempotency>) -> Result<Option<TaskId>, Failure> {
        let Some(Idempotency { key, fingerprint }) = idempotency else { return Ok(None) };
        match self.shared.store.by_key(key)? {
            Some((id, earlier)) if earlier != *fingerprint => {
                let why = format_args!("{id} was made with it from other arguments");
                Err(Failure::new(
                    ErrorCode::IdempotencyConflict,
                    "idempotencyKey in use",
                    key,
                    why,
                    "use a new one",
                ))
            }
            found => Ok(found.map(|(id, _)| id)),
        }
    }

    fn enqueue(&self, records: Vec<Record>, cancelling: &[TaskId]) {
        let links = self.shared.board.add(&records);
        for id in cancelling {
            self.shared.board.control(id, Control::Cancel);
        }
        for (link, record) in links.into_iter().zip(records) {
            self.shared.spawn(Runner::run(Arc::clone(&self.shared), record, link));
        }
    }
}
