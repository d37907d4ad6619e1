//! The undecided requests, and the answers that are under way.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use bridge_api::{Actor, AuditEntry, Decision, DecisionOutcome, Failure, Pending, PendingId};
use bridge_approvals::{Approvals, CONFIRM_WITHIN, Effect, Kind, Millis, Receipt, Refusal, Request};
use bridge_core::{
    SessionId, TaskId,
    harness::{self, Reply, Requests},
    text,
};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{Notify, oneshot};

use super::trace::Resolution;
use crate::{journal::Journal, live_queue::LiveQueue, workers::Workers};

pub type Answer = bridge_approvals::Answer<Vec<Reply>>;

const AUDITED_ARGUMENTS_SIZE: usize = 8000;
const RECENT_REQUESTS: usize = 256;
/// A yes that Harness could not take in time must not reach it after the caller has been told so.
const SEND_LIMIT: Duration = Duration::from_millis(CONFIRM_WITHIN.unsigned_abs() / 2);

pub struct Relay {
    harness: Arc<dyn Requests>,
    queue: Arc<LiveQueue>,
    journal: Arc<Journal>,
    workers: Workers,
    state: Mutex<State>,
    deadlines_changed: Notify,
}

#[derive(Default)]
struct State {
    machine: Approvals<Pending, Vec<Reply>>,
    /// The machine's effects that are yet to be performed.
    effects: Vec<Effect<Vec<Reply>>>,
    /// What could be answered at the last change. The tasks' statuses agree with it.
    pending: Vec<Pending>,
    /// The callers' answers that are under way.
    answering: HashMap<String, Answering>,
    /// The requests whose end has yet to show in their session's events.
    watched: HashMap<String, AuditTrail>,
    /// The newest requests of tasks, so that a late answer can still be given its task.
    recent: VecDeque<(String, TaskId)>,
}

struct Answering {
    answer: Answer,
    receipt: oneshot::Sender<Result<Receipt, Failure>>,
}

/// What the audit log needs of a request, which the machine forgets as soon as it is withdrawn.
#[derive(Default)]
struct AuditTrail {
    pending: Option<Pending>,
    /// The last answer that the bridge sent, and for whom.
    sent: Option<(Answer, Actor)>,
    has_line_for_yes: bool,
}

impl Relay {
    pub fn new(
        harness: Arc<dyn Requests>,
        queue: Arc<LiveQueue>,
        journal: Arc<Journal>,
        workers: Workers,
    ) -> Self {
        Self { harness, queue, journal, workers, state: Mutex::default(), deadlines_changed: Notify::new() }
    }

    /// What can be answered now, oldest first, if `wanted` accepts it.
    pub fn pending(&self, wanted: impl Fn(&Pending) -> bool) -> Vec<Pending> {
        self.state.lock().pending.iter().filter(|pending| wanted(pending)).cloned().collect()
    }

    /// An undecided request.
    pub fn get(&self, id: &str) -> Option<Pending> {
        self.state.lock().machine.get(id).map(|request| request.detail.clone())
    }

    /// The task that made a recent request, decided or not.
    pub fn asker(&self, id: &str) -> Option<TaskId> {
        self.state.lock().recent.iter().find(|(request, _)| request == id).map(|(_, task)| task.clone())
    }

    /// Sends a caller's answer, and waits until the session's events show what came of it. The outer error is the
    /// machine's refusal of the answer.
    pub async fn answer(
        self: &Arc<Self>,
        id: &str,
        session: Option<&SessionId>,
        answer: Answer,
    ) -> Result<Result<Receipt, Failure>, Refusal> {
        let (receipt, told) = oneshot::channel();
        self.change(|state, now| {
            let send = state.machine.answer(id, session.map(SessionId::as_str), answer.clone(), now)?;
            state.effects.push(send);
            state.answering.insert(id.to_owned(), Answering { answer, receipt });
            Ok(())
        })?;
        Ok(self.workers.unless_stopping(told).await.and_then(Result::ok).unwrap_or(Ok(Receipt::Unconfirmed)))
    }

    /// Refuses what nobody answers in time. Runs for as long as the bridge does.
    pub async fn keep_deadlines(self: Arc<Self>) {
        loop {
            let next_tick = self.state.lock().machine.next_tick();
            let pause = next_tick.map(|at| at.saturating_sub(now()).try_into().unwrap_or(0));
            tokio::select! {
                () = self.deadlines_changed.notified() => {}
                () = tokio::time::sleep(pause.map_or(Duration::MAX, Duration::from_millis)) => self.change(|_, _| {}),
            }
        }
    }

    /// Returns false if the request is already being watched.
    pub(super) fn begin(&self, id: &str, task: Option<&TaskId>) -> bool {
        let mut state = self.state.lock();
        if let Some(task) = task {
            state.recent.truncate(RECENT_REQUESTS);
            state.recent.push_front((id.to_owned(), task.clone()));
        }
        let is_new = !state.watched.contains_key(id);
        state.watched.entry(id.to_owned()).or_default();
        is_new
    }

    /// Offers a request to callers. It is refused after `time_left`, if that is given.
    pub(super) fn open(self: &Arc<Self>, detail: Pending, kind: Kind, time_left: Option<Duration>) {
        let (id, session) = (detail.id.as_str().to_owned(), detail.session_id.to_string());
        self.change(|state, now| {
            let deadline =
                time_left.map(|left| now.saturating_add(left.as_millis().try_into().unwrap_or(Millis::MAX)));
            state.watched.entry(id.clone()).and_modify(|trail| trail.pending = Some(detail.clone()));
            state.machine.ask(Request { id, session, kind, deadline, detail });
        });
    }

