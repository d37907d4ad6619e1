//! Chores that keep the state folder and Harness from growing without end.

use std::{sync::Arc, time::Duration};

use bridge_api::Failure;
use bridge_core::harness::Process;
use bridge_queue::{Admission, Queue};
use jiff::Timestamp;

use crate::{
    intake::Intake, live_queue::LiveQueue, sandboxes::TaskSandboxes, snapshots::Snapshots, store::Store,
};

const SWEEP_EVERY: Duration = Duration::from_secs(3600);
/// The longest that new tasks are held back so that running ones can end before a restart of Harness.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);
/// How long it is until the next try, if tasks ran on or a person was working in Harness.
const RECYCLE_RETRY: Duration = Duration::from_secs(60);

/// Deletes what ended, or was last applied or undone, longer ago than the time to live.
pub struct Sweeper {
    pub time_to_live: Duration,
    pub store: Store,
    pub snapshots: Arc<Snapshots>,
    pub sandboxes: Arc<TaskSandboxes>,
    pub intake: Arc<Intake>,
}

impl Sweeper {
    pub async fn run(self) {
        loop {
            if let Err(failure) = self.sweep().await {
                tracing::warn!(%failure, "cannot delete expired tasks");
            }
            tokio::time::sleep(self.time_to_live.clamp(Duration::from_secs(1), SWEEP_EVERY)).await;
        }
    }

    async fn sweep(&self) -> Result<(), Failure> {
        let cutoff = Timestamp::now().checked_sub(self.time_to_live).unwrap_or(Timestamp::MIN);
        let expired = self.store.expire(cutoff).await?;
        if !expired.is_empty() {
            self.sandboxes.forget(expired.clone()).await;
            self.snapshots.forget(expired).await;
            self.store.forget_expired().await?;
        }
        self.intake.close_unused_folders().await
    }
}

/// A bridge that was killed just after a task's end has not let go of its sandbox.
pub async fn release_finished_sandboxes(queue: Arc<LiveQueue>, sandboxes: Arc<TaskSandboxes>) {
    for id in sandboxes.live().await {
        if queue.read().status(&id).is_none() {
            sandboxes.release(&id).await;
        }
    }
}

/// No call frees an agent, so a managed Harness with too many idle ones is restarted once no task runs.
pub async fn recycle(queue: Arc<LiveQueue>, harness: Arc<dyn Process>, max_idle_agents: usize) {
    let is_crowded = |queue: &mut Queue| {
        let idle = harness.loaded_agents()?.saturating_sub(queue.started());
        (idle >= max_idle_agents).then_some(())
    };
    let admit = |admission| queue.update(|queue, now| queue.set_admission(admission, now));
    let drained_within = async |limit| {
        let drained = queue.until(|queue| (queue.started() == 0).then_some(()));
        tokio::time::timeout(limit, drained).await.is_ok()
    };
    loop {
        queue.until(is_crowded).await;
        tracing::info!("Harness holds many idle agents; it restarts once no task runs");
        admit(Admission::Paused);
        if !drained_within(DRAIN_LIMIT).await {
            admit(Admission::UntilIdle);
            if !drained_within(RECYCLE_RETRY).await {
                admit(Admission::Open);
                continue;
            }
        }
        let outcome = harness.recycle().await;
        admit(Admission::Open);
        if outcome != Ok(true) {
            tracing::info!(error = ?outcome.err(), "Harness was not restarted; trying again later");
            tokio::time::sleep(RECYCLE_RETRY).await;
        }
    }
}
