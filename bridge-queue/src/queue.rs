//! All unfinished tasks, and every way in which they change.

use std::{
    collections::HashMap,
    mem,
    path::{Path, PathBuf},
};

use bridge_api::{ErrorCode, Failure, Status};
use bridge_core::{SandboxMode, SessionId, TaskId};
use indexmap::IndexMap;

use crate::{
    Settings,
    attempt::{self, Attempt},
    ending::{self, Circumstances},
    plans::{Blocker, Known, Plans},
    record::{Changes, Record, Stage, Task, worktree_owner},
    schedule::{Claim, ClaimState, Decision, Snapshot, schedule},
    state::{Holder, TaskState, Unfinished},
    step::{Input, Step},
    time::Now,
};

/// The sub-agents that a task's own agent has set to work.
#[derive(Clone, Debug, Default)]
pub struct TaskSubagents {
    /// Those that it started.
    pub started: Vec<SessionId>,
    /// Those of earlier tasks, to which it sent a message.
    pub continued: Vec<SessionId>,
}

/// The unfinished tasks.
#[derive(Debug)]
pub struct Queue {
    settings: Settings,
    /// In order of arrival.
    tasks: IndexMap<TaskId, Unfinished>,
    plans: Plans,
    /// The folders that each apply or undo is writing, by the task whose changes it moves.
    locks: HashMap<TaskId, Vec<PathBuf>>,
    admission: Admission,
    effects: Vec<Effect>,
    version: u64,
}

/// Something for the queue's owner to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// This task has a next step, or another one than before.
    Wake(TaskId),
    /// A plan needs this finished task's record: pass it to [`Queue::looked_up`].
    LookUp(TaskId),
}

/// Whether tasks may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// They may.
    Open,
    /// They may until the first moment at which none runs. Then it is paused.
    UntilIdle,
    /// They may not.
    Paused,
}

/// How a task that could only read comes to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteGrant {
    /// One call is approved. Tasks that only read may go on beside it, since they report no changes.
    OneCall,
    /// Its session gets a tier that can write, so it needs the folder to itself.
    WiderTier,
}

/// Why folders cannot be locked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FolderInUse {
    /// This task works there, or is about to.
    ByTask(TaskId),
    /// Another lock holds one of them, or it is being copied.
    ByLock,
}

/// What callers can ask.
impl Queue {
    /// An empty queue.
    pub fn new(settings: Settings) -> Self {
        let (tasks, plans, locks, effects) = Default::default();
        Self { settings, tasks, plans, locks, admission: Admission::Open, effects, version: 0 }
    }

