//! Decides an attempt's next step.
//!
//! Sub-agents, background commands and every stop start further turns by themselves, so the end of a turn is not
//! yet the end of the task. The waits here give Harness the time to show such a turn.

use std::{mem, time::Duration};

use bridge_api::Elapsed;
use bridge_core::{HarnessError, SessionId, TurnEnd};

use super::{
    input,
    state::{Attempt, Expected, Listed, Phase, SentMessage},
};
use crate::{
    record::{Changes, Task},
    step::{Compare, Message, Step},
    time::Now,
    turns::{REPAIR_MARK, RESUME_MARK, STEER_MARK},
    verdict,
};

/// How often a task that a Harness crash cut short is taken up again.
const MAX_RESUMES: usize = 2;
/// A waiting message starts its turn within milliseconds, unless Harness's own queue has stalled.
const STALL: Duration = Duration::from_secs(1);
/// How long an event that Harness has promised may take. After that, a fresh look tells what became of it.
const PROMISE_LIMIT: Duration = Duration::from_secs(30);
/// Covers the gap between a sub-agent or command ending and the turn that tells the agent so.
const CALM: Duration = Duration::from_millis(400);
/// How long a background command has to end by itself before it counts as left running.
const BACKGROUND_GRACE: Duration = Duration::from_secs(3);
/// A sub-agent that dies tells nobody, so a wait for one looks again this often.
const RECHECK: Duration = Duration::from_secs(2);
/// The events of a new turn come together. Waiting for them lets it be cancelled before its first tool call.
const EVENT_BURST: Duration = Duration::from_millis(20);
/// After this, a command that will not die is listed and left.
const KILL_LIMIT: Duration = Duration::from_secs(30);

/// The next step, or `None` once the attempt has all its evidence.
pub fn next_step(task: &Task, attempt: &mut Attempt, now: Now) -> Option<Step> {
    let mut decider = Decider { task, attempt, now };
    loop {
        if matches!(decider.attempt.phase, Phase::Inspected(_)) {
            return None;
        }
        if let Some(step) = decider.decide() {
            return Some(step);
        }
    }
}

/// Each of its methods gives a step, or `None` if it has only changed what is known, so that it is asked again.
struct Decider<'a> {
    task: &'a Task,
    attempt: &'a mut Attempt,
    now: Now,
}

