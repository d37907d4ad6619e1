//! A task as callers see it.

use std::path::PathBuf;

use bridge_core::{Failure, SessionId, TaskId};
use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Report, record::Record};

/// Where a task stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It waits for its folder, its session or a free agent.
    Queued,
    /// An agent is on it.
    Running,
    /// Its last turn completed with an answer.
    Done,
    /// It ended in any other way.
    Error,
    /// Someone stopped it.
    Cancelled,
}

impl Status {
    /// Whether the task has ended.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Error | Self::Cancelled)
    }

    /// The name that replies and the store use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Done => "done",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
        }
    }
}

/// A task, with its fields in order of importance.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// Its id.
    pub task_id: TaskId,
    /// Where it stands.
    pub status: Status,
    /// Why it did not succeed.
    #[serde(flatten)]
    pub failure: Option<Failure>,
    /// Its session, once it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<SessionId>,
    /// Its folder.
    pub cwd: PathBuf,
    /// When it was accepted.
    pub created_at: LocalTime,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<LocalTime>,
    /// What it did, once it has ended. A task that failed keeps what there was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Report>,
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
        }
    }
}

/// A moment that is shown in RFC 3339 with the local offset.
#[derive(Clone, Copy, Debug)]
pub struct LocalTime(pub Timestamp);

impl Serialize for LocalTime {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&format_args!(
            "{:.0}",
            self.0.display_with_offset(TimeZone::system().to_offset(self.0))
        ))
    }
}
