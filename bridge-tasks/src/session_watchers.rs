//! Background commands and schedules that outlive their task. Each makes Harness start a turn, which would
//! then work with no budget, in a folder that no task holds. Such turns are cancelled.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bridge_core::{EventKind, Harness, HarnessError, SessionId, harness::Following};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    live_queue::LiveQueue,
    store::{Store, WatchedSession},
    workers::Workers,
};

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// The turn that tells of the last command's end comes within this time.
const LAST_TURN_WAIT: Duration = Duration::from_secs(2);

pub struct SessionWatchers {
    harness: Arc<dyn Harness>,
    store: Store,
    queue: Arc<LiveQueue>,
    workers: Workers,
    /// One watcher for each session.
    watchers: Mutex<HashMap<SessionId, Watcher>>,
}

struct Watcher {
    scheduled: bool,
    replaced: CancellationToken,
}

impl SessionWatchers {
    pub fn new(harness: Arc<dyn Harness>, store: Store, queue: Arc<LiveQueue>, workers: Workers) -> Self {
        Self { harness, store, queue, workers, watchers: Mutex::default() }
    }

    /// Watches a session's events after `after`, in place of any earlier watcher of that session.
    pub fn watch(self: &Arc<Self>, mut watched: WatchedSession, after: Option<u64>) {
        let (mut watchers, replaced) = (self.watchers.lock(), CancellationToken::new());
        if let Some(earlier) = watchers.remove(&watched.session) {
            earlier.replaced.cancel();
            watched.scheduled |= earlier.scheduled;
        }
        watchers.insert(
            watched.session.clone(),
            Watcher { scheduled: watched.scheduled, replaced: replaced.clone() },
        );
        let session_watchers = Arc::clone(self);
        self.workers.spawn(async move {
            tokio::select! {
                biased;
                () = replaced.cancelled() => {}
                () = session_watchers.watch_to_end(&watched, after) => {
                    session_watchers.watchers.lock().remove(&watched.session);
                }
            }
        });
    }

    /// Ends when nothing is left, or a person takes the session over.
    async fn watch_to_end(&self, watched: &WatchedSession, mut after: Option<u64>) {
        loop {
            match self.cancel_unowned_turns(watched, after.take()).await {
                Err(HarnessError::Disconnected(_)) => tokio::time::sleep(RECONNECT_PAUSE).await,
                // It stays in the store, for the next start.
                Err(HarnessError::Unavailable(_)) => return,
                _ => break,
            }
        }
        if let Err(failure) = self.store.unwatch(watched.session.clone()).await {
            tracing::warn!(%failure, "cannot forget a session's background commands");
        }
    }

    async fn cancel_unowned_turns(
        &self,
        watched: &WatchedSession,
        after: Option<u64>,
    ) -> Result<(), HarnessError> {
        let session = &watched.session;
        let Following { backlog, live, .. } = self.harness.follow(session, after).await?;
        let mut events = stream::iter(backlog).chain(live);
        let has_no_task = || self.queue.read().user_of(session).is_none();
        let mut anything_left = self.is_anything_left(watched).await?;
        let mut woken_by_harness = false;
        loop {
            let patience = if anything_left { Duration::MAX } else { LAST_TURN_WAIT };
            let Ok(event) = tokio::time::timeout(patience, events.next()).await else { return Ok(()) };
            match event.ok_or_else(|| HarnessError::Disconnected("the session's events ended".into()))?.kind {
                EventKind::InboxSpliced { inserted, .. } if !inserted.is_empty() => {
                    woken_by_harness = inserted.iter().all(|item| !item.source.is_prompt());
                    if !woken_by_harness && has_no_task() {
                        return Ok(());
                    }
                }
                EventKind::TurnStart { .. } if woken_by_harness && has_no_task() => {
                    self.harness.cancel(session).await?
                }
                EventKind::TurnEnd { .. } => anything_left = self.is_anything_left(watched).await?,
                _ => {}
            }
        }
    }

    async fn is_anything_left(&self, watched: &WatchedSession) -> Result<bool, HarnessError> {
        Ok(watched.scheduled || !self.harness.jobs(&watched.session).await?.is_empty())
    }
}
