//! Follows one request from when it is asked until the log shows how it ended.

use std::{sync::Arc, time::Duration};

use bridge_approvals::Kind;
use bridge_core::{
    HarnessError, TaskId,
    harness::{Ask, Following, Request},
};
use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::trace::{Outcome, Trace};
use crate::{
    ApprovalsMode, Status,
    shared::Shared,
    webhooks::{self, Letter},
};

pub async fn watch(shared: Arc<Shared>, request: Request, task: Option<TaskId>) {
    let outcome = loop {
        match follow(&shared, &request, task.as_ref()).await {
            Ok(Some(outcome)) => break outcome,
            Err(HarnessError::Disconnected(_)) => tokio::time::sleep(Duration::from_millis(100)).await,
            lost => {
                // What cannot be shown cannot be allowed, and must not hold a task up.
                if task.is_some() {
                    tracing::warn!(request = request.id, error = ?lost.err(), "refusing a request that is not in the log");
                    let _ = shared.harness.answer(&request.id, &super::refusal(kind(&request))).await;
                }
                break Outcome::Withdrawn;
            }
        }
    };
    super::settle(&shared, &request.id, outcome);
}

fn kind(request: &Request) -> Kind {
    if matches!(request.ask, Ask::Approval { .. }) { Kind::Approval } else { Kind::Question }
}

/// `None` if the request is not in the log.
async fn follow(
    shared: &Arc<Shared>,
    request: &Request,
    task: Option<&TaskId>,
) -> Result<Option<Outcome>, HarnessError> {
    let (last_seq, mut reach) = (shared.harness.inspect(&request.session).await?.last_seq, 8_u64);
    let (trace, Following { mut backlog, live, .. }) = loop {
        let after = last_seq.saturating_sub(reach);
        let following = shared.harness.follow(&request.session, Some(after)).await?;
        match Trace::find(&request.ask, &following.backlog) {
            Some(trace) if trace.arguments.is_some() => break (trace, following),
            _ if after == 0 => return Ok(None),
            _ => reach = reach.saturating_mul(8),
        }
    };
    let since_asked = backlog.split_off(trace.index);
    if !since_asked.iter().any(|event| trace.outcome(event).is_some()) {
        open(shared, request, task, &trace);
    }
    let mut events = stream::iter(since_asked).chain(live);
    while let Some(event) = events.next().await {
        if let Some(outcome) = trace.outcome(&event) {
            return Ok(Some(outcome));
        }
    }
    Err(HarnessError::Disconnected("the session's events ended".into()))
}

/// The deadline counts from the time in Harness's log, so a restart of the bridge does not extend it.
fn open(shared: &Arc<Shared>, request: &Request, task: Option<&TaskId>, trace: &Trace) {
    let (settings, kind) = (&shared.settings, kind(request));
    let asked_at = Timestamp::from_millisecond(trace.asked_at).unwrap_or_default().min(Timestamp::now());
    let timeout = if kind == Kind::Approval { settings.approval_timeout } else { settings.question_timeout };
    let mut expires_at = task.map(|_| asked_at.checked_add(timeout).unwrap_or(Timestamp::MAX));
    let arguments = trace.arguments.as_deref().unwrap_or_default();
    let detail = super::pending::new(request, task.cloned(), arguments, asked_at, expires_at);
    if settings.approvals == ApprovalsMode::Off || detail.escalates_to > Some(settings.max_sandbox) {
        expires_at = task.map(|_| Timestamp::UNIX_EPOCH);
    }
    if let Some(task) = task.and_then(|id| shared.board.tasks(|task| task.task_id == *id).pop())
        && expires_at > Some(Timestamp::now())
    {
        let task = serde_json::json!({"id": task.task_id, "title": task.title, "cwd": task.cwd, "status": Status::NeedsInput});
        shared.spawn(announce(Arc::clone(shared), webhooks::asked(settings, &detail, task, expires_at)));
    }
    let (id, session, deadline) =
        (request.id.clone(), request.session.to_string(), expires_at.map(Timestamp::as_millisecond));
    super::change(shared, |state, _| {
        state.watched.entry(id.clone()).and_modify(|trail| trail.pending = Some(detail.clone()));
        state.machine.ask(bridge_approvals::Request { id, session, kind, deadline, detail })
    });
}

async fn announce(shared: Arc<Shared>, letters: Vec<Letter>) {
    if !letters.is_empty() {
        match shared.store.post(letters).await {
            Ok(()) => shared.outbox.send_replace(()),
            Err(failure) => tracing::warn!(%failure, "cannot store an event for the webhooks"),
        }
    }
}
