//! The queue's public face.

use std::{sync::Arc, time::Duration};

use bridge_core::{
    Failure, Harness, TaskId,
    harness::{Answer, Ask, RequestEvent},
};
use bridge_fs_jail::Folders;
use futures::StreamExt;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Settings, Status, Task, TaskRequest,
    board::{Board, Shared},
    record::Record,
    runner::Runner,
    store::Store,
    strays,
};

/// The task queue. Clones share it.
#[derive(Clone)]
pub struct Tasks {
    shared: Arc<Shared>,
    /// Held from the check for room until the task is on the board, so that order of arrival is one thing.
    intake: Arc<tokio::sync::Mutex<()>>,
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
    pub fn open(settings: Settings, folders: Folders, harness: Arc<dyn Harness>) -> Result<Self, Failure> {
        let (store, board) = (Store::open(&settings.database)?, Board::new(settings.max_agents));
        let (stopping, workers) = (CancellationToken::new(), TaskTracker::new());
        let shared = Arc::new(Shared { settings, folders, harness, store, board, stopping, workers });
        let tasks = Self { shared: Arc::clone(&shared), intake: Arc::default() };
        tasks.enqueue(shared.store.unfinished()?);
        for session in shared.store.strays()? {
            shared.spawn(strays::watch(Arc::clone(&shared), session, None));
        }
        shared.spawn(refuse_requests(Arc::clone(&shared)));
        Ok(tasks)
    }

    /// Checks a request and commits it. The task then runs whether or not anyone waits for it.
    pub async fn submit(&self, request: TaskRequest) -> Result<TaskId, Failure> {
        let (record, brief) = request.accept(&self.shared).await?;
        let tasks = self.clone();
        // Apart from the caller, whose hanging up must not leave a task that is stored but never run.
        let commit = self.shared.workers.spawn(async move {
            let _intake = tasks.intake.lock().await;
            let limit = tasks.shared.settings.max_queue;
            if tasks.load().queue_active >= limit {
                let fix = "wait for a task to end, or raise the setting maxQueue";
                return Err(Failure::new("queue-full", "queue full", limit, "that many tasks are unfinished", fix));
            }
            let id = record.id.clone();
            tasks.shared.store.insert(record.clone(), brief).await?;
            tracing::info!(task = %id, cwd = ?record.order.cwd, sandbox = %record.order.sandbox, "task accepted");
            tasks.enqueue(vec![record]);
            Ok(id)
        });
        commit
            .await
            .map_err(|error| Failure::new("internal", "not accepted", "the task", error, "try again"))?
    }

    /// The task, as soon as it has ended or `limit` has passed.
    pub async fn wait(&self, id: &TaskId, limit: Duration) -> Result<Task, Failure> {
        let mut changes = self.shared.board.subscribe();
        let ended =
            async { while self.shared.board.task(id).is_some() && changes.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(limit, self.shared.stopping.run_until_cancelled(ended)).await;
        match self.shared.board.task(id) {
            Some(task) => Ok(task),
            None => self.shared.store.task(id)?.ok_or_else(|| {
                Failure::new(
                    "task-not-found",
                    "unknown task",
                    id,
                    "this bridge has no such task",
                    "check the id",
                )
            }),
        }
    }

    /// How busy the queue is.
    pub fn load(&self) -> Load {
        let board = &self.shared.board;
        Load {
            agents_live: board.count(|status| status != Status::Queued),
            queue_active: board.count(|_| true),
        }
    }

    /// Lets go of all tasks and ends all waits. Unfinished tasks go on when the store is next opened.
    pub async fn shutdown(&self) {
        self.shared.stopping.cancel();
        self.shared.workers.close();
        self.shared.workers.wait().await;
    }

    fn enqueue(&self, records: Vec<Record>) {
        for (start, record) in self.shared.board.add(&records).into_iter().zip(records) {
            self.shared.spawn(Runner::run(Arc::clone(&self.shared), record, start));
        }
    }
}

/// Nobody can answer for the bridge's tasks, and Harness would wait for ever.
async fn refuse_requests(shared: Arc<Shared>) {
    let mut requests = shared.harness.requests();
    while let Some(event) = requests.next().await {
        if let RequestEvent::Opened(request) = event
            && shared.board.user_of(&request.session).is_some()
        {
            let answer = match request.ask {
                Ask::Approval { .. } => Answer::Reject,
                Ask::Questions(_) => Answer::Decline("Nobody can answer. Decide for yourself.".into()),
            };
            if let Err(error) = shared.harness.answer(&request.id, &answer).await {
                tracing::warn!(%error, "cannot refuse a request");
            }
        }
    }
}
