//! The client against the real Harness. Only the model is scripted.

#![expect(clippy::unwrap_used, reason = "a test's helper should fail its test at once")]

mod agents;
mod attached;
mod lifecycle;
mod managed;
mod proxy;
mod startup;

use std::sync::Arc;

use bridge_core::{
    Event, EventKind, Harness, HarnessError, SessionId,
    harness::{Delivery, Unavailable, Wording},
};
use bridge_harness::{Connect, Dsh, Launch};
use bridge_testkit::{Step, script, within};
use futures::{StreamExt, stream::BoxStream};

async fn start_managed(launch: Launch) -> Arc<Dsh> {
    Dsh::start(Connect::Managed(launch), Wording::default()).await
}

/// Sends a prompt that plays `steps`, and returns the session's events from just before it.
async fn start_turn(
    harness: &dyn Harness,
    session: &SessionId,
    steps: impl IntoIterator<Item = Step>,
) -> BoxStream<'static, Event> {
    let following = harness.follow(session, None).await.unwrap();
    let request = format!("after-{}", following.state.last_seq);
    harness.prompt(session, &request, &script(steps), Delivery::NewTurn).await.unwrap();
    following.live
}

/// The events up to and with the next `turn/end`.
async fn rest_of_turn(live: &mut BoxStream<'static, Event>) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    while !events.last().is_some_and(|event| matches!(event.kind, EventKind::TurnEnd { .. })) {
        events.push(within("an event", live.next()).await.unwrap());
    }
    events
}

/// Why a call finds no Harness.
async fn unavailable(harness: &dyn Harness) -> Unavailable {
    match within("the call to fail", harness.presets()).await {
        Err(HarnessError::Unavailable(cause)) => cause,
        other => panic!("expected no Harness, got {other:?}"),
    }
}

/// Starts a sub-agent that waits at the gate `never`.
fn stuck_subagent() -> Step {
    let prompt = script([Step::say("Late.").after_gate("never")]);
    Step::tool("subagent", serde_json::json!({"description": "Wait", "prompt": prompt}))
}
