//! The journal of task events. Each is committed with the change that it tells of. Webhooks are sent from the stored
//! events, the audit log is written from them, and waits are woken from here.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use bridge_api::{AuditEntry, EndedTask, ErrorCode, Event, Failure, Pending, PendingId, Status, TaskHeading};
use bridge_core::text;
use bridge_queue::{Changes, Ending, Record};
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::watch;

use crate::{
    blocking::blocking,
    report,
    settings::{Settings, Webhook},
    store::{Idempotency, NewEvent, Prompt, Store},
};

/// The audit log's name in the state folder.
pub const AUDIT_LOG: &str = "audit.log";
const SUMMARY_SIZE: usize = 2000;

pub struct Journal {
    store: Store,
    audit_log: PathBuf,
    webhooks: Vec<Webhook>,
    /// How long an event is worth telling a webhook, unless it has a deadline of its own.
    time_to_live: Duration,
    readers: watch::Sender<()>,
}

#[derive(Serialize)]
struct AuditLine<'a> {
    timestamp: Timestamp,
    #[serde(flatten)]
    entry: &'a AuditEntry,
}

impl Journal {
    pub fn new(store: Store, settings: &Settings) -> Self {
        Self {
            store,
            audit_log: settings.state_dir.join(AUDIT_LOG),
            webhooks: settings.webhooks.clone(),
            time_to_live: settings.task_ttl,
            readers: watch::Sender::new(()),
        }
    }

    /// Fires when there is news. Subscribe before looking, so that none is missed.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.readers.subscribe()
    }

    /// Wakes the readers. A writer does so once the queue, too, shows what it has committed.
    pub fn announce(&self) {
        self.readers.send_replace(());
    }

    pub async fn accepted(
        &self,
        record: Record,
        prompt: Prompt,
        idempotency: Idempotency,
    ) -> Result<(), Failure> {
        let event = self.with_receivers(Event::TaskAccepted { task: heading(&record, Status::Queued) }, None);
        self.store.insert(record, prompt, idempotency, event).await
    }

    /// Ended tasks are to run again.
    pub async fn reopened(&self, records: Vec<Record>) -> Result<(), Failure> {
        let with_event = |record: Record| {
            let event =
                self.with_receivers(Event::TaskAccepted { task: heading(&record, Status::Queued) }, None);
            (record, event)
        };
        self.store.reopen(records.into_iter().map(with_event).collect()).await
    }

    pub async fn started(&self, record: Record) -> Result<(), Failure> {
        let event = self.with_receivers(Event::TaskStarted { task: heading(&record, Status::Running) }, None);
        self.store.update(vec![record], Some(event)).await
    }

    pub async fn asked(&self, record: &Record, pending: Pending) -> Result<(), Failure> {
        let (task, expires_at) = (heading(record, Status::NeedsInput), pending.expires_at.map(|time| time.0));
        let event = match pending.id {
            PendingId::Approval(_) => Event::ApprovalPending { task, approval: pending },
            PendingId::Question(_) => Event::QuestionPending { task, question: pending },
        };
        self.store.update(Vec::new(), Some(self.with_receivers(event, expires_at))).await
    }

    pub async fn ended(&self, ending: Ending) -> Result<(), Failure> {
        let view = ending.record.view();
        let report = ending.result.as_ref().map(|result| report::fit(result, bridge_api::Detail::Brief));
        let task = EndedTask {
            heading: heading(&ending.record, view.status),
            session_id: view.session_id,
            code: view.failure.as_ref().map(|failure| failure.code),
            error: view.failure.map(|failure| failure.error),
            summary: report.as_ref().map(|report| text::cut(report.summary(), SUMMARY_SIZE).into_owned()),
            files: report.and_then(|report| report.files),
            retries: ending.record.task.retries(),
            change_state: view.change_state,
            worktree: view.worktree,
        };
        let event = match view.status {
            Status::Done => Event::TaskDone { task },
            Status::Cancelled => Event::TaskCancelled { task },
            _ => Event::TaskError { task },
        };
        self.store.finish(ending, self.with_receivers(event, None)).await
    }

    /// A finished task's changes were applied, undone or discarded.
    pub async fn changes_moved(&self, record: Record) -> Result<(), Failure> {
        let task = heading(&record, record.view().status);
        let event = match record.task.changes {
            Changes::Applied => Event::TaskApplied { task },
            _ => Event::TaskUndone { task },
        };
        self.store.update(vec![record], Some(self.with_receivers(event, None))).await
    }

    /// Commits an entry with the records that it changes, and then adds its line to the audit log.
    pub async fn audit(&self, entry: AuditEntry, records: Vec<Record>) -> Result<(), Failure> {
        self.store.update(records, Some(self.with_receivers(Event::Audit(entry.clone()), None))).await?;
        let log = self.audit_log.clone();
        blocking(move || append_line(&log, &entry)).await.map_err(|error| {
            let fix = "check the disk of the state folder";
            Failure::new(
                ErrorCode::StoreFailed,
                "cannot write the audit log",
                self.audit_log.display(),
                error,
                fix,
            )
        })
    }

    /// Finds the webhooks that want an event.
    fn with_receivers(&self, event: Event, stale_at: Option<Timestamp>) -> NewEvent {
        let wants = |hook: &&Webhook| event.webhook_type().is_some_and(|kind| hook.events.contains(&kind));
        let urls = self.webhooks.iter().filter(wants).map(|hook| hook.url.clone()).collect();
        let stale_at =
            stale_at.or(Timestamp::now().checked_add(self.time_to_live).ok()).unwrap_or(Timestamp::MAX);
        NewEvent { event, urls, stale_at }
    }
}

fn heading(Record { task, .. }: &Record, status: Status) -> TaskHeading {
    TaskHeading { id: task.id.clone(), status, title: task.title.clone(), cwd: task.spec.cwd.clone() }
}

/// The file is opened for each line, so that one that was deleted or rotated is made again.
fn append_line(log: &Path, entry: &AuditEntry) -> io::Result<()> {
    let line = serde_json::to_string(&AuditLine { timestamp: Timestamp::now(), entry })? + "\n";
    let mut file = File::options().create(true).append(true).mode(0o600).open(log)?;
    file.lock()?;
    let length = file.metadata()?.len();
    // Half a line would spoil the next one too.
    file.write_all(line.as_bytes()).inspect_err(|_| _ = file.set_len(length))
}
