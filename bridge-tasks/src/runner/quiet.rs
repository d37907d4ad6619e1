//! The end of a task. Sub-agents, background commands and every stop start further turns by themselves,
//! so the end of a turn is not yet the end of the task.

use std::{sync::Arc, time::Duration};

use bridge_core::{HarnessError, TurnEnd};
use tokio::time::Instant;

use super::{
    Runner, Setback,
    line::{Line, STALL},
};

/// Covers the gap between a sub-agent or command ending and the turn that tells the agent so.
const CALM: Duration = Duration::from_millis(400);
const BACKGROUND_GRACE: Duration = Duration::from_secs(3);
/// A sub-agent that dies tells nobody, so a wait for one looks again now and then.
const RECHECK: Duration = Duration::from_secs(2);
/// After this, a command that will not die is listed and left.
const KILL_LIMIT: Duration = Duration::from_secs(30);

impl Runner {
    /// With no turn of the task running: whether none will start. Returns false as soon as anything happens.
    pub(super) async fn is_quiet(&mut self, line: &mut Line) -> Result<bool, Setback> {
        let harness = Arc::clone(&self.shared.harness);
        let idle_since = Instant::now();
        if !self.turns.is_over() {
            if self.turns.turn_is_due() && self.next_event(line, STALL).await? {
                return Ok(false);
            }
            if self.turns.offshoots.restless {
                let busy = !harness.busy_subagents(&line.session).await?.is_empty();
                // An agent that only waits for its sub-agents can still be steered.
                if busy && self.steer(line).await? {
                    return Ok(false);
                }
                if self.next_event(line, if busy { RECHECK } else { CALM }).await? || busy {
                    return Ok(false);
                }
            }
            let grace = BACKGROUND_GRACE.saturating_sub(idle_since.elapsed());
            if !self.turns.offshoots.open_jobs.is_empty() && self.next_event(line, grace).await? {
                return Ok(false);
            }
        }
        self.list_background(line).await?;
        // A command that has only just ended would look lost.
        Ok(!(self.lost_helpers() && self.next_event(line, CALM).await?))
    }

    /// Whether a quiet agent still waits for sub-agents or commands that ended with an earlier Harness.
    pub(super) fn lost_helpers(&self) -> bool {
        let is_lost = |id: &String| !self.background.iter().any(|job| job.id == *id);
        self.turns.last_end == Some(TurnEnd::Completed)
            && (!self.turns.offshoots.awaited.is_empty()
                || self.turns.offshoots.open_jobs.iter().any(is_lost))
    }

    /// Stops the turn, the sub-agents and the task's commands, over and over until the session is quiet.
    pub(super) async fn halt(&mut self, line: &mut Line) -> Result<(), Setback> {
        let (harness, began) = (Arc::clone(&self.shared.harness), Instant::now());
        loop {
            self.withdraw_unclaimed(line).await?;
            if self.turns.is_working() {
                harness.cancel(&line.session).await?;
                while self.turns.is_working() && self.next_event(line, STALL).await? {}
                continue;
            }
            self.list_background(line).await?;
            if !self.turns.offshoots.restless && self.turns.offshoots.open_jobs.is_empty() {
                return Ok(());
            }
            let mut stopping = false;
            for child in harness.busy_subagents(&line.session).await? {
                unless_refused(harness.interrupt_subagent(&line.session, &child).await)?;
                stopping = true;
            }
            for job in self.background.iter().filter(|job| self.turns.offshoots.open_jobs.contains(&job.id)) {
                unless_refused(harness.kill_job(&line.session, &job.id).await)?;
                stopping = true;
            }
            let stirred = self.next_event(line, CALM).await?;
            if !stirred && (!stopping || began.elapsed() > KILL_LIMIT) {
                return Ok(());
            }
            // The turn that a stop starts must be cancelled before its first tool call.
            while !self.turns.is_working() && self.next_event(line, Duration::from_millis(20)).await? {}
        }
    }

    async fn list_background(&mut self, line: &mut Line) -> Result<(), Setback> {
        self.background.clear();
        if !self.turns.offshoots.open_jobs.is_empty() || self.record.order.named_session.is_some() {
            self.background = self.shared.harness.jobs(&line.session).await?;
        }
        Ok(())
    }
}

/// One stop that Harness refuses must not spare the others. It is tried again in the next round.
fn unless_refused(outcome: Result<(), HarnessError>) -> Result<(), HarnessError> {
    match outcome {
        Err(error @ HarnessError::Refused { .. }) => tracing::warn!(%error, "cannot stop a part of a task"),
        other => other?,
    }
    Ok(())
}
