//! Decides a task's next move from its session's events. This is also the whole of recovery.

use std::time::Duration;

use bridge_core::{HarnessError, TurnEnd, harness::Delivery};

use super::{
    Runner, Setback,
    line::{Line, STALL},
};
use crate::{bounds, pool, prompt, sandboxes, turns::RESUME_MARK};

/// How often a task that a Harness crash cut short is taken up again.
const MAX_RESUMES: usize = 2;

impl Runner {
    /// Follows the task until its session is quiet.
    pub(super) async fn follow_to_end(&mut self) -> Result<(), Setback> {
        let Some(mut line) = self.connect().await? else { return Ok(()) };
        match self.follow(&mut line).await {
            // The task is about to give up its folder, so its agent must not go on.
            Err(Setback::Failed(failure)) if self.controls.stop.is_none() => {
                self.controls.stop = Some(failure);
                self.halt(&mut line).await
            }
            outcome => outcome,
        }
    }

    async fn follow(&mut self, line: &mut Line) -> Result<(), Setback> {
        loop {
            if self.controls.stop.is_some() {
                return self.halt(line).await;
            } else if let Some(tier) = self.controls.new_tier.take() {
                self.record.order.sandbox = tier;
                if let Err(failure) = self.shared.store.update(self.record.clone()).await {
                    tracing::warn!(task = %self.record.id, %failure, "cannot store the new tier");
                }
            } else if self.turns.is_working() {
                if !self.steer(line).await? {
                    self.next_event(line, Duration::MAX).await?;
                }
            } else if self.turns.unclaimed().next().is_some() {
                self.await_claim(line).await?;
            } else if self.turns.last_end == Some(TurnEnd::Interrupted) && self.may_resume() {
                self.resume(line).await?;
            } else if self.is_quiet(line).await? {
                if self.lost_helpers() && self.may_resume() {
                    self.resume(line).await?;
                } else if self.check(line).await? {
                    return Ok(());
                }
            }
        }
    }

    /// Finds the task's prompt in its session, or else takes a session and sends it. `None` if the task
    /// must stop before that.
    async fn connect(&mut self) -> Result<Option<Line>, Setback> {
        if let Some(seat) = self.record.seat.clone() {
            // The first release gave its tasks no sandbox.
            sandboxes::create(&self.shared, &self.record, self.shared.harness.agent_needs().await?).await?;
            sandboxes::bind(&self.sandbox, &seat.session).await?;
            match self.shared.harness.follow(&seat.session, Some(seat.after_seq)).await {
                Ok(following) => {
                    let mut line = self.refold(seat.session, following);
                    // Harness may still be taking in a prompt whose call was cut off.
                    while self.turns.arrived.is_empty() && self.next_event(&mut line, STALL).await? {}
                    if self.turns.was_claimed() || self.turns.unclaimed().next().is_some() {
                        return Ok(Some(line));
                    }
                }
                // Harness writes a session to disk before it calls the model, so this one never ran.
                Err(HarnessError::SessionNotFound(_)) if !self.turns.prompted => {}
                Err(error) => return Err(error.into()),
            }
        }
        if let Some(tier) = self.controls.new_tier.take().filter(|_| !self.record.order.sandbox_was_given) {
            self.record.order.sandbox = tier;
        }
        let Some(needs) =
            self.controls.unless_stopped(self.shared.harness.agent_needs()).await.transpose()?
        else {
            return Ok(None);
        };
        let (shared, record, sandbox) = (&self.shared, &self.record, &self.sandbox);
        let start_sandbox = async {
            sandboxes::create(shared, record, needs).await?;
            let tier = record.order.sandbox;
            sandboxes::call(sandbox, move |sandbox| sandbox.start(tier)).await
        };
        // The sandbox is waited for even after a cancel, or it could come up after its own clean-up.
        let (seated, started) =
            tokio::join!(self.controls.unless_stopped(pool::seat(shared, record)), start_sandbox);
        let Some((seat, mut following)) = seated.transpose()? else { return Ok(None) };
        started?;
        sandboxes::bind(&self.sandbox, &seat.session).await?;
        following.backlog.clear();
        let mut line = self.refold(seat.session.clone(), following);
        self.record.seat = Some(seat);
        self.shared.store.update(self.record.clone()).await?;
        self.shared.board.seat(&self.record.id);
        self.send_task(&mut line, "").await?;
        Ok(Some(line))
    }

    async fn await_claim(&mut self, line: &mut Line) -> Result<(), Setback> {
        let patience = if self.turns.turn_open { Duration::MAX } else { STALL };
        if !self.next_event(line, patience).await? {
            self.withdraw_unclaimed(line).await?;
            if !self.turns.was_claimed() {
                self.check_session(line).await?;
                self.send_task(line, "").await?;
            }
        }
        Ok(())
    }

    fn may_resume(&self) -> bool {
        self.turns.sent(RESUME_MARK) < MAX_RESUMES && !self.turns.is_over()
    }

    async fn resume(&mut self, line: &mut Line) -> Result<(), Setback> {
        if self.controls.is_overdue() {
            self.controls.stopped().await;
            return Ok(());
        }
        self.check_session(line).await?;
        if self.turns.prompted {
            // Harness writes a waiting message to disk only with the next step, so a crash can lose it.
            let unseen = self.steered.iter().filter(|(id, _)| !self.turns.seen.contains(id));
            let prompt = prompt::resume(unseen.map(|(_, message)| message.as_str()));
            self.send(line, &prompt, Delivery::NewTurn, RESUME_MARK).await?;
            self.steered.clear();
            Ok(())
        } else {
            self.send_task(line, RESUME_MARK).await
        }
    }

    async fn send_task(&mut self, line: &mut Line, mark: &str) -> Result<(), Setback> {
        let brief = self.shared.store.brief(&self.record.id)?;
        let order = &self.record.order;
        let earlier: Vec<_> = order.after.iter().filter_map(|id| self.shared.store.task(id).ok()?).collect();
        let prompt = prompt::task(&brief, order, &earlier, self.shared.sandboxes.hosts());
        self.send(line, &prompt, Delivery::NewTurn, mark).await
    }

    pub(super) async fn check_session(&self, line: &mut Line) -> Result<(), Setback> {
        bounds::check_order(&self.shared, &self.record.order)?;
        let state = self.shared.harness.inspect(&line.session).await?;
        Ok(bounds::check_session(&self.record.order, &line.session, &state)?)
    }
}
