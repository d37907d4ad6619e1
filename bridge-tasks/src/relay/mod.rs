//! Relays approvals and questions: drives the state machine with Harness's requests, its log and the clock.

mod pending;
mod trace;
mod watch;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use bridge_approvals::{Answer, Approvals, Effect, Kind, Millis, Receipt, Refusal};
use bridge_core::{
    SessionId, TaskId,
    harness::{self, Reply, RequestEvent},
};
use futures::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use self::trace::Outcome;
use crate::{AUDIT, ApprovalsMode, shared::Shared};
use crate::{Pending, PendingId};

const AUDITED_ARGUMENTS_SIZE: usize = 8000;
const RECENT_REQUESTS: usize = 256;

#[derive(Default)]
pub struct Relay {
    state: Mutex<State>,
    deadlines_changed: Notify,
}

#[derive(Default)]
struct State {
    machine: Approvals<Pending, Vec<Reply>>,
    /// The answers under way, and who waits for each one's receipt.
    answering: HashMap<String, (Answer<Vec<Reply>>, oneshot::Sender<Receipt>)>,
    /// The requests whose end has yet to show in the log.
    watched: HashMap<String, Trail>,
    /// The newest requests of tasks, so that a late answer can still be given its task.
    recent: VecDeque<(String, TaskId)>,
    effects: Vec<Effect<Vec<Reply>>>,
}

/// What the audit record needs of a request, which the machine forgets as soon as it is withdrawn.
#[derive(Default)]
struct Trail {
    pending: Option<Pending>,
    /// The last answer that the bridge sent, and on whose account.
    sent: Option<(Answer<Vec<Reply>>, &'static str)>,
}

impl Relay {
    /// What can be answered now, oldest first.
    pub fn pending(&self) -> Vec<Pending> {
        self.state.lock().machine.pending(now()).map(|request| request.detail.clone()).collect()
    }

    /// The task that made a recent request, decided or not.
    pub fn asker(&self, id: &str) -> Option<TaskId> {
        self.state.lock().recent.iter().find(|(request, _)| request == id).map(|(_, task)| task.clone())
    }

    /// Returns false if the request is already being watched.
    fn begin(&self, id: &str, task: Option<&TaskId>) -> bool {
        let mut state = self.state.lock();
        state.recent.truncate(RECENT_REQUESTS);
        task.into_iter().for_each(|task| state.recent.push_front((id.to_owned(), task.clone())));
        let is_new = !state.watched.contains_key(id);
        state.watched.entry(id.to_owned()).or_default();
        is_new
    }

