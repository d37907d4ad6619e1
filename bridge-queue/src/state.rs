//! The state of one unfinished task, and what follows from it: its claim, its record and what callers see.

use bridge_api::{Progress, Status};
use bridge_core::{SandboxMode, SessionId, TaskId};

use crate::{
    attempt::{Attempt, Phase},
    plans::Blocker,
    record::{Changes, Checkpoint, Record, Stage, Task},
    schedule::{Claim, ClaimState, Snapshot},
    step::Ending,
};

/// A task stays in the queue until its end is stored, so it is always either here or final in the store.
#[derive(Debug)]
pub struct Unfinished {
    pub task: Task,
    pub state: TaskState,
}

#[derive(Debug)]
pub enum TaskState {
    /// It waits for its plan, its folder, its session or a free agent.
    Queued {
        /// Who has the folder or session that it needs.
        behind: Option<Holder>,
    },
    /// It holds its folder, until its end is stored.
    Running(Box<Attempt>),
    /// It was cancelled in the queue, or its plan failed. Only its end is left to store.
    Abandoned(Box<Ending>),
}

#[derive(Debug)]
pub enum Holder {
    Task(TaskId),
    Lock,
}

impl Unfinished {
    pub fn attempt(&self) -> Option<&Attempt> {
        if let TaskState::Running(attempt) = &self.state { Some(attempt) } else { None }
    }

    pub fn attempt_mut(&mut self) -> Option<&mut Attempt> {
        if let TaskState::Running(attempt) = &mut self.state { Some(attempt) } else { None }
    }

    pub fn status(&self) -> Status {
        match self.attempt() {
            Some(attempt) if attempt.is_asking => Status::NeedsInput,
            Some(_) => Status::Running,
            None => Status::Queued,
        }
    }

    /// The session that it has picked, is bound to or names.
    pub fn session(&self) -> Option<&SessionId> {
        let taken =
            self.attempt().and_then(|attempt| attempt.picked_session.as_ref().or(attempt.bound_session()));
        taken.or(self.task.spec.named_session.as_ref())
    }

    pub fn claim(&self, blocker: Option<&Blocker>) -> Claim<'_> {
        let spec = &self.task.spec;
        let state = match (&self.state, blocker) {
            (TaskState::Running(attempt), _) if attempt.is_asking => ClaimState::Holding,
            (TaskState::Running(_), _) => ClaimState::Running,
            (TaskState::Abandoned(_), _) | (_, Some(Blocker::Unfinished(_))) => ClaimState::Blocked,
            (_, Some(Blocker::Unapplied(_))) => ClaimState::NeedsApply,
            (_, None) => ClaimState::Queued,
        };
        let may_write =
            self.attempt().map_or(spec.sandbox != SandboxMode::ReadOnly, |it| it.checkpoint.may_write);
        // Making a worktree, or bringing it up to date, only reads the source.
        let (folder, writes) = match &self.task.frozen_copy {
            _ if self.is_copying() => (self.task.project(), false),
            Some(copy) => (&**copy, false),
            None => (self.task.folder(), may_write),
        };
        let snapshot = match self.attempt() {
            Some(_) if self.offers_snapshot() => Snapshot::Offers,
            // An update of a worktree goes by the folder as it is.
            None if !writes && !self.task.keeps_changes() => Snapshot::CanUse,
            _ => Snapshot::Neither,
        };
        Claim { folder, writes, session: self.session(), state, snapshot }
    }

    /// Whether its worktree is yet to be made, or brought up to date.
    pub fn is_copying(&self) -> bool {
        self.task.spec.isolated
            && self.attempt().is_none_or(|attempt| matches!(attempt.phase, Phase::Preparing))
    }

    /// Whether it writes in place, and has the snapshot from before its first write.
    pub fn offers_snapshot(&self) -> bool {
        let is_prepared = |attempt: &Attempt| {
            !matches!(attempt.phase, Phase::Preparing) && !attempt.checkpoint.snapshot_is_stale
        };
        self.task.changes == Changes::InPlace
            && self.task.spec.sandbox != SandboxMode::ReadOnly
            && self.attempt().is_some_and(is_prepared)
    }

    pub fn record(&self) -> Record {
        let stage = match &self.state {
            TaskState::Queued { .. } => Stage::Queued,
            TaskState::Running(attempt) => Stage::Started(attempt.checkpoint.clone()),
            // After a restart, a task that must stop and has no session ends at once.
            TaskState::Abandoned(ending) => {
                let stop = ending.record.end().and_then(|end| end.failure.clone());
                Stage::Started(Checkpoint { stop, ..Checkpoint::new(self.task.created_at) })
            }
        };
        Record { task: self.task.clone(), stage }
    }

    /// The task as callers see it, without what it asks.
    pub fn view(&self, blocker: Option<&Blocker>, is_paused: bool) -> bridge_api::Task {
        let waiting = |cause: &str| Progress::Waiting { waiting_for: cause.to_owned() };
        let progress = match (&self.state, blocker) {
            (TaskState::Running(attempt), _) => match (&attempt.harness_failure, &attempt.activity) {
                (Some(failure), _) => {
                    waiting(&format!("Harness, which still runs and may go on writing: {failure}"))
                }
                _ if matches!(attempt.phase, Phase::Landing) => waiting("its turn to land"),
                (None, None) if !self.task.spec.setup.is_empty() => waiting("its setup, or Harness"),
                (None, Some(activity)) => Progress::Working(activity.clone()),
                (None, None) => waiting("Harness"),
            },
            (TaskState::Abandoned(_), _) => waiting("its end to be stored"),
            (_, Some(Blocker::Unfinished(other))) => waiting(&format!("the end of {other}")),
            (_, Some(Blocker::Unapplied(other))) => Progress::waiting_for_apply(other),
            (TaskState::Queued { behind: Some(Holder::Task(other)) }, None) => {
                waiting(&format!("{other}, which has its folder or session"))
            }
            (TaskState::Queued { behind: Some(Holder::Lock) }, None) => {
                waiting("an apply or undo in its folder")
            }
            _ if is_paused => waiting("a restart of Harness, which frees its memory"),
            _ => waiting("a free agent (maxAgents)"),
        };
        bridge_api::Task { progress: Some(progress), ..self.task.view(self.status(), self.session()) }
    }
}
