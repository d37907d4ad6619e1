//! A task as callers see it.

use std::path::PathBuf;

use bridge_core::{Failure, SessionId, TaskId};
use jiff::{Timestamp, fmt::temporal::DateTimePrinter, tz::TimeZone};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Pending, Report, record::Record};

/// Where a task stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It waits for its folder, its session or a free agent.
    Queued,
    /// An agent is on it.
    Running,
    /// Its agent waits for an approval or an answer.
    NeedsInput,
    /// Its last turn completed with an answer.
    Done,
    /// It ended in any other way.
    Error,
    /// Someone stopped it.
    Cancelled,
}

impl Status {
    /// Every status.
    pub const ALL: [Self; 6] =
        [Self::Queued, Self::Running, Self::NeedsInput, Self::Done, Self::Error, Self::Cancelled];

    /// Whether the task has ended.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Error | Self::Cancelled)
    }

    /// The name that replies and the store use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::NeedsInput => "needs_input",
            Self::Done => "done",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
        }
    }
}

// Deriving would turn the variants' docs into a `oneOf`, which some clients drop.
impl schemars::JsonSchema for Status {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Status".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "enum": Self::ALL})
    }
}

/// What an unfinished task is doing.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Progress {
    /// Its agent has not begun.
    Waiting {
        /// The cause, in words.
        waiting_for: String,
        /// Whether only the caller can bring that about.
        #[serde(skip)]
        up_to_caller: bool,
    },
    /// Its agent has begun.
    Working(Activity),
}

/// What a task's agent has done so far.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Activity {
    /// Steps that have ended.
    pub steps: u64,
    /// Uncached input and output tokens.
    pub tokens: u64,
    /// The tool that is running.
    pub tool: Option<String>,
    /// The time since the last event.
    pub idle_ms: Since,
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
    /// What it waits for, while it needs input.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<Pending>,
    /// What it is doing, until it has ended.
    pub progress: Option<Progress>,
    /// Its name in lists.
    #[serde(skip)]
    pub title: String,
    /// Its session, once it has one.
    pub session_id: Option<SessionId>,
    /// Its folder.
    pub cwd: PathBuf,
    /// Its private copy of that folder, until it is applied or discarded.
    pub worktree: Option<PathBuf>,
    /// When it was accepted.
    pub created_at: LocalTime,
    /// When it ended.
    pub finished_at: Option<LocalTime>,
    /// What it did, once it has ended. A task that failed keeps what there was.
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
            worktree: record.live_worktree().cloned(),
            pending: Vec::new(),
            progress: None,
            title: record.title.clone(),
        }
    }
}

/// A moment that is shown in RFC 3339 with the local offset.
#[derive(Clone, Copy, Debug)]
pub struct LocalTime(pub Timestamp);

impl Serialize for LocalTime {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (mut text, offset) = (String::with_capacity(32), TimeZone::system().to_offset(self.0));
        let printed =
            DateTimePrinter::new().precision(Some(0)).print_timestamp_with_offset(&self.0, offset, &mut text);
        printed.map_err(serde::ser::Error::custom).and_then(|()| out.serialize_str(&text))
    }
}

/// A moment that is shown as the milliseconds that have passed since.
#[derive(Clone, Copy, Debug)]
pub struct Since(pub Timestamp);

impl Serialize for Since {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_i64((Timestamp::now().as_millisecond() - self.0.as_millisecond()).max(0))
    }
}
