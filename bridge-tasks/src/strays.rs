//! Background commands that outlive their task. When one ends, Harness starts a turn to tell the agent,
//! which would then work in a folder that no task holds. Such turns are cancelled.

use std::{sync::Arc, time::Duration};

use bridge_core::{EventKind, HarnessError, SessionId, harness::Following};
use futures::{StreamExt, stream};

use crate::shared::Shared;

/// Watches the events after `after` until the session has no background command left.
pub async fn watch(shared: Arc<Shared>, session: SessionId, after: Option<u64>) {
    let mut after = after;
    while let Err(HarnessError::Disconnected(_)) = cancel_stray_turns(&shared, &session, after.take()).await {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    if let Err(failure) = shared.store.forget_stray(session).await {
        tracing::warn!(%failure, "cannot forget a session's background commands");
    }
}

async fn cancel_stray_turns(
    shared: &Shared,
    session: &SessionId,
    after: Option<u64>,
) -> Result<(), HarnessError> {
    let Following { backlog, live, .. } = shared.harness.follow(session, after).await?;
    let mut events = stream::iter(backlog).chain(live);
    let mut woken_by_harness = false;
    let mut jobs_left = !shared.harness.jobs(session).await?.is_empty();
    loop {
        // The turn of the last command comes a moment after its end.
        let patience = if jobs_left { Duration::MAX } else { Duration::from_secs(2) };
        let Ok(event) = tokio::time::timeout(patience, events.next()).await else { return Ok(()) };
        match event.ok_or_else(|| HarnessError::Disconnected("the session's events ended".into()))?.kind {
            EventKind::InboxSpliced { inserted, .. } if !inserted.is_empty() => {
                woken_by_harness = inserted.iter().all(|item| !item.source.is_prompt());
            }
            EventKind::TurnStart { .. } if woken_by_harness && shared.board.user_of(session).is_none() => {
                shared.harness.cancel(session).await?;
            }
            EventKind::TurnEnd { .. } => jobs_left = !shared.harness.jobs(session).await?.is_empty(),
            _ => {}
        }
    }
}