    /// What has to be done since this was last called.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        mem::take(&mut self.effects)
    }

    /// A number that changes whenever a task's status, a lock, the admission or a steering ticket may have.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The ids of the unfinished tasks, in order of arrival.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = &TaskId> + ExactSizeIterator {
        self.tasks.keys()
    }

    /// How many tasks have started.
    pub fn started(&self) -> usize {
        self.tasks.values().filter(|it| it.attempt().is_some()).count()
    }

    /// An unfinished task.
    pub fn task(&self, id: &TaskId) -> Option<&Task> {
        self.tasks.get(id).map(|it| &it.task)
    }

    /// An unfinished task's status.
    pub fn status(&self, id: &TaskId) -> Option<Status> {
        self.tasks.get(id).map(Unfinished::status)
    }

    /// An unfinished task as callers see it, without what it asks.
    pub fn view(&self, id: &TaskId) -> Option<bridge_api::Task> {
        Some(self.tasks.get(id)?.view(self.plans.blocker(id), self.admission == Admission::Paused))
    }

    /// What is to be stored of an unfinished task.
    pub fn record(&self, id: &TaskId) -> Option<Record> {
        self.tasks.get(id).map(Unfinished::record)
    }

    /// Whether a task can start only once a worktree is applied.
    pub fn needs_apply(&self, id: &TaskId) -> bool {
        matches!(self.plans.blocker(id), Some(Blocker::Unapplied(_)))
    }

    /// Whether a queued task builds on this one.
    pub fn is_awaited(&self, id: &TaskId) -> bool {
        self.plans.is_awaited(id)
    }

    /// Whether a started task has been told to stop.
    pub fn is_stopping(&self, id: &TaskId) -> bool {
        self.attempt(id).is_some_and(|attempt| attempt.checkpoint.stop.is_some())
    }

    /// Whether the message with this ticket from [`steer`](Self::steer) has reached the session.
    pub fn has_steered(&self, id: &TaskId, ticket: usize) -> bool {
        self.attempt(id).is_some_and(|attempt| attempt.confirmed_tickets().contains(&ticket))
    }

    /// The task that is bound to a session.
    pub fn user_of(&self, session: &SessionId) -> Option<&TaskId> {
        let is_bound = |it: &&Unfinished| it.attempt().and_then(Attempt::bound_session) == Some(session);
        self.tasks.values().find(is_bound).map(|it| &it.task.id)
    }

    /// The tasks that write in place in or around the folder of a started task, whose snapshots it must start from.
    pub fn writers_beside(&self, id: &TaskId) -> Vec<Task> {
        let rivals = self.tasks.get(id).into_iter().flat_map(|it| self.rivals(id, it.claim(None)));
        rivals.filter(|it| it.offers_snapshot()).map(|it| it.task.clone()).collect()
    }

    /// Whether tasks may start.
    pub fn admission(&self) -> Admission {
        self.admission
    }

    fn attempt(&self, id: &TaskId) -> Option<&Attempt> {
        self.tasks.get(id)?.attempt()
    }

    fn worktree_owner(&self, folder: &Path) -> Option<TaskId> {
        worktree_owner(&self.settings.worktrees, folder)
    }

    /// An unfinished task that goes on in the worktree of `owner`.
    pub fn follow_up_in_worktree(&self, owner: &TaskId) -> Option<&TaskId> {
        let worktree = self.settings.worktrees.join(owner.as_str());
        self.tasks.values().find(|it| it.task.spec.cwd.starts_with(&worktree)).map(|it| &it.task.id)
    }

    fn claim_of<'a>(&self, unfinished: &'a Unfinished) -> Claim<'a> {
        let claim = unfinished.claim(self.plans.blocker(&unfinished.task.id));
        // After a restart, the worktree that it goes on in may have to be made again.
        let awaits_worktree = || {
            let owner = self.worktree_owner(claim.folder).and_then(|owner| self.tasks.get(&owner));
            owner.is_some_and(Unfinished::is_copying)
        };
        match claim.state {
            ClaimState::Queued if awaits_worktree() => Claim { state: ClaimState::Blocked, ..claim },
            // No copy is made of a worktree.
            ClaimState::Queued if self.worktree_owner(claim.folder).is_some() => {
                Claim { snapshot: Snapshot::Neither, ..claim }
            }
            _ => claim,
        }
    }

    /// The started tasks, other than `id`, that cannot run beside `claim`.
    fn rivals<'a>(&'a self, id: &'a TaskId, claim: Claim<'a>) -> impl Iterator<Item = &'a Unfinished> {
        let others = self.tasks.values().filter(move |it| it.task.id != *id && it.attempt().is_some());
        others.filter(move |it| claim.excludes(&it.claim(None)))
    }
}

/// A task's way from its arrival to its end.
impl Queue {
    /// Adds stored tasks, in order of arrival. Those that had started go on where they were.
    ///
    /// Returns the records to store again, since a pause of their time budget has ended.
    pub fn add(&mut self, records: impl IntoIterator<Item = Record>, now: Now) -> Vec<Record> {
        let mut unpaused = Vec::new();
        for Record { mut task, stage } in records {
            let state = match stage {
                Stage::Ended(_) => continue,
                Stage::Started(checkpoint) if checkpoint.binding.is_some() || checkpoint.stop.is_some() => {
                    self.effects.push(Effect::Wake(task.id.clone()));
                    unpaused.extend(checkpoint.paused_at.map(|_| task.id.clone()));
                    TaskState::Running(Box::new(Attempt::resume(&task, checkpoint, now)))
                }
                // With no prompt sent it starts afresh, since others may have taken its folder meanwhile.
                Stage::Started(_) | Stage::Queued => {
                    task.frozen_copy = None;
                    if !task.keeps_changes() {
                        (task.worktree, task.changes) = (None, Changes::NotBegun);
                    }
                    self.plans.set(&task.id, Known::Unfinished);
                    self.plans.add(&task.id, &task.spec.after, self.worktree_owner(&task.spec.cwd));
                    TaskState::Queued { behind: None }
                }
            };
            // One that runs again gets its old place back, or it would queue behind the tasks that wait for it.
            let later = task
                .retry
                .as_ref()
                .and_then(|_| self.tasks.values().position(|it| it.task.created_at > task.created_at));
            self.tasks.shift_insert(
                later.unwrap_or(self.tasks.len()),
                task.id.clone(),
                Unfinished { task, state },
            );
        }
        self.reschedule(now);
        unpaused.iter().filter_map(|id| self.record(id)).collect()
    }

