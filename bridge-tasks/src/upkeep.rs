//! Chores that keep the store and Harness from growing without end.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    Status,
    shared::{Shared, blocking},
};

const SWEEP_EVERY: Duration = Duration::from_secs(3600);
/// How long to leave a Harness alone that a person is working in.
const RECYCLE_RETRY: Duration = Duration::from_secs(60);

/// Deletes what ended, or was last applied or undone, longer ago than `taskTtlMs`.
pub async fn expire(shared: Arc<Shared>) {
    let ttl = shared.settings.task_ttl;
    loop {
        let cutoff = Timestamp::now().checked_sub(ttl).unwrap_or(Timestamp::MIN);
        let (workdirs, sandboxes) = (shared.workdirs.clone(), Arc::clone(&shared.sandboxes));
        match shared.store.expire(cutoff).await {
            Ok(gone) => {
                blocking(move || {
                    for error in gone.iter().filter_map(|id| sandboxes.get(id.as_str()).forget().err()) {
                        tracing::warn!(%error, "cannot delete an expired task's sandbox");
                    }
                    workdirs.forget(&gone);
                })
                .await;
            }
            Err(failure) => tracing::warn!(%failure, "cannot delete expired tasks"),
        }
        close_unused_folders(&shared).await;
        tokio::time::sleep(ttl.clamp(Duration::from_secs(1), SWEEP_EVERY)).await;
    }
}

async fn close_unused_folders(shared: &Shared) {
    let _intake = shared.intake.lock().await;
    if let Ok(folders) = shared.store.folders() {
        shared.jail.folders().open_only(folders);
    }
}

/// No call frees an agent, so a managed Harness with too many idle ones is drained and restarted.
pub async fn recycle(shared: Arc<Shared>) {
    let Shared { board, harness, settings, .. } = &*shared;
    let started = || board.count(|task| task.status != Status::Queued);
    let crowded = || {
        harness
            .loaded_agents()
            .is_some_and(|loaded| loaded.saturating_sub(started()) >= settings.max_idle_agents)
    };
    loop {
        board.until(crowded).await;
        tracing::info!("Harness holds many idle agents; it restarts once the running tasks have ended");
        board.pause(true);
        board.until(|| started() == 0).await;
        let outcome = harness.recycle().await;
        board.pause(false);
        if outcome != Ok(true) {
            tracing::info!(error = ?outcome.err(), "Harness was not restarted; trying again later");
            tokio::time::sleep(RECYCLE_RETRY).await;
        }
    }
}
