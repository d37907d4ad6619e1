//! Stopping and steering tasks.

use std::{sync::Arc, time::Duration};

use bridge_api::{ErrorCode, Failure, Status, Task};
use bridge_core::TaskId;
use bridge_queue::Queue;

use crate::{
    live_queue::LiveQueue, reader::Reader, request_limits, sandboxes::TaskSandboxes, store::Store,
    workers::Workers,
};

/// How long a cancel or a message is waited for before the call returns.
const CONTROL_WAIT: Duration = Duration::from_secs(15);

/// Stops and steers tasks.
pub struct Controls {
    pub(crate) queue: Arc<LiveQueue>,
    pub(crate) store: Store,
    pub(crate) reader: Arc<Reader>,
    pub(crate) sandboxes: Arc<TaskSandboxes>,
    pub(crate) workers: Workers,
}

impl Controls {
    /// Stops a task, and returns the status that it had and the task as it is afterwards.
    pub async fn cancel(&self, id: &TaskId) -> Result<(Status, Task), Failure> {
        let (was, record) = self.queue.update(|queue, now| (queue.status(id), queue.cancel(id, now)));
        // It is stored so that a restart goes on stopping it. A full disk must not keep it running.
        if let Some(record) = record
            && let Err(failure) = self.store.update(vec![record], None).await
        {
            tracing::warn!(task = %id, %failure, "cannot store a cancel");
        }
        self.wait_for(|queue| queue.status(id).is_none().then_some(())).await;
        let task = self.reader.get(id).await?;
        Ok((was.unwrap_or(task.status), task))
    }

    /// Ends what a finished task left running, and returns whether there was anything.
    pub async fn stop_background(&self, id: &TaskId) -> Result<bool, Failure> {
        let has_background =
            self.reader.get(id).await?.result.is_some_and(|report| !report.background.is_empty());
        Ok(has_background && self.sandboxes.stop(id).await?)
    }

    /// Gives a running task a message, which its agent sees at its next step.
    pub async fn steer(&self, id: &TaskId, message: String) -> Result<(), Failure> {
        request_limits::check_text("message", &message, 0)?;
        if let Some(ticket) = self.queue.update(|queue, _| queue.steer(id, message)) {
            let arrived_or_ended = |queue: &mut Queue| match queue.status(id) {
                Some(_) => queue.has_steered(id, ticket).then_some(true),
                None => Some(false),
            };
            match self.wait_for(arrived_or_ended).await {
                Some(true) => return Ok(()),
                Some(false) => {}
                None => {
                    let (why, fix) =
                        ("Harness has not confirmed it, but it may still arrive", "see the session's log");
                    return Err(Failure::new(ErrorCode::Unconfirmed, "message unconfirmed", id, why, fix));
                }
            }
        }
        let why = format!("its status is {}", self.reader.get(id).await?.status.as_str());
        Err(Failure::new(
            ErrorCode::NotRunning,
            "cannot steer",
            id,
            why,
            "steer it while it runs, or send a new task",
        ))
    }

    /// `None` if it takes too long, or the bridge stops.
    async fn wait_for<T>(&self, probe: impl FnMut(&mut Queue) -> Option<T>) -> Option<T> {
        let found = self.workers.unless_stopping(self.queue.until(probe));
        tokio::time::timeout(CONTROL_WAIT, found).await.ok().flatten()
    }
}