    /// What to do next for a task; `None` if it is queued or gone. Each step that this gives must be taken.
    pub fn next_step(&mut self, id: &TaskId, now: Now) -> Option<Step> {
        let Unfinished { task, state } = self.tasks.get_mut(id)?;
        match state {
            TaskState::Queued { .. } => None,
            TaskState::Abandoned(ending) => Some(Step::Commit(ending.clone())),
            TaskState::Running(attempt) => {
                attempt::next_step(task, attempt, now).or_else(|| self.commit_step(id, now))
            }
        }
    }

    fn commit_step(&self, id: &TaskId, now: Now) -> Option<Step> {
        let unfinished = self.tasks.get(id)?;
        let attempt = unfinished.attempt()?;
        let attempt::Phase::Inspected(evidence) = &attempt.phase else { return None };
        let has_follow_up = unfinished.task.spec.isolated && self.follow_up_in_worktree(id).is_some();
        let around = Circumstances { now: now.wall, has_follow_up, settings: &self.settings };
        Some(Step::Commit(Box::new(ending::of_attempt(&unfinished.task, attempt, evidence, &around))))
    }

    /// Takes in what came of a task's step.
    pub fn apply(&mut self, id: &TaskId, input: Input, now: Now) {
        let Some(Unfinished { task, state: TaskState::Running(attempt) }) = self.tasks.get_mut(id) else {
            return;
        };
        // The task leaves its folder for a copy, or now has a snapshot that others can start from.
        let frees_source = matches!(input, Input::FolderPrepared { .. });
        let confirmed = attempt.confirmed_tickets().len();
        let could_write = attempt.checkpoint.may_write;
        attempt::apply(task, attempt, input, &self.settings.prices, now);
        if attempt.confirmed_tickets().len() > confirmed {
            self.version += 1;
        }
        // Someone has let it write in Harness itself, where the queue has no say.
        if attempt.checkpoint.may_write && !could_write {
            self.mark_snapshots_stale(id);
        }
        if frees_source {
            self.reschedule(now);
        }
    }

    /// The sub-agents that a running task has set to work.
    pub fn subagents(&self, id: &TaskId) -> TaskSubagents {
        let Some(work) = self.attempt(id).map(|attempt| &attempt.turns.background) else {
            return TaskSubagents::default();
        };
        TaskSubagents { started: work.subagents.clone(), continued: work.continued_subagents.clone() }
    }

    /// Lets go of a task whose end is stored as `record`.
    pub fn remove(&mut self, record: &Record, now: Now) {
        self.tasks.shift_remove(&record.task.id);
        self.record_changed(record, now);
    }

    /// Tells the plans that a finished task is now stored as `record`.
    pub fn record_changed(&mut self, record: &Record, now: Now) {
        let Record { task, stage: Stage::Ended(end) } = record else { return };
        let worktree_owner = self.worktree_owner(&task.spec.cwd);
        self.plans.set(
            &task.id,
            Known::Ended { status: end.status(), changes: task.changes.clone(), worktree_owner },
        );
        self.reschedule(now);
    }

    /// Answers an [`Effect::LookUp`]. News that has come since the record was read stays.
    pub fn looked_up(&mut self, id: &TaskId, record: Option<&Record>, now: Now) {
        if !self.plans.is_unknown(id) {
            return;
        }
        match record {
            Some(record) => self.record_changed(record, now),
            None => {
                self.plans.set(id, Known::Expired);
                self.reschedule(now);
            }
        }
    }

    /// Starts all that may start, and gives up what never can.
    fn reschedule(&mut self, now: Now) {
        self.version += 1;
        let update = self.plans.update(|id| self.tasks.contains_key(id));
        self.effects.extend(update.unknown.into_iter().map(Effect::LookUp));
        for (id, failure) in update.failed {
            self.abandon(&id, failure, now);
        }
        if self.admission == Admission::UntilIdle && self.started() == 0 {
            self.admission = Admission::Paused;
        }
        let max_agents = if self.admission == Admission::Paused { 0 } else { self.settings.max_agents };
        let tasks = self.tasks.values().map(|it| self.claim_of(it));
        let claims: Vec<_> =
            tasks.chain(self.locks.values().flatten().map(|folder| lock_claim(folder))).collect();
        for (index, decision) in schedule(&claims, max_agents) {
            let state = match decision {
                Decision::NoFreeAgent => TaskState::Queued { behind: None },
                Decision::Behind(other) => {
                    let holder =
                        self.tasks.get_index(other).map_or(Holder::Lock, |(id, _)| Holder::Task(id.clone()));
                    TaskState::Queued { behind: Some(holder) }
                }
                Decision::Start => {
                    let task = &self.tasks[index].task;
                    self.plans.remove(&task.id);
                    self.effects.push(Effect::Wake(task.id.clone()));
                    TaskState::Running(Box::new(Attempt::start(task, now)))
                }
            };
            self.tasks[index].state = state;
        }
    }

