//! A task as it is stored. The JSON of these types is part of the format of the task store.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use bridge_api::{ChangeState, ErrorCode, Failure, LocalTime, Status};
use bridge_core::{SandboxMode, SessionId, TaskId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// All of a task that has to outlast a restart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// What it is.
    pub task: Task,
    /// How far it has come.
    pub stage: Stage,
}

/// The part of a task that it has in every state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// Its id.
    pub id: TaskId,
    /// Its name in lists.
    pub title: String,
    /// When it was accepted.
    pub created_at: Timestamp,
    /// What was asked for.
    pub spec: Spec,
    /// The copy of its folder that an isolated task got.
    pub worktree: Option<PathBuf>,
    /// Where its changes are.
    pub changes: Changes,
    /// For a read-only task that started beside a writer: the copy that it sees in place of its folder.
    #[serde(default)]
    pub frozen_copy: Option<PathBuf>,
    /// Why it runs again, if it has ended before.
    #[serde(default)]
    pub retry: Option<Retry>,
}

/// A further run of a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retry {
    /// How often the task has been run again, with this time.
    pub count: usize,
    /// The caller's words for the agent.
    pub message: Option<String>,
    /// Whether the agent has the task from an earlier run in its session.
    pub knows_task: bool,
    /// Why the last run, or its apply, did not succeed.
    pub failure: Option<String>,
    /// Whether it goes on from the changes of the last run.
    pub keeps_changes: bool,
}

/// What was asked for, checked and with the defaults filled in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The real path of its folder.
    pub cwd: PathBuf,
    /// Its tier.
    pub sandbox: SandboxMode,
    /// Whether the caller named the tier. If not, a task that waits for a named session takes that session's.
    pub sandbox_was_given: bool,
    /// The session that it continues.
    pub named_session: Option<SessionId>,
    /// The title to give its session.
    pub session_title: Option<String>,
    /// Its agent preset; else Harness's default.
    pub preset: Option<String>,
    /// Its model; else Harness's default.
    pub model: Option<String>,
    /// That model's reasoning effort; else Harness's default.
    #[serde(default)]
    pub effort: Option<String>,
    /// The model of its repair turns, if that is another.
    #[serde(default)]
    pub repair_model: Option<String>,
    /// Whether it needs a new session.
    pub fresh: bool,
    /// When it is stopped.
    pub budget: Budget,
    /// The commands that must pass afterwards.
    pub checks: Vec<String>,
    /// How often failed checks go back to the agent.
    pub max_repairs: usize,
    /// The tasks that it builds on.
    pub after: Vec<TaskId>,
    /// Whether it works in a worktree.
    pub isolated: bool,
    /// The folder that its worktree is a copy of.
    #[serde(default)]
    pub repository: Option<PathBuf>,
    /// Whether the bridge applies that worktree once the task is done.
    #[serde(default)]
    pub lands_itself: bool,
    /// The commands that run before its agent starts.
    #[serde(default)]
    pub setup: Vec<String>,
    /// More paths that it may read.
    pub read: Vec<PathBuf>,
    /// More hosts that it may reach.
    pub hosts: Vec<String>,
    /// The `PATH` of the command line that sent it.
    pub caller_path: Option<String>,
}

/// What a task may spend, together with its sub-agents.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Budget {
    /// Time, from its start.
    pub timeout_ms: u64,
    /// Model calls.
    pub max_steps: Option<u64>,
    /// Uncached input and output tokens.
    pub max_tokens: Option<u64>,
    /// Money, in the currency of the price list.
    #[serde(default)]
    pub max_cost: Option<f64>,
}

