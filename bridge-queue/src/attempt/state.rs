//! What an attempt knows.

use std::{collections::VecDeque, fmt::Display, path::PathBuf, time::Duration};

use bridge_api::{Activity, Check, Conflict, ErrorCode, Failure};
use bridge_core::{SandboxMode, SessionId, Totals, harness::Job};

use crate::{
    record::{Checkpoint, Task},
    step::Evidence,
    time::Now,
    turns::Turns,
};

#[derive(Debug)]
pub struct Attempt {
    /// The part that is stored. All the rest is found out again after a restart.
    pub checkpoint: Checkpoint,
    pub phase: Phase,
    /// The task's share of its session's events.
    pub turns: Turns,
    /// What its sub-agents have used, as last read from their logs.
    pub subagents: Totals,
    /// The session that it has picked from the pool, until it is bound to one.
    pub picked_session: Option<SessionId>,
    /// Whether its agent waits for an approval or an answer.
    pub is_asking: bool,
    pub activity: Option<Activity>,
    /// The last run of the checks.
    pub checks: Vec<Check>,
    /// Whether the project's newer state has been brought into its worktree since its agent last worked.
    pub has_merged: bool,
    /// What stood in the way of its last try to land.
    pub conflicts: Vec<Conflict>,
    /// Where its landing has saved files.
    pub saved_to: Option<PathBuf>,
    /// The session's background commands, as last listed.
    pub jobs: Vec<Job>,
    /// Whether the agent is known to have stopped.
    pub seen_to_end: bool,
    /// Why Harness cannot be had, while the task waits for it.
    pub harness_failure: Option<Failure>,
    /// Whether the checkpoint has changed in a way that a restart should know of.
    pub(super) is_unsaved: bool,
    pub(super) steering: Steering,
    pub(super) connection: Connection,
    /// When the time budget ends.
    pub(super) deadline: Option<Duration>,
    /// How often the connection has broken with no new event in between, and the newest event by then.
    pub(super) fruitless_tries: u32,
    pub(super) reached_seq: u64,
    /// Whether a step has failed. After a second failure, the attempt no longer tries to stop its agent.
    pub(super) has_failed: bool,
}

#[derive(Debug)]
pub enum Phase {
    /// Its folder needs a snapshot or a worktree.
    Preparing,
    /// It needs a session, since no prompt of its own is in any.
    Opening,
    /// Its session must be stored before the prompt goes out.
    Saving,
    /// The prompt can go out.
    Prompting,
    /// It has lost sight of its session, and looks again at this moment.
    Reconnecting(Duration),
    /// It is looking for its prompt among its session's events.
    Recovering,
    /// Its agent works, or may start to again.
    Following,
    /// Its agent is quiet, and the checks run.
    Checking,
    /// It is done, and its worktree is to be applied.
    Landing,
    /// Its worktree has conflicts with the project.
    Conflicted { in_worktree: bool },
    /// Nothing more is to happen in its session.
    Inspecting,
    /// All is known.
    Inspected(Box<Evidence>),
}

/// What holds only for as long as one connection to the session does.
#[derive(Debug, Default)]
pub(super) struct Connection {
    /// When the last event came, or something was last done that should bring one.
    pub idle_since: Duration,
    /// The ids of earlier tasks' messages that still waited when the session was opened.
    pub stale_messages: Vec<String>,
    /// When a wait last ended with no event. Time that merely passes proves nothing, since events may lie unread.
    pub seen_idle_at: Duration,
    /// An event that Harness has promised.
    pub expected: Option<Expected>,
    /// Whether the bridge itself has taken a message back since it last sent one.
    pub has_withdrawn: bool,
    /// When the running turn was last told to stop.
    pub cancelled_at: Option<Duration>,
    /// When background work was first told to stop.
    pub stopping_since: Option<Duration>,
    pub listed: Listed,
}

/// What Harness has said of the session's background work. Each event makes it stale.
#[derive(Debug, Default)]
pub(super) struct Listed {
    pub subagents: Option<Vec<SessionId>>,
    pub subagents_at: Duration,
    pub jobs_at: Option<Duration>,
    /// When what is listed here was told to stop.
    pub stopped_at: Option<Duration>,
}

