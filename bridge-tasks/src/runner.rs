//! Takes one task from its start to its committed end.

use std::{sync::Arc, time::Duration};

use bridge_core::{
    Event, Failure, HarnessError, SessionId, TurnEnd,
    harness::{Delivery, Following, Job},
};
use futures::{StreamExt, stream::BoxStream};
use jiff::Timestamp;
use tokio::{sync::Notify, time::Instant};

use crate::{
    Report, Status,
    board::Shared,
    pool, prompt,
    record::{End, Record},
    request,
    store::Pooled,
    strays,
    turns::{RESUME_MARK, Turns},
    verdict,
};

/// How often a turn that a Harness crash cut short is taken up again.
const MAX_RESUMES: usize = 2;
/// How often the connection may break with no new event in between.
const MAX_FRUITLESS_TRIES: u32 = 20;
/// A waiting message starts its turn within milliseconds, unless the queue has stalled.
const STALL: Duration = Duration::from_secs(1);
/// Covers the gap between a sub-agent or command ending and the turn that tells the agent so.
const CALM: Duration = Duration::from_millis(400);
const BACKGROUND_GRACE: Duration = Duration::from_secs(3);
/// A sub-agent that dies tells nobody, so a wait for one looks again now and then.
const RECHECK: Duration = Duration::from_secs(2);

/// What ends one try at following a task.
pub enum Setback {
    /// The connection broke: look at the session again.
    Disconnected(String),
    Failed(Failure),
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<HarnessError> for Setback {
    fn from(error: HarnessError) -> Self {
        match error {
            HarnessError::Disconnected(cause) => Self::Disconnected(cause),
            other => Self::Failed(other.into()),
        }
    }
}

pub struct Runner {
    shared: Arc<Shared>,
    record: Record,
    turns: Turns,
    background: Vec<Job>,
}

/// The connection to the task's session, for one try.
struct Line {
    session: SessionId,
    events: BoxStream<'static, Event>,
}

impl Runner {
    pub async fn run(shared: Arc<Shared>, record: Record, start: Arc<Notify>) {
        start.notified().await;
        let mut runner =
            Self { shared, turns: Turns::new(record.id.clone()), record, background: Vec::new() };
        runner.record.started_at.get_or_insert_with(Timestamp::now);
        let outcome = runner.work().await;
        runner.finish(outcome).await;
    }

    async fn work(&mut self) -> Result<(), Failure> {
        let (mut fruitless, mut reached) = (0, 0);
        loop {
            let cause = match self.try_once().await {
                Ok(()) => return verdict::judge(&self.turns),
                Err(Setback::Failed(failure)) => return Err(failure),
                Err(Setback::Disconnected(cause)) => cause,
            };
            fruitless = if self.turns.last_seq > reached { 0 } else { fruitless + 1 };
            reached = self.turns.last_seq;
            if fruitless == MAX_FRUITLESS_TRIES {
                return Err(HarnessError::Disconnected(cause).into());
            }
            tracing::info!(task = %self.record.id, cause, "lost the session; looking again");
            tokio::time::sleep(Duration::from_millis(50) * fruitless).await;
        }
    }

    /// Follows the task until its session is quiet.
    async fn try_once(&mut self) -> Result<(), Setback> {
        let mut line = self.connect().await?;
        loop {
            if self.turns.is_working() {
                self.next_event(&mut line, Duration::MAX).await?;
            } else if self.turns.unclaimed().next().is_some() {
                let patience = if self.turns.turn_open { Duration::MAX } else { STALL };
                if !self.next_event(&mut line, patience).await? {
                    self.withdraw_unclaimed(&mut line).await?;
                    if !self.turns.was_claimed() {
                        self.check_session(&mut line).await?;
                        self.send_task(&mut line, "").await?;
                    }
                }
            } else if self.turns.last_end == Some(TurnEnd::Interrupted) && self.may_resume() {
                self.resume(&mut line).await?;
            } else if self.is_quiet(&mut line).await? {
                if !(self.lost_helpers() && self.may_resume()) {
                    return Ok(());
                }
                self.resume(&mut line).await?;
            }
        }
    }

    fn may_resume(&self) -> bool {
        self.turns.resumes() < MAX_RESUMES && !self.turns.is_over()
    }

    /// Whether a quiet agent still waits for sub-agents or commands that ended with an earlier Harness.
    fn lost_helpers(&self) -> bool {
        let is_lost = |id: &String| !self.background.iter().any(|job| job.id == *id);
        self.turns.last_end == Some(TurnEnd::Completed)
            && (!self.turns.awaited.is_empty() || self.turns.open_jobs.iter().any(is_lost))
    }

    /// Finds the task's prompt in its session, or else takes a session and sends it.
    async fn connect(&mut self) -> Result<Line, Setback> {
        if let Some(seat) = self.record.seat.clone() {
            match self.shared.harness.follow(&seat.session, Some(seat.after_seq)).await {
                Ok(following) => {
                    let mut line = self.refold(seat.session, following);
                    // Harness may still be taking in a prompt whose call was cut off.
                    while self.turns.arrived.is_empty() && self.next_event(&mut line, STALL).await? {}
                    if self.turns.was_claimed() || self.turns.unclaimed().next().is_some() {
                        return Ok(line);
                    }
                }
                // Harness writes a session to disk before it calls the model, so this one never ran.
                Err(HarnessError::SessionNotFound(_)) if !self.turns.prompted => {}
                Err(error) => return Err(error.into()),
            }
        }
        let (seat, mut following) = pool::seat(&self.shared, &self.record).await?;
        following.backlog.clear();
        let mut line = self.refold(seat.session.clone(), following);
        self.record.seat = Some(seat);
        self.shared.store.update(self.record.clone()).await?;
        self.shared.board.seat(&self.record.id);
        self.send_task(&mut line, "").await?;
        Ok(line)
    }