/// Where a task's changes are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Changes {
    /// There are none yet, since it has no snapshot.
    NotBegun,
    /// In its folder, but for this reason no snapshot tells which they are.
    Unknown(Failure),
    /// In its folder.
    InPlace,
    /// In its folder, which could not be compared at its end. The snapshot is kept for another try.
    Uncompared,
    /// In its worktree.
    InWorktree,
    /// It made none.
    Unchanged,
    /// They were brought from its worktree into its folder.
    Applied,
    /// They were taken back out of its folder.
    Undone,
    /// Its worktree was given up.
    Discarded,
}

/// How far a stored task has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "lowercase")]
pub enum Stage {
    /// It has not started.
    Queued,
    /// It has started, and goes on from here after a restart.
    Started(Checkpoint),
    /// It has ended.
    Ended(End),
}

/// What an attempt cannot read back from its session's events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    /// What its time budget counts from: its start, moved on by each pause.
    pub started_at: Timestamp,
    /// When a stop of the bridge ended its Harness, until it goes on.
    pub paused_at: Option<Timestamp>,
    /// Its session. This is stored before the prompt is sent, so that recovery knows where to look.
    pub binding: Option<Binding>,
    /// The Harness process in which its session was last seen, if that is known.
    pub harness_pid: Option<u32>,
    /// Whether another task has been let write in its folder since its snapshot.
    #[serde(default)]
    pub snapshot_is_stale: bool,
    /// Whether it has ever been allowed to write in its folder, by its tier or by an approval.
    pub may_write: bool,
    /// Why it must stop. The first reason stays.
    pub stop: Option<Failure>,
}

/// The session that a task runs in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// The session.
    pub session: SessionId,
    /// The task's events are those after this one.
    pub after_seq: u64,
    /// The key under which later tasks may reuse the session, if they may.
    pub pool_key: Option<String>,
}

/// How a task ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    /// When.
    pub at: Timestamp,
    /// Why it is not done.
    pub failure: Option<Failure>,
    /// The session that it ran in.
    pub session: Option<SessionId>,
    /// Its events in that session. Format 1 of the store did not keep them.
    #[serde(default)]
    pub events: Option<RangeInclusive<u64>>,
}

impl Changes {
    fn state(&self) -> Option<ChangeState> {
        match self {
            Self::NotBegun | Self::Unchanged => None,
            Self::Unknown(_) | Self::InPlace | Self::Uncompared => Some(ChangeState::InPlace),
            Self::InWorktree => Some(ChangeState::Unapplied),
            Self::Applied => Some(ChangeState::Applied),
            Self::Undone => Some(ChangeState::Undone),
            Self::Discarded => Some(ChangeState::Discarded),
        }
    }
}

impl Checkpoint {
    /// That of a task that has just started, and may not write.
    pub fn new(started_at: Timestamp) -> Self {
        Self {
            started_at,
            paused_at: None,
            binding: None,
            harness_pid: None,
            snapshot_is_stale: false,
            may_write: false,
            stop: None,
        }
    }
}

impl End {
    /// Done, cancelled or failed.
    pub fn status(&self) -> Status {
        match self.failure.as_ref().map(|failure| failure.code) {
            None => Status::Done,
            Some(ErrorCode::Cancelled | ErrorCode::StoppedInHarness) => Status::Cancelled,
            Some(_) => Status::Error,
        }
    }
}

impl Spec {
    /// A task that may write in `cwd`, with no limits and nothing else asked for.
    pub fn new(cwd: PathBuf) -> Self {
        Self {
            cwd,
            sandbox: SandboxMode::WorkspaceWrite,
            sandbox_was_given: false,
            named_session: None,
            session_title: None,
            preset: None,
            model: None,
            effort: None,
            repair_model: None,
            fresh: false,
            budget: Budget { timeout_ms: u64::MAX, max_steps: None, max_tokens: None, max_cost: None },
            checks: Vec::new(),
            max_repairs: 0,
            after: Vec::new(),
            isolated: false,
            repository: None,
            lands_itself: false,
            setup: Vec::new(),
            read: Vec::new(),
            hosts: Vec::new(),
            caller_path: None,
        }
    }
}