    fn abandon(&mut self, id: &TaskId, failure: Failure, now: Now) {
        if let Some(Unfinished { task, state: state @ TaskState::Queued { .. } }) = self.tasks.get_mut(id) {
            *state = TaskState::Abandoned(Box::new(ending::unstarted(task, failure, now.wall)));
            self.plans.remove(id);
            self.effects.push(Effect::Wake(id.clone()));
        }
    }
}

/// What reaches a task from outside. Where a method returns records, they are to be stored.
impl Queue {
    /// Stops a task.
    pub fn cancel(&mut self, id: &TaskId, now: Now) -> Option<Record> {
        let (why, fix) = ("it was asked for", "what the task had changed is still there");
        let failure = Failure::new(ErrorCode::Cancelled, "stopped by", "task_cancel", why, fix);
        let Some(attempt) = self.tasks.get_mut(id)?.attempt_mut() else {
            self.abandon(id, failure, now);
            self.reschedule(now);
            return self.record(id);
        };
        attempt.stop(failure);
        self.effects.push(Effect::Wake(id.clone()));
        self.record(id)
    }

    /// Gives a started task a message for its agent, and returns the message's ticket.
    pub fn steer(&mut self, id: &TaskId, message: String) -> Option<usize> {
        let ticket = self.tasks.get_mut(id)?.attempt_mut()?.steer(message);
        self.effects.push(Effect::Wake(id.clone()));
        Some(ticket)
    }

    /// Says which started tasks wait for an approval or an answer. They keep their folders, but free their agents.
    pub fn set_asking(&mut self, is_asking: impl Fn(&TaskId) -> bool, now: Now) {
        let mut has_changed = false;
        for (id, unfinished) in &mut self.tasks {
            if let Some(attempt) = unfinished.attempt_mut() {
                has_changed |= mem::replace(&mut attempt.is_asking, is_asking(id)) != attempt.is_asking;
            }
        }
        if has_changed {
            self.reschedule(now);
        }
    }

    /// Gives a started task the session that it has picked, unless another task has it or names it.
    pub fn pick_session(&mut self, id: &TaskId, session: &SessionId) -> bool {
        let is_free = self.tasks.values().all(|it| it.task.id == *id || it.session() != Some(session));
        if let Some(attempt) = self.tasks.get_mut(id).and_then(Unfinished::attempt_mut) {
            attempt.picked_session = is_free.then(|| session.clone());
        }
        is_free
    }

    /// Makes a started task its folder's writer, or names a task that is in the way: itself, if it reads a copy.
    pub fn make_writer(&mut self, id: &TaskId, grant: WriteGrant) -> Result<Vec<Record>, TaskId> {
        let Some(unfinished) = self.tasks.get(id).filter(|it| it.attempt().is_some()) else {
            return Ok(Vec::new());
        };
        // What it wrote would go to its copy, and be lost with that.
        if unfinished.task.frozen_copy.is_some() {
            return Err(id.clone());
        }
        let has_folder_to_itself = unfinished.task.spec.sandbox != SandboxMode::ReadOnly;
        let claim = Claim { writes: true, ..unfinished.claim(None) };
        let is_in_the_way = |rival: &&Unfinished| grant == WriteGrant::WiderTier || rival.claim(None).writes;
        if !has_folder_to_itself && let Some(rival) = self.rivals(id, claim).find(is_in_the_way) {
            return Err(rival.task.id.clone());
        }
        if let Some(attempt) = self.tasks[id].attempt_mut() {
            attempt.checkpoint.may_write = true;
        }
        let beside = self.mark_snapshots_stale(id);
        Ok(beside.iter().chain([id]).filter_map(|id| self.record(id)).collect())
    }

    /// Whether a task that is about to write for the first time needs a new snapshot, since others have written.
    pub fn needs_new_snapshot(&self, id: &TaskId) -> bool {
        self.attempt(id)
            .is_some_and(|attempt| attempt.checkpoint.snapshot_is_stale && !attempt.checkpoint.may_write)
    }

