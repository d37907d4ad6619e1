//! Background commands and schedules that outlive their task. Each makes Harness start a turn, which would
//! then work with no budget, in a folder that no task holds. Such turns are cancelled.

use std::{sync::Arc, time::Duration};

use bridge_core::{EventKind, HarnessError, SessionId, harness::Following};
use futures::{StreamExt, stream};

use crate::shared::Shared;

/// A session in which a finished task left something.
#[derive(Clone)]
pub struct Stray {
    pub session: SessionId,
    /// A schedule can repeat, so there is no telling when it is over.
    pub scheduled: bool,
}

/// Watches the events after `after` until nothing is left, or a person takes the session over.
pub async fn watch(shared: Arc<Shared>, stray: Stray, mut after: Option<u64>) {
    loop {
        match cancel_stray_turns(&shared, &stray, after.take()).await {
            Err(HarnessError::Disconnected(_)) => tokio::time::sleep(Duration::from_secs(1)).await,
            // It stays in the store, for the next start.
            Err(HarnessError::Unavailable(_)) => return,
            _ => break,
        }
    }
    if let Err(failure) = shared.store.forget_stray(stray.session).await {
        tracing::warn!(%failure, "cannot forget a session's background commands");
    }
}

async fn cancel_stray_turns(
    shared: &Shared,
    Stray { session, scheduled }: &Stray,
    after: Option<u64>,
) -> Result<(), HarnessError> {
    let Following { backlog, live, .. } = shared.harness.follow(session, after).await?;
    let mut events = stream::iter(backlog).chain(live);
    let any_left =
        async || Ok::<_, HarnessError>(*scheduled || !shared.harness.jobs(session).await?.is_empty());
    let is_idle = || shared.board.user_of(session).is_none();
    let (mut left, mut woken) = (any_left().await?, false);
    loop {
        // The turn of the last command comes a moment after its end.
        let patience = if left { Duration::MAX } else { Duration::from_secs(2) };
        let Ok(event) = tokio::time::timeout(patience, events.next()).await else { return Ok(()) };
        match event.ok_or_else(|| HarnessError::Disconnected("the session's events ended".into()))?.kind {
            EventKind::InboxSpliced { inserted, .. } if !inserted.is_empty() => {
                woken = inserted.iter().all(|item| !item.source.is_prompt());
                if !woken && is_idle() {
                    return Ok(());
                }
            }
            EventKind::TurnStart { .. } if woken && is_idle() => shared.harness.cancel(session).await?,
            EventKind::TurnEnd { .. } => left = any_left().await?,
            _ => {}
        }
    }
}