impl Decider<'_> {
    fn decide(&mut self) -> Option<Step> {
        let must_stop = self.attempt.checkpoint.stop.is_some();
        match self.attempt.phase {
            Phase::Preparing | Phase::Opening | Phase::Saving | Phase::Prompting if must_stop => {
                self.finish()
            }
            Phase::Preparing => Some(Step::PrepareFolder),
            Phase::Opening => Some(Step::OpenSession { until: self.attempt.deadline }),
            Phase::Saving => Some(Step::Save),
            // A crash can bring back a message that was withdrawn, and this prompt would set it going.
            Phase::Prompting => match self.attempt.connection.stale_messages.pop() {
                Some(item_id) => Some(Step::Withdraw(item_id)),
                None => Some(self.send(Message::Task, "")),
            },
            Phase::Reconnecting(at) if self.now.steady < at => Some(self.wait(Some(at))),
            Phase::Reconnecting(_) => match &self.attempt.checkpoint.binding {
                Some(binding) => Some(Step::Follow(binding.clone())),
                None => self.enter(Phase::Opening),
            },
            Phase::Recovering if mem::take(&mut self.attempt.is_unsaved) => Some(Step::TrySave),
            Phase::Recovering => self.recover(),
            Phase::Following => self.follow(),
            // A check says nothing about files that the agent is changing again.
            Phase::Checking | Phase::Landing if must_stop || self.attempt.turns.is_working() => {
                self.attempt.checks.clear();
                self.enter(Phase::Following)
            }
            Phase::Checking => self.check(),
            Phase::Landing => {
                Some(Step::Land { may_repair: self.may_repair(), until: self.attempt.deadline })
            }
            Phase::Conflicted { in_worktree: true } if !must_stop && self.may_repair() => {
                let conflicts = mem::take(&mut self.attempt.conflicts);
                Some(self.send(Message::Resolve(conflicts), REPAIR_MARK))
            }
            Phase::Conflicted { .. } => self.finish(),
            Phase::Inspecting | Phase::Inspected(_) => Some(Step::Inspect {
                // Nothing may still write when the folder is compared, unless the task left it running on purpose.
                stop_processes: must_stop,
                compare: self.comparison(),
            }),
        }
    }

    /// Goes on if the task's prompt is in its session, and else starts afresh.
    fn recover(&mut self) -> Option<Step> {
        let turns = &self.attempt.turns;
        if turns.was_claimed() || turns.unclaimed().next().is_some() {
            return self.enter(Phase::Following);
        }
        // Harness may still be taking in a prompt whose call was cut off.
        if turns.arrived.is_empty()
            && let Some(wait) = self.wait_while_idle_for(STALL)
        {
            return Some(wait);
        }
        self.enter(Phase::Opening)
    }

    fn follow(&mut self) -> Option<Step> {
        let Attempt { turns, connection, checkpoint, .. } = &*self.attempt;
        if connection.expected.is_some() {
            return self.wait_while_idle_for(PROMISE_LIMIT).or_else(|| {
                let failure = HarnessError::Disconnected("the session's events stopped".into()).into();
                input::disconnected(self.attempt, failure, self.attempt.checkpoint.harness_pid, self.now);
                None
            });
        }
        if checkpoint.stop.is_some() {
            self.halt()
        } else if turns.is_working() {
            self.steer().or_else(|| Some(self.wait(None)))
        } else if turns.unclaimed().next().is_some() {
            self.await_claim()
        } else if connection.has_withdrawn && !turns.was_claimed() {
            Some(self.send(Message::Task, ""))
        } else if turns.last_end == Some(TurnEnd::Interrupted) && self.may_resume() {
            self.resume()
        } else {
            self.await_quiet().or_else(|| self.after_quiet())
        }
    }

    /// After a turn that did not complete, waiting messages stall, and would run ahead of the next prompt.
    fn await_claim(&mut self) -> Option<Step> {
        if self.attempt.turns.turn_open {
            return Some(self.wait(None));
        }
        if !self.attempt.connection.has_withdrawn
            && let Some(wait) = self.wait_while_idle_for(STALL)
        {
            return Some(wait);
        }
        self.withdraw()
    }

    /// With no turn of the task running: the next step in making sure that none will start.
    fn await_quiet(&mut self) -> Option<Step> {
        if !self.attempt.turns.is_taken_over() {
            if self.attempt.turns.turn_is_due()
                && let Some(wait) = self.wait_while_idle_for(STALL)
            {
                return Some(wait);
            }
            if self.attempt.turns.background.ever_started
                && let Some(step) = self.await_subagents()
            {
                return Some(step);
            }
            if !self.attempt.turns.background.open_jobs.is_empty()
                && let Some(wait) = self.wait_while_idle_for(BACKGROUND_GRACE)
            {
                return Some(wait);
            }
        }
        if let Some(step) = self.list_jobs() {
            return Some(step);
        }
        if self.awaits_long_command() {
            return self.steer().or_else(|| Some(self.wait(None)));
        }
        // A command that has only just ended would look lost.
        let listed_at = self.attempt.connection.listed.jobs_at.unwrap_or(self.attempt.connection.idle_since);
        if self.awaits_lost_work() { self.wait_until(listed_at + CALM) } else { None }
    }

    fn await_subagents(&mut self) -> Option<Step> {
        let Listed { subagents, subagents_at, .. } = &self.attempt.connection.listed;
        let listed_at = *subagents_at;
        match subagents {
            None => Some(Step::ListSubagents),
            Some(busy) if busy.is_empty() => self.wait_until(listed_at + CALM),
            // An agent that only waits for its sub-agents can still be steered.
            Some(_) => {
                self.steer().or_else(|| self.wait_until(listed_at + RECHECK)).or(Some(Step::ListSubagents))
            }
        }
    }

    fn after_quiet(&mut self) -> Option<Step> {
        if self.awaits_lost_work() && self.may_resume() {
            return self.resume();
        }
        // If a repair turn has failed, the result keeps the checks that it was meant to mend.
        if verdict::judge_turns(&self.attempt.turns).is_err() {
            return self.finish();
        }
        self.attempt.checks.clear();
        self.enter(Phase::Checking)
    }

    fn check(&mut self) -> Option<Step> {
        let Attempt { checks, activity, deadline, .. } = &mut *self.attempt;
        if let Some(command) = self.task.spec.checks.get(checks.len()) {
            if let Some(activity) =
                activity.as_mut().filter(|activity| activity.tool.as_deref() != Some("check"))
            {
                activity.tool = Some("check".into());
                activity.idle_ms = Elapsed(self.now.wall);
            }
            return Some(Step::RunCheck { command: command.clone(), until: *deadline });
        }
        let failed: Vec<_> = checks.iter().filter(|check| !check.passed()).cloned().collect();
        if failed.is_empty() && self.task.spec.lands_itself && self.task.changes == Changes::InWorktree {
            return self.enter(Phase::Landing);
        }
        if !failed.is_empty() && self.may_repair() {
            let after_merge = mem::take(&mut self.attempt.has_merged);
            return Some(self.send(Message::Repair { failed, after_merge }, REPAIR_MARK));
        }
        self.finish()
    }

    fn may_repair(&self) -> bool {
        self.attempt.turns.sent(REPAIR_MARK) < self.task.spec.max_repairs
            && !self.attempt.turns.is_taken_over()
    }

    /// Stops the turn, the sub-agents and the task's commands, over and over until the session is quiet.
    fn halt(&mut self) -> Option<Step> {
        if let Some(step) = self.withdraw() {
            return Some(step);
        }
        if self.attempt.turns.is_working() {
            let cancelled_at = self.attempt.connection.cancelled_at;
            return cancelled_at.and_then(|at| self.wait_until(at + STALL)).or_else(|| {
                self.attempt.connection.cancelled_at = Some(self.now.steady);
                Some(Step::CancelTurn)
            });
        }
        if self.attempt.turns.turn_is_due()
            && let Some(wait) = self.wait_while_idle_for(STALL)
        {
            return Some(wait);
        }
        if self.attempt.connection.stopping_since.is_some()
            && let Some(wait) = self.wait_while_idle_for(EVENT_BURST)
        {
            return Some(wait);
        }
        if let Some(step) = self.list_jobs() {
            return Some(step);
        }
        let background = &self.attempt.turns.background;
        if !background.ever_started && background.open_jobs.is_empty() {
            return self.finish();
        }
        match self.attempt.connection.listed.subagents.clone() {
            Some(subagents) => self.stop_background(subagents),
            None => Some(Step::ListSubagents),
        }
    }

    fn stop_background(&mut self, subagents: Vec<SessionId>) -> Option<Step> {
        let Attempt { connection, jobs, turns, .. } = &mut *self.attempt;
        let own_jobs =
            jobs.iter().map(|job| job.id.clone()).filter(|id| turns.background.open_jobs.contains(id));
        let jobs: Vec<_> = own_jobs.collect();
        let any_runs = !subagents.is_empty() || !jobs.is_empty();
        let since = *connection.stopping_since.get_or_insert(self.now.steady);
        if any_runs && connection.listed.stopped_at.is_none() {
            connection.listed.stopped_at = Some(self.now.steady);
            return Some(Step::StopBackground { subagents, jobs });
        }
        let last_act = connection.listed.stopped_at.unwrap_or(connection.listed.subagents_at);
        if let Some(wait) = self.wait_until(last_act + CALM) {
            return Some(wait);
        }
        if !any_runs || self.now.steady > since + KILL_LIMIT {
            return self.finish();
        }
        self.attempt.connection.listed = Listed::default();
        None
    }

    fn may_resume(&self) -> bool {
        self.attempt.turns.sent(RESUME_MARK) < MAX_RESUMES && !self.attempt.turns.is_taken_over()
    }

    /// Takes the task up after an interruption. The model gets the task itself only if it has never seen it.
    fn resume(&mut self) -> Option<Step> {
        if self.attempt.stop_if_overdue(self.task, self.now) {
            return None;
        }
        let Attempt { turns, steering, .. } = &*self.attempt;
        // Harness writes a waiting message to disk only with the next step, so a crash can lose it.
        let unseen = steering.sent.iter().filter(|message| !turns.seen.contains(&message.request_id));
        let message = if turns.prompted {
            Message::Resume(unseen.map(|message| message.text.clone()).collect())
        } else {
            Message::Task
        };
        Some(self.send(message, RESUME_MARK))
    }

    /// Whether the agent has ended its turn to wait for a command. If it says that it has finished, it does not wait,
    /// and the command is a server that it started in the foreground.
    fn awaits_long_command(&self) -> bool {
        let Attempt { turns, jobs, .. } = &*self.attempt;
        turns.last_end == Some(TurnEnd::Completed)
            && !turns.is_taken_over()
            && turns.summary.finished != Some(true)
            && jobs.iter().any(|job| turns.background.foreground_jobs.contains(&job.id))
    }

    /// Whether a quiet agent still waits for sub-agents or commands that ended with an earlier Harness.
    fn awaits_lost_work(&self) -> bool {
        let Attempt { turns, jobs, .. } = &*self.attempt;
        let is_lost = |id: &String| jobs.iter().all(|job| job.id != *id);
        turns.last_end == Some(TurnEnd::Completed)
            && (!turns.background.awaited_subagents.is_empty()
                || turns.background.open_jobs.iter().any(is_lost))
    }

    /// Without a snapshot of its own, comparing would show what others have done in its folder.
    fn comparison(&self) -> Option<Compare> {
        match self.task.changes {
            Changes::InWorktree => Some(Compare::OwnChanges),
            Changes::InPlace if !self.attempt.may_have_written() => Some(Compare::OthersChanges),
            Changes::InPlace if !self.attempt.checkpoint.snapshot_is_stale => Some(Compare::OwnChanges),
            _ => None,
        }
    }

    /// Lists the background commands, if there can be any and the list is stale.
    fn list_jobs(&mut self) -> Option<Step> {
        // A named session can have commands of earlier tasks.
        if self.attempt.turns.background.open_jobs.is_empty() && self.task.spec.named_session.is_none() {
            self.attempt.jobs.clear();
            return None;
        }
        self.attempt.connection.listed.jobs_at.is_none().then_some(Step::ListJobs)
    }

    /// Sends the caller's next message, if there is one.
    fn steer(&mut self) -> Option<Step> {
        let (ticket, text) = self.attempt.steering.unsent.pop_front()?;
        let request_id = self.attempt.turns.next_request_id() + STEER_MARK;
        self.attempt.steering.sent.push(SentMessage { ticket, request_id, text: text.clone() });
        Some(self.send(Message::Steer(text), STEER_MARK))
    }

    /// Takes back a message of the task that no turn has claimed, if there is one.
    fn withdraw(&mut self) -> Option<Step> {
        let item_id = self.attempt.turns.unclaimed().next()?.id.clone();
        self.attempt.connection.has_withdrawn = true;
        self.expect(Expected::Withdrawal(item_id.clone()));
        Some(Step::Withdraw(item_id))
    }

    /// `mark` ends the message's request id, so that the session's events tell what it was for.
    fn send(&mut self, message: Message, mark: &str) -> Step {
        let request_id = self.attempt.turns.next_request_id() + mark;
        let was_just_checked = matches!(self.attempt.phase, Phase::Prompting);
        let recheck = !was_just_checked && !matches!(message, Message::Steer(_));
        self.attempt.phase = Phase::Following;
        self.attempt.connection.has_withdrawn = false;
        self.expect(Expected::Arrival(request_id.clone()));
        Step::Send { request_id, message, recheck, harness_pid: self.attempt.checkpoint.harness_pid }
    }

    fn expect(&mut self, expected: Expected) {
        self.attempt.connection.expected = Some(expected);
        self.attempt.connection.idle_since = self.now.steady;
    }

    /// The agent is known to have stopped, or never to have started.
    fn finish(&mut self) -> Option<Step> {
        self.attempt.seen_to_end = true;
        self.enter(Phase::Inspecting)
    }

    fn enter(&mut self, phase: Phase) -> Option<Step> {
        self.attempt.phase = phase;
        None
    }

    /// Waits, unless the session has been idle for this long.
    fn wait_while_idle_for(&self, span: Duration) -> Option<Step> {
        self.wait_until(self.attempt.connection.idle_since + span)
    }

    /// Waits, unless an earlier wait has lasted until this moment.
    fn wait_until(&self, moment: Duration) -> Option<Step> {
        (self.attempt.connection.seen_idle_at < moment).then(|| self.wait(Some(moment)))
    }

    /// Every wait also ends with the time budget.
    fn wait(&self, moment: Option<Duration>) -> Step {
        let deadline = self.attempt.deadline.filter(|_| self.attempt.checkpoint.stop.is_none());
        Step::Wait { until: moment.into_iter().chain(deadline).min() }
    }
}
