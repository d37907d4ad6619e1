//! Takes in what came of a step.

use std::time::Duration;

use bridge_api::{Activity, Elapsed, Failure};
use bridge_core::{Event, EventKind, Prices};
use jiff::Timestamp;

use super::state::{Attempt, Connection, Expected, Listed, Phase};
use crate::{
    record::Task,
    step::{Evidence, Input, Landing, SessionView},
    time::Now,
    turns::{self, RESUME_MARK, Turns},
};

/// How often the connection may break with no new event in between.
const MAX_FRUITLESS_TRIES: u32 = 20;
/// The pause before the next try grows by this much with each of those.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub fn apply(task: &mut Task, attempt: &mut Attempt, input: Input, prices: &Prices, now: Now) {
    match input {
        Input::FolderPrepared { changes, worktree, frozen_copy } => {
            task.frozen_copy = frozen_copy;
            task.changes = changes;
            task.worktree = worktree;
            attempt.phase = Phase::Opening;
        }
        Input::SessionOpened(binding, view) => {
            attempt.checkpoint.binding = Some(binding);
            attempt.picked_session = None;
            refold(task, attempt, &view, prices, now);
            let stale = view.state.inbox.into_iter().filter(|item| turns::is_from_a_task(&item.source));
            attempt.connection.stale_messages = stale.map(|item| item.id).collect();
            attempt.phase = Phase::Saving;
        }
        Input::Saved => attempt.phase = Phase::Prompting,
        Input::Followed(view) => {
            attempt.is_unsaved = attempt.checkpoint.harness_pid != view.harness_pid;
            refold(task, attempt, &view, prices, now);
            attempt.phase = Phase::Recovering;
        }
        // Harness writes a session to disk before it calls the model, so this one never ran.
        Input::SessionMissing(_) if !attempt.turns.prompted => attempt.phase = Phase::Opening,
        Input::SessionMissing(failure) => give_up(attempt, failure),
        Input::Event(event) => take_live_event(task, attempt, &event, prices, now),
        Input::Subagents(busy) => {
            attempt.connection.listed.subagents = Some(busy);
            attempt.connection.listed.subagents_at = now.steady;
        }
        Input::SubagentsUsed(used) => {
            attempt.subagents = used;
            if attempt.turns.is_working() || !attempt.turns.background.awaited_subagents.is_empty() {
                attempt.stop_if_out_of_steps(task.spec.budget);
                attempt.stop_if_out_of_tokens(task.spec.budget, prices);
            }
        }
        Input::Jobs(jobs) => {
            attempt.jobs = jobs;
            attempt.connection.listed.jobs_at = Some(now.steady);
        }
        Input::CheckEnded(check) => attempt.checks.push(check),
        Input::Landing(landing) => land(attempt, landing),
        Input::Inspected(evidence) => attempt.phase = Phase::Inspected(evidence),
        Input::Woke => {
            attempt.connection.seen_idle_at = now.steady;
            attempt.stop_if_overdue(task, now);
        }
        Input::Disconnected { failure, harness_pid } => disconnected(attempt, failure, harness_pid, now),
        Input::Unavailable { failure, harness_pid } => lose_harness(attempt, failure, harness_pid, now),
        Input::Failed(failure) => fail(attempt, failure, now),
    }
}

fn land(attempt: &mut Attempt, landing: Landing) {
    attempt.conflicts.clear();
    attempt.phase = match landing {
        Landing::Changed => Phase::Following,
        Landing::Over { saved_to } => {
            attempt.saved_to = saved_to;
            attempt.seen_to_end = true;
            Phase::Inspecting
        }
        // The merge has ended the agent's background commands, which may start a turn, so its session is looked at again.
        Landing::Merged => {
            attempt.has_merged = true;
            Phase::Following
        }
        Landing::Conflicts { conflicts, in_worktree } => {
            attempt.conflicts = conflicts;
            Phase::Conflicted { in_worktree }
        }
    };
}

/// Reads the session's events from the task's start, as if they had never been seen.
fn refold(task: &Task, attempt: &mut Attempt, view: &SessionView, prices: &Prices, now: Now) {
    let SessionView { state, backlog, harness_pid } = view;
    attempt.checkpoint.harness_pid = *harness_pid;
    attempt.harness_failure = None;
    attempt.turns = Turns::new(task.request_prefix());
    for event in backlog {
        fold(task, attempt, event, prices);
    }
    attempt.turns.turn_open = state.turn_open;
    attempt.turns.last_seq = state.last_seq;
    attempt.connection = Connection { idle_since: now.steady, ..Connection::default() };
}

