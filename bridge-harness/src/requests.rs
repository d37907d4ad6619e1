//! The `$events` stream: approvals and questions, kept for whoever subscribes.

use std::sync::Arc;

use bridge_core::harness::{Answer, Ask, Question, Request, RequestEvent};
use futures::channel::mpsc;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::connection::Connection;

#[derive(Default)]
pub(crate) struct PendingRequests(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    pending: Vec<Request>,
    subscribers: Vec<mpsc::UnboundedSender<RequestEvent>>,
    closed: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Item<'a> {
    #[serde(rename = "type")]
    kind: String,
    event: String,
    event_id: String,
    agent_id: String,
    #[serde(borrow)]
    request: Option<&'a RawValue>,
    #[serde(borrow)]
    args: Vec<&'a RawValue>,
}

impl PendingRequests {
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<RequestEvent> {
        let (sender, receiver) = mpsc::unbounded();
        let mut inner = self.0.lock();
        for request in &inner.pending {
            let _ = sender.unbounded_send(RequestEvent::Opened(request.clone()));
        }
        if !inner.closed {
            inner.subscribers.push(sender);
        }
        receiver
    }

    /// Takes in one item of `$events`, without waiting.
    pub fn receive(&self, connection: &Arc<Connection>, item: &RawValue) {
        let Ok(item) = serde_json::from_str::<Item>(item.get()) else {
            return tracing::warn!("skipped an unreadable item of $events");
        };
        match item.kind.as_str() {
            "emit" => connection.agents.observe(&item.event, &item.args),
            "cancel" => self.publish(RequestEvent::Closed(item.event_id)),
            "waterfall" => match item.request.and_then(|request| decode_ask(&item.event, request)) {
                Some(ask) => {
                    let request = Request { id: item.event_id, session: item.agent_id.into(), ask };
                    self.publish(RequestEvent::Opened(request));
                }
                // Harness waits for every client, so silence would block the agent for good.
                None => {
                    tracing::warn!(event = item.event, "abstained from a request of an unknown kind");
                    let (connection, id) = (connection.clone(), item.event_id);
                    tokio::spawn(async move { connection.answer(&id, json!({"kind": "next"})).await });
                }
            },
            _ => {}
        }
    }

    pub fn publish(&self, event: RequestEvent) {
        let mut inner = self.0.lock();
        match &event {
            RequestEvent::Opened(request) => inner.pending.push(request.clone()),
            RequestEvent::Closed(id) => inner.pending.retain(|request| request.id != *id),
            RequestEvent::Reset => inner.pending.clear(),
            _ => {}
        }
        inner.subscribers.retain(|subscriber| subscriber.unbounded_send(event.clone()).is_ok());
    }

    /// Harness tells every client that a request is over, except the one that answered it.
    pub fn answered(&self, id: &str) {
        self.0.lock().pending.retain(|request| request.id != id);
    }

    /// Ends every subscription.
    pub fn close(&self) {
        *self.0.lock() = Inner { closed: true, ..Inner::default() };
    }
}

fn decode_ask(event: &str, request: &RawValue) -> Option<Ask> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Approval {
        tool_name: String,
        call_id: Option<String>,
        reason: Option<String>,
    }
    #[derive(Deserialize)]
    struct Questions {
        questions: Vec<Question>,
    }
    match event {
        "approval/request" => {
            let Approval { tool_name, call_id, reason } = serde_json::from_str(request.get()).ok()?;
            Some(Ask::Approval { tool_name, call_id, reason })
        }
        "user-questions/request" => {
            Some(Ask::Questions(serde_json::from_str::<Questions>(request.get()).ok()?.questions))
        }
        _ => None,
    }
}

pub(crate) fn encode_answer(answer: &Answer) -> Value {
    match answer {
        Answer::AllowOnce => json!({"kind": "result", "value": "allowed-once"}),
        Answer::Reject => json!({"kind": "result", "value": "rejected"}),
        Answer::Replies(replies) => json!({"kind": "result", "value": {"answers": replies}}),
        Answer::Decline(reason) => json!({"kind": "rejected", "error": {"name": "Error", "message": reason}}),
    }
}
