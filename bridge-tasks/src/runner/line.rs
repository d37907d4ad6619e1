//! Sending to a task's session, and folding what comes back.

use std::time::Duration;

use bridge_core::{
    Event, EventKind, SandboxMode, SessionId,
    harness::{Delivery, Following},
};
use futures::{StreamExt, stream::BoxStream};

use super::{Runner, Setback};
use crate::{AUDIT, turns::Turns};

/// A waiting message starts its turn within milliseconds, unless the queue has stalled.
pub const STALL: Duration = Duration::from_secs(1);

/// The connection to the task's session. It lasts until the socket drops.
pub struct Line {
    pub session: SessionId,
    events: BoxStream<'static, Event>,
}

impl Runner {
    pub(super) fn refold(
        &mut self,
        session: SessionId,
        Following { state, backlog, live }: Following,
    ) -> Line {
        self.turns = Turns::new(self.record.id.clone());
        backlog.iter().for_each(|event| self.fold(event));
        (self.turns.turn_open, self.turns.last_seq) = (state.turn_open, state.last_seq);
        Line { session, events: live }
    }

    fn fold(&mut self, event: &Event) {
        self.turns.push(event);
        self.controls.observe(event, &self.turns);
    }

    /// Takes in the next event or control. Returns false if none came in time.
    pub(super) async fn next_event(&mut self, line: &mut Line, patience: Duration) -> Result<bool, Setback> {
        let event = tokio::select! {
            event = line.events.next() => event,
            () = self.controls.receive() => return Ok(true),
            () = tokio::time::sleep(patience) => return Ok(false),
        };
        let event = event.ok_or_else(|| Setback::Disconnected("the session's events ended".into()))?;
        if let EventKind::Sandbox(tier) = event.kind {
            let (session, to) = (line.session.as_str(), tier.map(SandboxMode::as_str));
            tracing::info!(target: AUDIT, event = "tier", session, task = %self.record.id, to, by = "seen in Harness");
        }
        self.fold(&event);
        Ok(true)
    }

    /// Sends a message, and folds events until it shows among them. `mark` ends its request id.
    pub(super) async fn send(
        &mut self,
        line: &mut Line,
        text: &str,
        delivery: Delivery,
        mark: &str,
    ) -> Result<(), Setback> {
        let request_id = self.turns.next_request_id() + mark;
        self.shared.harness.prompt(&line.session, &request_id, text, delivery).await?;
        while !self.turns.arrived.contains(&request_id) {
            self.expect_event(line).await?;
        }
        Ok(())
    }

    /// Sends the next message from `task_steer`. Returns false if there is none.
    pub(super) async fn steer(&mut self, line: &mut Line) -> Result<bool, Setback> {
        let Some((message, arrived)) = self.controls.steers.pop_front() else { return Ok(false) };
        self.steered.push((self.turns.next_request_id(), message.clone()));
        self.send(line, &message, Delivery::Steer, "").await?;
        let _ = arrived.send(());
        Ok(true)
    }

    /// After a turn that did not complete, waiting messages stall and would run ahead of the next prompt.
    pub(super) async fn withdraw_unclaimed(&mut self, line: &mut Line) -> Result<(), Setback> {
        for item in self.turns.unclaimed().cloned().collect::<Vec<_>>() {
            self.shared.harness.withdraw(&line.session, &item.id).await?;
            while self.turns.unclaimed().any(|waiting| *waiting == item) {
                self.expect_event(line).await?;
            }
        }
        Ok(())
    }

    /// Folds an event that Harness has promised. If it does not come, a fresh look tells why.
    async fn expect_event(&mut self, line: &mut Line) -> Result<(), Setback> {
        let came = self.next_event(line, Duration::from_secs(30)).await?;
        if came { Ok(()) } else { Err(Setback::Disconnected("the session's events stopped".into())) }
    }
}