fn take_live_event(task: &Task, attempt: &mut Attempt, event: &Event, prices: &Prices, now: Now) {
    fold(task, attempt, event, prices);
    if attempt.turns.is_working() {
        attempt.stop_if_overdue(task, now);
    }
    let Attempt { connection, turns, steering, .. } = attempt;
    connection.idle_since = now.steady;
    connection.listed = Listed::default();
    if !turns.is_working() {
        connection.cancelled_at = None;
    }
    let fulfilled = connection.expected.take_if(|expected| match expected {
        Expected::Arrival(request_id) => turns.arrived.contains(request_id),
        Expected::Withdrawal(item_id) => turns.unclaimed().all(|item| item.id != *item_id),
    });
    if let Some(Expected::Arrival(request_id)) = fulfilled {
        if request_id.ends_with(RESUME_MARK) {
            // It has brought the messages that the model had not seen.
            steering.sent.clear();
        } else if let Some(message) = steering.sent.last().filter(|message| message.request_id == request_id)
        {
            steering.confirmed.push(message.ticket);
        }
    }
}

/// Folds an event, notes the progress, and checks the budgets whenever the agent is about to spend more.
fn fold(task: &Task, attempt: &mut Attempt, event: &Event, prices: &Prices) {
    attempt.turns.push(event);
    attempt.checkpoint.may_write |= attempt.turns.approvals.allowed_writing;
    if !attempt.turns.is_working() {
        return;
    }
    let used = attempt.used();
    let running_call = attempt.turns.digest.calls.back().filter(|call| call.result.is_none());
    attempt.activity = Some(Activity {
        steps: used.steps,
        tokens: used.usage.uncached(),
        tool: running_call.map(|call| call.name.clone()),
        idle_ms: Elapsed(Timestamp::from_millisecond(event.time).unwrap_or_default()),
    });

    if matches!(event.kind, EventKind::StepStart(_)) {
        attempt.stop_if_out_of_steps(task.spec.budget);
    }
    if matches!(event.kind, EventKind::StepStart(_) | EventKind::ToolCall { .. }) {
        attempt.stop_if_out_of_tokens(task.spec.budget, prices);
    }
}

pub(super) fn disconnected(attempt: &mut Attempt, failure: Failure, harness_pid: Option<u32>, now: Now) {
    let has_moved_on = attempt.turns.last_seq > attempt.reached_seq;
    attempt.reached_seq = attempt.turns.last_seq;
    attempt.fruitless_tries = if has_moved_on { 0 } else { attempt.fruitless_tries + 1 };
    let was_seen_idle = !matches!(attempt.phase, Phase::Reconnecting(_)) && !attempt.turns.turn_open;
    if attempt.fruitless_tries < MAX_FRUITLESS_TRIES {
        reconnect(attempt, RETRY_PAUSE * attempt.fruitless_tries, now);
    } else if was_seen_idle {
        give_up(attempt, failure);
    } else {
        lose_harness(attempt, failure, harness_pid, now);
    }
}

fn reconnect(attempt: &mut Attempt, pause: Duration, now: Now) {
    if !attempt.is_over() {
        attempt.phase = Phase::Reconnecting(now.steady + pause);
    }
}

/// A Harness that lives can go on at any moment, and its agent with it. So the task waits, and keeps its folder.
fn lose_harness(attempt: &mut Attempt, failure: Failure, harness_pid: Option<u32>, now: Now) {
    if harness_pid.is_some() && harness_pid == attempt.checkpoint.harness_pid {
        attempt.harness_failure = Some(failure);
        reconnect(attempt, RETRY_PAUSE * MAX_FRUITLESS_TRIES, now);
    } else {
        give_up(attempt, failure);
    }
}

/// The task is about to give up its folder, so it first stops its agent, if there may be one.
fn fail(attempt: &mut Attempt, failure: Failure, now: Now) {
    if attempt.is_over() {
        attempt.checkpoint.stop.get_or_insert_with(|| failure.clone());
        attempt.phase =
            Phase::Inspected(Box::new(Evidence { files: Some(Err(failure)), ..Evidence::default() }));
    } else if attempt.has_failed || matches!(attempt.phase, Phase::Preparing | Phase::Opening | Phase::Saving)
    {
        give_up(attempt, failure);
    } else {
        attempt.has_failed = true;
        attempt.stop(failure);
        reconnect(attempt, Duration::ZERO, now);
    }
}

fn give_up(attempt: &mut Attempt, failure: Failure) {
    attempt.stop(failure);
    attempt.phase = Phase::Inspecting;
}