    /// Tells whether that snapshot was taken. If not, the task is no writer after all.
    pub fn retook_snapshot(&mut self, id: &TaskId, succeeded: bool, now: Now) -> Option<Record> {
        let checkpoint = &mut self.tasks.get_mut(id)?.attempt_mut()?.checkpoint;
        checkpoint.may_write = succeeded;
        checkpoint.snapshot_is_stale = !succeeded;
        self.reschedule(now);
        self.record(id)
    }

    /// Returns the tasks that share a folder with this new writer.
    fn mark_snapshots_stale(&mut self, writer: &TaskId) -> Vec<TaskId> {
        let rivals = self.rivals(writer, self.tasks[writer].claim(None));
        let beside: Vec<_> = rivals.map(|it| it.task.id.clone()).collect();
        for id in &beside {
            if let Some(attempt) = self.tasks[id].attempt_mut() {
                attempt.checkpoint.snapshot_is_stale = true;
            }
        }
        beside
    }

    /// A session has a new tier. The task in it goes on in that tier, and so do those that wait for it and named none.
    pub fn set_tier(&mut self, session: &SessionId, tier: SandboxMode, now: Now) -> Vec<Record> {
        let follows = |it: &&Unfinished| {
            let spec = &it.task.spec;
            it.attempt().and_then(Attempt::bound_session) == Some(session)
                || (spec.named_session.as_ref() == Some(session) && !spec.sandbox_was_given)
        };
        let ids: Vec<_> = self.tasks.values().filter(follows).map(|it| it.task.id.clone()).collect();
        for id in &ids {
            // It can have started beside other readers while Harness was changing the tier.
            let rival = if tier == SandboxMode::ReadOnly {
                None
            } else {
                self.make_writer(id, WriteGrant::WiderTier).err()
            };
            let unfinished = &mut self.tasks[id];
            unfinished.task.spec.sandbox = tier;
            if let (Some(rival), Some(attempt)) = (rival, unfinished.attempt_mut()) {
                let why = if rival == *id {
                    format!("its tier became {tier} while it read a frozen copy of its folder")
                } else {
                    format!("its tier became {tier} while {rival} was in its folder")
                };
                attempt.stop(Failure::new(
                    ErrorCode::SessionMismatch,
                    "cannot continue session",
                    session,
                    why,
                    "send it again",
                ));
                self.effects.push(Effect::Wake(id.clone()));
            }
        }
        self.reschedule(now);
        ids.iter().filter_map(|id| self.record(id)).collect()
    }

    /// Keeps tasks out of some folders while the changes of the finished task `owner` are applied or undone.
    pub fn lock_folders(&mut self, owner: &TaskId, folders: &[PathBuf]) -> Result<(), FolderInUse> {
        let claims = || folders.iter().map(|folder| lock_claim(folder));
        // Even a queued task needs the worktree, which is about to go.
        let rivals = || claims().flat_map(|claim| self.rivals(owner, claim));
        let rival = rivals().find(|it| !it.is_copying()).map(|it| &it.task.id);
        if let Some(task) = self.follow_up_in_worktree(owner).or(rival) {
            return Err(FolderInUse::ByTask(task.clone()));
        }
        if rivals().next().is_some()
            || self
                .locks
                .values()
                .flatten()
                .any(|locked| claims().any(|claim| claim.excludes(&lock_claim(locked))))
        {
            return Err(FolderInUse::ByLock);
        }
        self.locks.insert(owner.clone(), folders.to_vec());
        Ok(())
    }

    /// Ends the lock of [`lock_folders`](Self::lock_folders).
    pub fn unlock_folders(&mut self, owner: &TaskId, now: Now) {
        self.locks.remove(owner);
        self.reschedule(now);
    }

    /// Says whether tasks may start.
    pub fn set_admission(&mut self, admission: Admission, now: Now) {
        self.admission = admission;
        self.reschedule(now);
    }

    /// Stops the time budgets of the started tasks, until they are next added to a queue.
    pub fn pause_budgets(&mut self, now: Now) -> Vec<Record> {
        let pause = |unfinished: &mut Unfinished| {
            unfinished.attempt_mut()?.checkpoint.paused_at = Some(now.wall);
            Some(unfinished.record())
        };
        self.tasks.values_mut().filter_map(pause).collect()
    }
}

/// A lock writes in its folder, and holds it with no agent.
fn lock_claim(folder: &Path) -> Claim<'_> {
    Claim { folder, writes: true, session: None, state: ClaimState::Holding, snapshot: Snapshot::Neither }
}