    /// An undecided request.
    pub fn get(&self, id: &str) -> Option<Pending> {
        self.state.lock().machine.get(id).map(|request| request.detail.clone())
    }
}

/// Runs for as long as the bridge does.
pub async fn drive(shared: Arc<Shared>) {
    let mut requests = shared.harness.requests();
    loop {
        let next_tick = shared.relay.state.lock().machine.next_tick();
        let pause = next_tick.map_or(Duration::MAX, |at| {
            Duration::from_millis(at.saturating_sub(now()).try_into().unwrap_or(0))
        });
        tokio::select! {
            () = shared.relay.deadlines_changed.notified() => {}
            () = tokio::time::sleep(pause) => change(&shared, |_, _| {}),
            event = requests.next() => match event {
                Some(RequestEvent::Opened(request)) => {
                    let task = shared.board.user_of(&request.session);
                    let relayed = task.is_some() || shared.settings.approvals == ApprovalsMode::Web;
                    if relayed && shared.relay.begin(&request.id, task.as_ref()) {
                        shared.spawn(watch::watch(Arc::clone(&shared), request, task));
                    }
                }
                Some(RequestEvent::Closed(id)) => change(&shared, |state, _| state.effects.extend(state.machine.decide(&id, None))),
                // Each request's watcher sees in the log whether it outlived the connection.
                Some(RequestEvent::Reset) => {}
                None => return,
            },
        }
    }
}

/// Sends an answer, and waits until the log shows what came of it.
pub async fn answer(
    shared: &Arc<Shared>,
    id: &str,
    session: Option<&SessionId>,
    answer: Answer<Vec<Reply>>,
) -> Result<Receipt, Refusal> {
    let (tell, told) = oneshot::channel();
    change(shared, |state, now| {
        let send = state.machine.answer(id, session.map(SessionId::as_str), answer.clone(), now)?;
        state.effects.push(send);
        state.answering.insert(id.to_owned(), (answer, tell));
        Ok(())
    })?;
    Ok(shared.stopping.run_until_cancelled(told).await.and_then(Result::ok).unwrap_or(Receipt::Unconfirmed))
}

fn settle(shared: &Arc<Shared>, id: &str, outcome: Outcome) {
    change(shared, |state, _| {
        let decision = match outcome {
            Outcome::Decided(answer) => Some(answer),
            Outcome::Answered => state.answering.get(id).map(|(answer, _)| answer.clone()),
            Outcome::Withdrawn => None,
        };
        state.watched.remove(id).into_iter().for_each(|trail| audit(trail, decision.as_ref()));
        state.effects.extend(state.machine.decide(id, decision.as_ref()));
    });
}

fn audit(Trail { pending, sent }: Trail, decision: Option<&Answer<Vec<Reply>>>) {
    let Some(pending) = pending else { return };
    let outcome = match decision {
        Some(Answer::Allow) => "allowed-once",
        Some(Answer::Refuse) => "rejected",
        Some(Answer::Reply(_)) => "answered",
        None => "withdrawn",
    };
    tracing::info!(
        target: AUDIT,
        event = if matches!(pending.id, PendingId::Approval(_)) { "approval" } else { "question" },
        id = pending.id.as_str(),
        session = pending.session_id.as_str(),
        task = pending.task_id.as_ref().map(TaskId::as_str),
        tool = pending.tool_name.as_deref(),
        args = &*bridge_core::text::cut_middle(&pending.whole_args, AUDITED_ARGUMENTS_SIZE),
        outcome,
        by = sent.filter(|(answer, _)| decision == Some(answer)).map_or("elsewhere", |(_, by)| by),
    );
}

/// Applies an input and the time, shows the tasks what is now pending, and performs the effects.
fn change<T>(shared: &Arc<Shared>, input: impl FnOnce(&mut State, Millis) -> T) -> T {
    let (mut state, now) = (shared.relay.state.lock(), now());
    let value = input(&mut state, now);
    let mut effects = std::mem::take(&mut state.effects);
    effects.extend(state.machine.tick(now));
    shared
        .board
        .set_pending(&state.machine.pending(now).map(|request| request.detail.clone()).collect::<Vec<_>>());
    for effect in effects {
        match effect {
            Effect::Tell { id, receipt } => {
                _ = state.answering.remove(&id).map(|(_, tell)| tell.send(receipt))
            }
            Effect::Send { id, answer } => {
                let by = if state.answering.contains_key(&id) { "caller" } else { "timeout or settings" };
                state.watched.entry(id.clone()).and_modify(|trail| trail.sent = Some((answer.clone(), by)));
                let answer = match answer {
                    Answer::Allow => harness::Answer::AllowOnce,
                    Answer::Reply(replies) => harness::Answer::Replies(replies),
                    Answer::Refuse => {
                        refusal(state.machine.get(&id).map_or(Kind::Approval, |request| request.kind))
                    }
                };
                shared.spawn(send(Arc::clone(shared), id, answer));
            }
        }
    }
    shared.relay.deadlines_changed.notify_one();
    value
}

async fn send(shared: Arc<Shared>, id: String, answer: harness::Answer) {
    // A "yes" that Harness could not take in time must not reach it after the caller has been told so.
    let limit = Duration::from_millis(bridge_approvals::CONFIRM_WITHIN.unsigned_abs() / 2);
    if !matches!(tokio::time::timeout(limit, shared.harness.answer(&id, &answer)).await, Ok(Ok(()))) {
        tracing::warn!(request = id, "Harness did not take an answer");
    }
}

fn refusal(kind: Kind) -> harness::Answer {
    match kind {
        Kind::Approval => harness::Answer::Reject,
        Kind::Question => harness::Answer::Decline(
            "Nobody answered. Take the safest reasonable choice, and say which.".into(),
        ),
    }
}

fn now() -> Millis {
    Timestamp::now().as_millisecond()
}
