//! Takes one task from the queue to its committed end.

mod checks;
mod controls;
mod dependencies;
mod folder;
mod follow;
mod line;
mod quiet;

use std::{sync::Arc, time::Duration};

use bridge_core::{Failure, HarnessError, harness::Job};
use bridge_sandbox::Sandbox;
use jiff::Timestamp;

pub use self::controls::Control;
use self::controls::Controls;
use crate::{
    Check, Status,
    board::Link,
    record::{End, Record, Seat, Work},
    sandboxes,
    shared::{Shared, blocking},
    store::{Fate, Pooled},
    strays::{self, Stray},
    turns::Turns,
    verdict, webhooks,
};

/// How often the connection may break with no new event in between.
const MAX_FRUITLESS_TRIES: u32 = 20;
const SCHEDULED: &str = "(a scheduled prompt, whose turns are cancelled)";
const STORE_RETRY: Duration = Duration::from_secs(2);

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
    sandbox: Sandbox,
    controls: Controls,
    turns: Turns,
    background: Vec<Job>,
    /// The last run of the checks.
    checks: Vec<Check>,
    /// Whether the session was followed to its end. If not, its agent may still be at work.
    seen_to_end: bool,
    /// The request id and text of each message from `task_steer`.
    steered: Vec<(String, String)>,
}

impl Runner {
    pub async fn run(shared: Arc<Shared>, record: Record, link: Link) {
        let (controls, turns) = (Controls::new(link), Turns::new(record.id.clone()));
        let mut runner = Self {
            sandbox: shared.sandboxes.get(record.id.as_str()),
            shared,
            record,
            controls,
            turns,
            background: Vec::new(),
            steered: Vec::new(),
            checks: Vec::new(),
            seen_to_end: false,
        };
        let outcome = runner.work().await;
        runner.finish(outcome).await;
    }

    /// Succeeds if the task came to its own end, be that a good one or not.
    async fn work(&mut self) -> Result<(), Failure> {
        self.await_dependencies().await?;
        self.controls.admitted().await?;
        self.confirm_dependencies()?;
        self.start_clock().await;
        self.prepare_folder().await?;
        let (mut fruitless, mut reached) = (0, 0);
        loop {
            let cause = match self.follow_to_end().await {
                Ok(()) => {
                    self.seen_to_end = true;
                    return self.controls.stop.take().map_or(Ok(()), Err);
                }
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

    /// Starts the time budget, or lets it go on from where a stop of the bridge paused it.
    async fn start_clock(&mut self) {
        let now = Timestamp::now();
        let mut started_at = *self.record.started_at.get_or_insert(now);
        if let Some(paused_at) = self.record.paused_at.take() {
            started_at += now.duration_since(paused_at.min(now));
            self.record.started_at = Some(started_at);
            if let Err(failure) = self.shared.store.update(self.record.clone()).await {
                tracing::warn!(task = %self.record.id, %failure, "cannot store the end of a pause");
            }
        }
        self.controls.set_budget(self.record.order.budget, started_at);
    }

    async fn finish(mut self, outcome: Result<(), Failure>) {
        // Nothing may still write when the folder is compared, unless the task left it running on purpose.
        let is_cut_short = outcome.is_err();
        let findings = sandboxes::call(&self.sandbox, move |sandbox| sandbox.finish(is_cut_short)).await;
        let outcome =
            outcome.and_then(|()| self.verdict(&findings.as_ref().map_err(Clone::clone)?.refused_hosts));
        let mut evidence = self.gather_evidence(findings.unwrap_or_default()).await;
        let Self { shared, mut record, sandbox, turns, background, .. } = self;
        let code = outcome.as_ref().err().map(|failure| failure.code);
        let status = match code {
            None => Status::Done,
            Some(controls::CANCELLED | verdict::STOPPED_IN_HARNESS) => Status::Cancelled,
            Some(_) => Status::Error,
        };
        record.end = Some(End { at: Timestamp::now(), status, failure: outcome.err() });
        let scheduled = turns.offshoots.scheduled;
        evidence.background.extend(scheduled.then(|| SCHEDULED.to_owned().into()));
        let report =
            record.seat.as_ref().map(|seat| crate::report::report(seat.session.clone(), &turns, evidence));
        let fate = record.seat.clone().map(|Seat { session, pool_key, .. }| match pool_key {
            _ if scheduled || !background.is_empty() => Fate::Watched(Stray { session, scheduled }),
            Some(key) if status == Status::Done && !turns.shared => {
                Fate::Pooled(Pooled { session, key, last_seq: turns.last_seq })
            }
            _ => Fate::Dropped(session),
        });
        if let Some(seat) = &record.seat {
            shared.history.expect(seat.session.clone(), turns.last_seq);
        }
        let letters = webhooks::task_ended(&shared.settings, &record, report.as_ref());
        // The result exists only here, so a full disk is waited out.
        while let Err(failure) =
            shared.store.finish(record.clone(), report.clone(), fate.clone(), letters.clone()).await
        {
            tracing::error!(task = %record.id, %failure, "cannot store the result; trying again");
            tokio::time::sleep(STORE_RETRY).await;
        }
        tracing::info!(task = %record.id, status = status.as_str(), ?code, "task ended");
        sandboxes::release(&sandbox).await;
        // An unchanged worktree must be gone by the time that the caller hears so. Else this is two unlinks.
        if record.work != Work::InWorktree {
            let folder = shared.folder_of(&record);
            if record.order.isolated { blocking(move || folder.release()).await } else { folder.release() }
        }
        shared.board.remove(&record.id);
        shared.outbox.send_replace(());
        if let Some(Fate::Watched(stray)) = fate {
            shared.spawn(strays::watch(Arc::clone(&shared), stray, Some(turns.last_seq)));
        }
    }
}