    fn refold(&mut self, session: SessionId, Following { state, backlog, live }: Following) -> Line {
        self.turns = Turns::new(self.record.id.clone());
        backlog.iter().for_each(|event| self.turns.push(event));
        (self.turns.turn_open, self.turns.last_seq) = (state.turn_open, state.last_seq);
        Line { session, events: live }
    }

    /// Folds the next event. Returns false if none came in time.
    async fn next_event(&mut self, line: &mut Line, patience: Duration) -> Result<bool, Setback> {
        match tokio::time::timeout(patience, line.events.next()).await {
            Ok(Some(event)) => self.turns.push(&event),
            Ok(None) => return Err(Setback::Disconnected("the session's events ended".into())),
            Err(_) => return Ok(false),
        }
        Ok(true)
    }

    async fn send_task(&mut self, line: &mut Line, mark: &str) -> Result<(), Setback> {
        let brief = self.shared.store.brief(&self.record.id)?;
        self.send(line, &prompt::task(&brief), mark).await
    }

    async fn resume(&mut self, line: &mut Line) -> Result<(), Setback> {
        self.check_session(line).await?;
        if self.turns.prompted {
            self.send(line, &prompt::resume(), RESUME_MARK).await
        } else {
            self.send_task(line, RESUME_MARK).await
        }
    }

    async fn check_session(&self, line: &mut Line) -> Result<(), Setback> {
        request::check_order(&self.shared, &self.record.order)?;
        let state = self.shared.harness.inspect(&line.session).await?;
        Ok(request::check_session(&self.record.order, &line.session, &state)?)
    }

    /// Sends a message, and folds events until it shows among them.
    async fn send(&mut self, line: &mut Line, text: &str, mark: &str) -> Result<(), Setback> {
        let request_id = self.turns.next_request_id() + mark;
        self.shared.harness.prompt(&line.session, &request_id, text, Delivery::NewTurn).await?;
        while !self.turns.arrived.contains(&request_id) {
            self.expect_event(line).await?;
        }
        Ok(())
    }

    /// Folds an event that Harness has promised. If it does not come, a fresh look tells why.
    async fn expect_event(&mut self, line: &mut Line) -> Result<(), Setback> {
        let came = self.next_event(line, Duration::from_secs(30)).await?;
        if came { Ok(()) } else { Err(Setback::Disconnected("the session's events stopped".into())) }
    }

    /// After a turn that did not complete, waiting messages stall and would run ahead of the next prompt.
    async fn withdraw_unclaimed(&mut self, line: &mut Line) -> Result<(), Setback> {
        for item in self.turns.unclaimed().cloned().collect::<Vec<_>>() {
            self.shared.harness.withdraw(&line.session, &item.id).await?;
            while self.turns.unclaimed().any(|waiting| *waiting == item) {
                self.expect_event(line).await?;
            }
        }
        Ok(())
    }

    /// With no turn of the task running: whether none will start. Returns false as soon as an event comes.
    async fn is_quiet(&mut self, line: &mut Line) -> Result<bool, Setback> {
        let harness = Arc::clone(&self.shared.harness);
        let idle_since = Instant::now();
        if !self.turns.is_over() {
            if self.turns.turn_is_due() && self.next_event(line, STALL).await? {
                return Ok(false);
            }
            if self.turns.restless {
                let busy = !harness.busy_subagents(&line.session).await?.is_empty();
                if self.next_event(line, if busy { RECHECK } else { CALM }).await? || busy {
                    return Ok(false);
                }
            }
            let grace = BACKGROUND_GRACE.saturating_sub(idle_since.elapsed());
            if !self.turns.open_jobs.is_empty() && self.next_event(line, grace).await? {
                return Ok(false);
            }
        }
        self.background.clear();
        if !self.turns.open_jobs.is_empty() || self.record.order.named_session.is_some() {
            self.background = harness.jobs(&line.session).await?;
        }
        // A command that has only just ended would look lost.
        Ok(!(self.lost_helpers() && self.next_event(line, CALM).await?))
    }

    async fn finish(self, outcome: Result<(), Failure>) {
        let Self { shared, mut record, turns, background } = self;
        let status = match &outcome {
            Ok(()) => Status::Done,
            Err(failure) if failure.code == verdict::STOPPED_IN_HARNESS => Status::Cancelled,
            Err(_) => Status::Error,
        };
        let code = outcome.as_ref().err().map(|failure| failure.code.as_str());
        tracing::info!(task = %record.id, status = status.as_str(), code, "task ended");
        record.end = Some(End { at: Timestamp::now(), status, failure: outcome.err() });
        let report = record.seat.as_ref().map(|seat| Report::new(seat.session.clone(), &turns, &background));
        let reusable = status == Status::Done && !turns.shared && background.is_empty();
        let pooled = || {
            let seat = record.seat.clone().filter(|_| reusable)?;
            Some(Pooled { session: seat.session, key: seat.pool_key?, last_seq: turns.last_seq })
        };
        // The result exists only here, so a full disk is waited out.
        while let Err(failure) = shared.store.finish(record.clone(), report.clone(), pooled()).await {
            tracing::error!(task = %record.id, %failure, "cannot store the result; trying again");
            tokio::time::sleep(RECHECK).await;
        }
        shared.board.remove(&record.id);
        if let Some(seat) = record.seat.filter(|_| !background.is_empty()) {
            shared.spawn(strays::watch(Arc::clone(&shared), seat.session, Some(turns.last_seq)));
        }
    }
}