#[derive(Debug)]
pub(super) enum Expected {
    /// The message with this request id enters the inbox.
    Arrival(String),
    /// The inbox item with this id leaves it.
    Withdrawal(String),
}

/// The caller's messages for the running agent. Each has a ticket, which is its number.
#[derive(Debug, Default)]
pub(super) struct Steering {
    pub tickets: usize,
    pub unsent: VecDeque<(usize, String)>,
    pub sent: Vec<SentMessage>,
    pub confirmed: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct SentMessage {
    pub ticket: usize,
    pub request_id: String,
    pub text: String,
}

impl Attempt {
    pub fn start(task: &Task, now: Now) -> Self {
        let may_write = task.spec.sandbox != SandboxMode::ReadOnly;
        let checkpoint = Checkpoint { may_write, ..Checkpoint::new(now.wall) };
        Self::resume(task, checkpoint, now)
    }

    /// Goes on from a checkpoint. The time budget does not count a pause.
    pub fn resume(task: &Task, mut checkpoint: Checkpoint, now: Now) -> Self {
        if let Some(paused_at) = checkpoint.paused_at.take() {
            checkpoint.started_at =
                checkpoint.started_at.checked_add(now.since(paused_at)).unwrap_or(now.wall);
        }
        let left = Duration::from_millis(task.spec.budget.timeout_ms)
            .saturating_sub(now.since(checkpoint.started_at));
        Self {
            // Once a prompt may have gone out, the snapshot is never taken again.
            phase: if checkpoint.binding.is_some() {
                Phase::Reconnecting(now.steady)
            } else {
                Phase::Preparing
            },
            checkpoint,
            turns: Turns::new(task.request_prefix()),
            subagents: Totals::default(),
            picked_session: None,
            is_asking: false,
            activity: None,
            checks: Vec::new(),
            has_merged: false,
            conflicts: Vec::new(),
            saved_to: None,
            jobs: Vec::new(),
            seen_to_end: false,
            harness_failure: None,
            is_unsaved: false,
            steering: Steering::default(),
            connection: Connection::default(),
            deadline: now.steady.checked_add(left),
            fruitless_tries: 0,
            reached_seq: 0,
            has_failed: false,
        }
    }

    /// The session that it is bound to.
    pub fn bound_session(&self) -> Option<&SessionId> {
        self.checkpoint.binding.as_ref().map(|binding| &binding.session)
    }

    /// Whether it has let go of its session, so that its outcome no longer changes.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Inspecting | Phase::Inspected(_))
    }

    /// An agent that was not followed to its end may have been let write meanwhile.
    pub fn may_have_written(&self) -> bool {
        self.checkpoint.may_write || (self.checkpoint.binding.is_some() && !self.seen_to_end)
    }

    /// Has it stop its agent and end with this failure, unless it already has a reason to.
    pub fn stop(&mut self, reason: Failure) {
        if !self.is_over() {
            self.checkpoint.stop.get_or_insert(reason);
        }
    }

    pub(super) fn stop_for_budget(&mut self, budget: &str, limit: impl Display) {
        let (why, fix) =
            (format!("the limit was {limit}"), "continue with the sessionId and a larger budget");
        self.stop(Failure::new(ErrorCode::BudgetSpent, "budget spent", budget, why, fix));
    }

    /// Stops it if its time is up, and returns whether it is.
    pub(super) fn stop_if_overdue(&mut self, task: &Task, now: Now) -> bool {
        let is_overdue = self.deadline.is_some_and(|deadline| deadline <= now.steady);
        if is_overdue {
            self.stop_for_budget("timeoutMs", task.spec.budget.timeout_ms);
        }
        is_overdue
    }

    /// Takes a message for the agent, and returns its ticket.
    pub fn steer(&mut self, text: String) -> usize {
        self.steering.tickets += 1;
        self.steering.unsent.push_back((self.steering.tickets, text));
        self.steering.tickets
    }

    /// The tickets of the messages that have reached the session.
    pub fn confirmed_tickets(&self) -> &[usize] {
        &self.steering.confirmed
    }
}
