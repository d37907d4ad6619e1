//! Follows each request from when it is asked until its session's events show how it ended.

use std::{sync::Arc, time::Duration};

use bridge_api::ApprovalsMode;
use bridge_approvals::Kind;
use bridge_core::{
    Harness, HarnessError, TaskId,
    harness::{Ask, Following, Request, RequestEvent},
};
use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::{
    pending,
    requests::{Relay, refusal},
    trace::{Resolution, Trace},
};
use crate::{journal::Journal, live_queue::LiveQueue, settings::Settings, workers::Workers};

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// A request is looked for in this many of the newest events, and then in that many times more.
const SEARCH_STEP: u64 = 8;

pub struct Watcher {
    pub settings: Arc<Settings>,
    pub harness: Arc<dyn Harness>,
    pub relay: Arc<Relay>,
    pub queue: Arc<LiveQueue>,
    pub journal: Arc<Journal>,
    pub workers: Workers,
}

impl Watcher {
    /// Runs for as long as the bridge does.
    pub async fn run(self: Arc<Self>) {
        let mut requests = self.harness.requests();
        while let Some(event) = requests.next().await {
            match event {
                RequestEvent::Opened(request) => {
                    let task = self.queue.read().user_of(&request.session).cloned();
                    let is_relayed = task.is_some() || self.settings.approvals == ApprovalsMode::Web;
                    if is_relayed && self.relay.begin(&request.id, task.as_ref()) {
                        self.workers.spawn(Arc::clone(&self).watch(request, task));
                    }
                }
                RequestEvent::Closed(id) => self.relay.close(&id),
                // After a reset, each request's watcher sees for itself whether it outlived the connection.
                _ => {}
            }
        }
    }

    async fn watch(self: Arc<Self>, request: Request, task: Option<TaskId>) {
        let resolution = loop {
            match self.follow(&request, task.as_ref()).await {
                Ok(Some(resolution)) => break resolution,
                Err(HarnessError::Disconnected(_)) => tokio::time::sleep(RECONNECT_PAUSE).await,
                lost => {
                    // What cannot be shown cannot be allowed, and must not hold a task up.
                    if task.is_some() {
                        tracing::warn!(request = request.id, error = ?lost.err(), "refusing a request that is not in the log");
                        let _ = self.harness.answer(&request.id, &refusal(kind(&request))).await;
                    }
                    break Resolution::Withdrawn;
                }
            }
        };
        self.relay.settle(&request.id, resolution).await;
    }

    /// `None` if the request is not among its session's events.
    async fn follow(
        &self,
        request: &Request,
        task: Option<&TaskId>,
    ) -> Result<Option<Resolution>, HarnessError> {
        let last_seq = self.harness.inspect(&request.session).await?.last_seq;
        let mut reach = SEARCH_STEP;
        let (trace, Following { mut backlog, live, .. }) = loop {
            let after = last_seq.saturating_sub(reach);
            let following = self.harness.follow(&request.session, Some(after)).await?;
            match Trace::find(&request.ask, &following.backlog) {
                Some(trace) if trace.arguments.is_some() => break (trace, following),
                _ if after == 0 => return Ok(None),
                _ => reach = reach.saturating_mul(SEARCH_STEP),
            }
        };
        let since_asked = backlog.split_off(trace.index);
        if !since_asked.iter().any(|event| trace.resolution(event).is_some()) {
            self.open(request, task, &trace).await;
        }
        let mut events = stream::iter(since_asked).chain(live);
        while let Some(event) = events.next().await {
            if let Some(resolution) = trace.resolution(&event) {
                return Ok(Some(resolution));
            }
        }
        Err(HarnessError::Disconnected("the session's events ended".into()))
    }

    /// The deadline counts from the time in Harness's log, so a restart of the bridge does not extend it.
    async fn open(&self, request: &Request, task: Option<&TaskId>, trace: &Trace) {
        let (settings, kind, now) = (&self.settings, kind(request), Timestamp::now());
        let asked_at = Timestamp::from_millisecond(trace.asked_at).unwrap_or_default().min(now);
        let timeout =
            if kind == Kind::Approval { settings.approval_timeout } else { settings.question_timeout };
        let expires_at = task.map(|_| asked_at.checked_add(timeout).unwrap_or(Timestamp::MAX));
        let arguments = trace.arguments.as_deref().unwrap_or_default();
        let pending = pending::describe(request, task.cloned(), arguments, asked_at, expires_at);

        let is_barred =
            settings.approvals == ApprovalsMode::Off || pending.escalates_to() > Some(settings.max_sandbox);
        let time_left = expires_at.map(|expires_at| match is_barred {
            true => Duration::ZERO,
            false => expires_at.duration_since(now).try_into().unwrap_or_default(),
        });
        self.relay.open(pending.clone(), kind, time_left);
        let record = task.and_then(|id| self.queue.read().record(id));
        if let Some(record) = record
            && time_left > Some(Duration::ZERO)
        {
            if let Err(failure) = self.journal.asked(&record, pending).await {
                tracing::warn!(%failure, "cannot store an event for the webhooks");
            }
            self.journal.announce();
        }
    }
}

fn kind(request: &Request) -> Kind {
    if matches!(request.ask, Ask::Approval { .. }) { Kind::Approval } else { Kind::Question }
}
