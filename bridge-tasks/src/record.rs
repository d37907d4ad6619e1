//! A task as it is stored. These types are part of the database's format.

use std::path::{Path, PathBuf};

use bridge_core::{Failure, SandboxMode, SessionId, TaskId};
use bridge_sandbox::Host;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{LocalTime, Status, Task};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: TaskId,
    pub title: String,
    pub created_at: Timestamp,
    pub order: Order,
    /// What its time budget counts from: its start, moved on by each pause.
    pub started_at: Option<Timestamp>,
    /// When a stop of the bridge ended its Harness, until it goes on.
    pub paused_at: Option<Timestamp>,
    pub seat: Option<Seat>,
    pub work: Work,
    pub end: Option<End>,
}

/// What was asked for, checked and with the defaults filled in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub cwd: PathBuf,
    pub sandbox: SandboxMode,
    /// If not, a queued task follows its named session's `set_policy`.
    pub sandbox_was_given: bool,
    pub named_session: Option<SessionId>,
    pub session_title: Option<String>,
    pub preset: Option<String>,
    pub model: Option<String>,
    pub fresh: bool,
    pub budget: Budget,
    pub checks: Vec<String>,
    pub max_repairs: usize,
    pub after: Vec<TaskId>,
    pub isolated: bool,
    /// The copy of `cwd` that an isolated task got.
    pub worktree: Option<PathBuf>,
    #[serde(default)]
    pub read: Vec<PathBuf>,
    #[serde(default)]
    pub hosts: Vec<Host>,
    pub caller_path: Option<String>,
}

impl Order {
    /// Where the agent works.
    pub fn folder(&self) -> &Path {
        self.worktree.as_ref().unwrap_or(&self.cwd)
    }
}

/// Where a task's changes are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    NotBegun,
    /// In its folder, but no snapshot tells which they are.
    Unseen(Failure),
    InPlace,
    InWorktree,
    Unchanged,
    Applied,
    Undone,
    Discarded,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Budget {
    pub timeout_ms: u64,
    pub max_steps: Option<u64>,
    pub max_tokens: Option<u64>,
}

/// The caller's words. They can be large, so they are stored apart and loaded only to be sent.
#[derive(Clone, Debug)]
pub struct Brief {
    pub task: String,
    pub context: Option<String>,
}

/// Where the task runs. It is stored before the prompt is sent, so recovery knows where to look.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seat {
    pub session: SessionId,
    /// The task's events are those after this one.
    pub after_seq: u64,
    /// Where the session goes back to, if it belongs in the pool.
    pub pool_key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub at: Timestamp,
    pub status: Status,
    pub failure: Option<Failure>,
}

impl Record {
    pub fn status(&self) -> Status {
        match (&self.end, self.started_at) {
            (Some(end), _) => end.status,
            (None, Some(_)) => Status::Running,
            (None, None) => Status::Queued,
        }
    }

    /// Its worktree, for as long as that exists.
    pub fn live_worktree(&self) -> Option<&PathBuf> {
        self.order.worktree.as_ref().filter(|_| self.work == Work::InWorktree)
    }

    pub fn session(&self) -> Option<&SessionId> {
        self.seat.as_ref().map(|seat| &seat.session).or(self.order.named_session.as_ref())
    }
}

impl From<&Record> for Task {
    fn from(record: &Record) -> Self {
        Self {
            task_id: record.id.clone(),
            status: record.status(),
            failure: record.end.as_ref().and_then(|end| end.failure.clone()),
            session_id: record.session().cloned(),
            cwd: record.order.cwd.clone(),
            created_at: LocalTime(record.created_at),
            finished_at: record.end.as_ref().map(|end| LocalTime(end.at)),
            result: None,
            worktree: record.live_worktree().cloned(),
            pending: Vec::new(),
            progress: None,
            title: record.title.clone(),
        }
    }
}