    /// Harness says that another client has answered, or that the turn was stopped.
    pub(super) fn close(self: &Arc<Self>, id: &str) {
        self.change(|state, _| state.effects.extend(state.machine.decide(id, None)));
    }

    /// The session's events show how a request ended.
    pub(super) async fn settle(self: &Arc<Self>, id: &str, resolution: Resolution) {
        let (trail, decision) = {
            let mut state = self.state.lock();
            let decision = match resolution {
                Resolution::Decided(answer) => Some(answer),
                Resolution::Answered => state.answering.get(id).map(|answering| answering.answer.clone()),
                Resolution::Withdrawn => None,
            };
            (state.watched.remove(id).unwrap_or_default(), decision)
        };
        self.change(|state, _| state.effects.extend(state.machine.decide(id, decision.as_ref())));
        if let Some(pending) = &trail.pending
            && !(trail.has_line_for_yes && decision == Some(Answer::Allow))
        {
            let ours = trail.sent.filter(|(answer, _)| decision.as_ref() == Some(answer));
            let entry = audit_entry(pending, decision.as_ref(), ours.map_or(Actor::Elsewhere, |(_, by)| by));
            if let Err(failure) = self.journal.audit(entry, Vec::new()).await {
                tracing::error!(request = id, %failure, "cannot record a decision");
            }
        }
    }

    /// Applies an input and the time, tells the queue who now asks, and performs the effects.
    fn change<T>(self: &Arc<Self>, input: impl FnOnce(&mut State, Millis) -> T) -> T {
        let (state, now) = (&mut *self.state.lock(), now());
        let value = input(state, now);
        let mut effects = std::mem::take(&mut state.effects);
        effects.extend(state.machine.tick(now));
        let pending: Vec<_> = state.machine.pending(now).map(|request| request.detail.clone()).collect();
        if pending.iter().any(|new| state.pending.iter().all(|old| old.id != new.id)) {
            self.journal.announce();
        }
        state.pending = pending;
        let is_asking =
            |id: &TaskId| state.pending.iter().any(|pending| pending.task_id.as_ref() == Some(id));
        self.queue.update(|queue, now| queue.set_asking(is_asking, now));
        for effect in effects {
            match effect {
                Effect::Tell { id, receipt } => {
                    if let Some(answering) = state.answering.remove(&id) {
                        let _ = answering.receipt.send(Ok(receipt));
                    }
                }
                Effect::Send { id, answer } => {
                    let by = if state.answering.contains_key(&id) { Actor::Caller } else { Actor::Bridge };
                    state
                        .watched
                        .entry(id.clone())
                        .and_modify(|trail| trail.sent = Some((answer.clone(), by)));
                    if let Some(request) = state.machine.get(&id) {
                        self.workers.spawn(Arc::clone(self).send(request.clone(), answer));
                    }
                }
            }
        }
        self.deadlines_changed.notify_one();
        value
    }

    async fn send(self: Arc<Self>, request: Request<Pending>, answer: Answer) {
        let send = async {
            let answer = match answer {
                Answer::Allow if self.record_yes(&request).await => harness::Answer::AllowOnce,
                Answer::Allow => return Ok(()),
                Answer::Reply(replies) => harness::Answer::Replies(replies),
                Answer::Refuse => refusal(request.kind),
            };
            self.harness.answer(&request.id, &answer).await
        };
        if !matches!(tokio::time::timeout(SEND_LIMIT, send).await, Ok(Ok(()))) {
            tracing::warn!(request = request.id, "Harness did not take an answer");
        }
    }

    /// No line, no yes. Without its line the request is pending again, and the caller is told why.
    async fn record_yes(self: &Arc<Self>, request: &Request<Pending>) -> bool {
        let entry = audit_entry(&request.detail, Some(&Answer::Allow), Actor::Caller);
        let Err(failure) = self.journal.audit(entry, Vec::new()).await else {
            let mut state = self.state.lock();
            state.watched.entry(request.id.clone()).and_modify(|trail| trail.has_line_for_yes = true);
            // Its caller may have been told meanwhile that the request is no longer pending.
            return state.answering.contains_key(&request.id);
        };
        self.change(|state, _| {
            state.watched.entry(request.id.clone()).and_modify(|trail| trail.sent = None);
            if let Some(answering) = state.answering.remove(&request.id) {
                let _ = answering.receipt.send(Err(failure));
                state.machine.decide(&request.id, None);
                state.machine.ask(request.clone());
            }
        });
        false
    }
}

fn audit_entry(pending: &Pending, decision: Option<&Answer>, by: Actor) -> AuditEntry {
    let decision = Decision {
        id: pending.id.as_str().to_owned(),
        session: pending.session_id.clone(),
        task: pending.task_id.clone(),
        tool: pending.tool_name.clone(),
        args: text::cut_middle(&pending.whole_args, AUDITED_ARGUMENTS_SIZE).into_owned(),
        outcome: match decision {
            Some(Answer::Allow) => DecisionOutcome::AllowedOnce,
            Some(Answer::Refuse) => DecisionOutcome::Rejected,
            Some(Answer::Reply(_)) => DecisionOutcome::Answered,
            None => DecisionOutcome::Withdrawn,
        },
        by,
    };
    match pending.id {
        PendingId::Approval(_) => AuditEntry::Approval(decision),
        PendingId::Question(_) => AuditEntry::Question(decision),
    }
}

/// The answer that says no to a request of this kind.
pub(super) fn refusal(kind: Kind) -> harness::Answer {
    match kind {
        Kind::Approval => harness::Answer::Reject,
        Kind::Question => harness::Answer::Decline(
            "Nobody answered. Take the safest reasonable choice, and say which.".into(),
        ),
    }
}

/// The time since the machine started. Nobody can set it back, and it goes on while the machine sleeps.
fn now() -> Millis {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}