impl Task {
    /// A task that has just been accepted.
    pub fn new(id: TaskId, title: String, created_at: Timestamp, spec: Spec) -> Self {
        Self {
            id,
            title,
            created_at,
            spec,
            worktree: None,
            changes: Changes::NotBegun,
            frozen_copy: None,
            retry: None,
        }
    }

    /// The folder that its worktree is a copy of.
    pub fn project(&self) -> &Path {
        self.spec.repository.as_ref().unwrap_or(&self.spec.cwd)
    }

    /// Where no task may work while its changes are moved. Its checks must not see what another has half written.
    pub fn landing_folder(&self) -> &Path {
        if self.spec.checks.is_empty() { &self.spec.cwd } else { self.project() }
    }

    /// How often it has been run again.
    pub fn retries(&self) -> usize {
        self.retry.as_ref().map_or(0, |retry| retry.count)
    }

    /// Whether its present run goes on from the changes of an earlier one.
    pub fn keeps_changes(&self) -> bool {
        self.retry.as_ref().is_some_and(|retry| retry.keeps_changes)
    }

    /// How the request ids of its present run begin.
    pub(crate) fn request_prefix(&self) -> String {
        match self.retries() {
            0 => format!("{}:", self.id),
            count => format!("{}:retry{count}:", self.id),
        }
    }

    /// Where its agent works.
    pub fn folder(&self) -> &Path {
        self.worktree.as_ref().unwrap_or(&self.spec.cwd)
    }

    /// Its worktree, for as long as that exists.
    pub fn live_worktree(&self) -> Option<&PathBuf> {
        self.worktree.as_ref().filter(|_| self.changes == Changes::InWorktree)
    }

    pub(crate) fn view(&self, status: Status, session: Option<&SessionId>) -> bridge_api::Task {
        bridge_api::Task {
            task_id: self.id.clone(),
            status,
            failure: None,
            pending: Vec::new(),
            progress: None,
            title: self.title.clone(),
            session_id: session.or(self.spec.named_session.as_ref()).cloned(),
            cwd: self.spec.cwd.clone(),
            change_state: None,
            worktree: self.live_worktree().cloned(),
            created_at: LocalTime(self.created_at),
            finished_at: None,
            result: None,
        }
    }
}

impl Record {
    /// The record of a task that has not started.
    pub fn queued(task: Task) -> Self {
        Self { task, stage: Stage::Queued }
    }

    /// How it ended, if it has.
    pub fn end(&self) -> Option<&End> {
        if let Stage::Ended(end) = &self.stage { Some(end) } else { None }
    }

    /// Its events in its session, if it has begun and they are known.
    pub fn events(&self) -> Option<RangeInclusive<u64>> {
        match &self.stage {
            Stage::Queued => None,
            Stage::Started(checkpoint) => {
                checkpoint.binding.as_ref().map(|binding| binding.after_seq + 1..=u64::MAX)
            }
            Stage::Ended(end) => end.events.clone(),
        }
    }

    /// The task as callers see it, without its result.
    pub fn view(&self) -> bridge_api::Task {
        match &self.stage {
            Stage::Queued => self.task.view(Status::Queued, None),
            Stage::Started(checkpoint) => {
                self.task.view(Status::Running, checkpoint.binding.as_ref().map(|binding| &binding.session))
            }
            Stage::Ended(end) => bridge_api::Task {
                failure: end.failure.clone(),
                change_state: self.task.changes.state(),
                finished_at: Some(LocalTime(end.at)),
                ..self.task.view(end.status(), end.session.as_ref())
            },
        }
    }
}

/// The task whose worktree holds `folder`. Each has a folder of its id under `worktrees`.
pub fn worktree_owner(worktrees: &Path, folder: &Path) -> Option<TaskId> {
    Some(folder.strip_prefix(worktrees).ok()?.iter().next()?.to_str()?.into())
}
