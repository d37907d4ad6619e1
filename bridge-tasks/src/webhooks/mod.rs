//! Webhooks: what is told, and to whom. An event is stored with the change that causes it, and sent from there.

mod deliver;

use bridge_core::text;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::deliver::deliver;
use crate::{Pending, PendingId, Report, Settings, Status, record::Record};

const SUMMARY_SIZE: usize = 2000;

/// A receiver of signed events.
#[derive(Clone)]
pub struct Webhook {
    /// Where they are posted.
    pub url: String,
    /// The key that signs them.
    pub secret: String,
    /// Which it gets.
    pub events: Vec<EventType>,
}

/// What a webhook can be told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[expect(missing_docs, reason = "the names say it")]
pub enum EventType {
    #[serde(rename = "task.done")]
    TaskDone,
    #[serde(rename = "task.error")]
    TaskError,
    #[serde(rename = "task.cancelled")]
    TaskCancelled,
    #[serde(rename = "approval.pending")]
    ApprovalPending,
    #[serde(rename = "question.pending")]
    QuestionPending,
}

impl EventType {
    /// All of them.
    pub const ALL: [Self; 5] =
        [Self::TaskDone, Self::TaskError, Self::TaskCancelled, Self::ApprovalPending, Self::QuestionPending];
}

/// One event for one receiver.
#[derive(Clone, Debug)]
pub struct Letter {
    pub url: String,
    /// The same at every try and after a restart, so that the receiver can drop a repeat.
    pub event_id: String,
    pub body: String,
    /// When it is no longer worth telling.
    pub stale_at: Timestamp,
}

/// Each delivery starts a new conversation in Hermes, so an event carries all of its own context.
pub fn task_ended(settings: &Settings, record: &Record, report: Option<&Report>) -> Vec<Letter> {
    let kind = match record.status() {
        Status::Done => EventType::TaskDone,
        Status::Cancelled => EventType::TaskCancelled,
        _ => EventType::TaskError,
    };
    let failure = record.end.as_ref().and_then(|end| end.failure.as_ref());
    let task = json!({
        "id": record.id,
        "status": record.status(),
        "title": record.title,
        "cwd": record.order.cwd,
        "sessionId": record.session(),
        "error": failure.map(|failure| &failure.error),
        "code": failure.map(|failure| &failure.code),
        "summary": report.map(|report| text::cut(report.summary(), SUMMARY_SIZE)),
        "files": report.map(|report| &report.files),
        "worktree": record.live_worktree(),
    });
    letters(settings, kind, format!("{}-ended", record.id), json!({"task": task}), None)
}

pub fn asked(
    settings: &Settings,
    pending: &Pending,
    task: Value,
    expires_at: Option<Timestamp>,
) -> Vec<Letter> {
    let (kind, field) = match pending.id {
        PendingId::Approval(_) => (EventType::ApprovalPending, "approval"),
        PendingId::Question(_) => (EventType::QuestionPending, "question"),
    };
    letters(settings, kind, pending.id.as_str().to_owned(), json!({"task": task, field: pending}), expires_at)
}

fn letters(
    settings: &Settings,
    kind: EventType,
    event_id: String,
    mut body: Value,
    stale_at: Option<Timestamp>,
) -> Vec<Letter> {
    (body["event_type"], body["event_id"]) = (json!(kind), json!(event_id));
    let stale_at =
        stale_at.unwrap_or_else(|| Timestamp::now().checked_add(settings.task_ttl).unwrap_or(Timestamp::MAX));
    let letter = |hook: &Webhook| Letter {
        url: hook.url.clone(),
        event_id: event_id.clone(),
        body: body.to_string(),
        stale_at,
    };
    settings.webhooks.iter().filter(|hook| hook.events.contains(&kind)).map(letter).collect()
}
