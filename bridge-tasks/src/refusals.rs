//! What a task asked for and did not get.

use std::{collections::HashMap, time::Duration};

use crate::{Refused, RefusedKind};
use bridge_core::{Event, EventKind, text};
use bridge_sandbox::RefusedHost;
use serde_json::Value;

const WHAT_SIZE: usize = 150;

pub fn host(RefusedHost { host, obstacle }: RefusedHost) -> Refused {
    let what = text::cut(&host.to_string(), WHAT_SIZE).into_owned();
    Refused {
        kind: RefusedKind::Host,
        what,
        why: obstacle.unwrap_or_else(|| "it is not among the task's hosts".into()),
    }
}

/// Finds the approvals that were not given in a task's events.
#[derive(Debug, Default)]
pub struct DeniedApprovals {
    /// What each unfinished call is, by its id.
    calls: HashMap<String, String>,
    /// What each open approval is about, and when it was asked.
    asked: HashMap<String, (String, i64)>,
    /// What was denied, and how long the agent had waited.
    denied: Vec<(String, Duration)>,
}

impl DeniedApprovals {
    pub fn push(&mut self, event: &Event) {
        match &event.kind {
            EventKind::ToolCall { call_id, name, arguments }
            | EventKind::NestedCall { call_id, name, arguments } => {
                self.calls.insert(call_id.clone(), describe(name, arguments));
            }
            EventKind::ToolResult { call_id, .. } | EventKind::NestedResult { call_id, .. } => {
                self.calls.remove(call_id);
            }
            EventKind::ApprovalAsked { id, tool_name, call_id, .. } => {
                let what = call_id.as_ref().and_then(|call| self.calls.get(call)).unwrap_or(tool_name);
                self.asked.insert(id.clone(), (what.clone(), event.time));
            }
            EventKind::ApprovalDecided { id, outcome } => {
                if let Some((what, asked_at)) = self.asked.remove(id)
                    && !matches!(&*outcome.to_string(), "allowed-once" | "cancelled")
                {
                    let waited = event.time.saturating_sub(asked_at).try_into().unwrap_or(0);
                    self.denied.push((what, Duration::from_millis(waited)));
                }
            }
            _ => {}
        }
    }

    /// Harness logs a rejection the same way whoever sent it, so only the wait shows that it was `timeout`.
    pub fn list(&self, timeout: Duration) -> impl Iterator<Item = Refused> {
        self.denied.iter().map(move |(what, waited)| {
            let why = if *waited >= timeout { "nobody answered in time" } else { "it was rejected" };
            Refused { kind: RefusedKind::Approval, what: what.clone(), why: why.into() }
        })
    }
}

fn describe(tool: &str, arguments: &str) -> String {
    let parsed = serde_json::from_str::<Value>(arguments).unwrap_or_default();
    let what = match (parsed["command"].as_str(), parsed["file_path"].as_str()) {
        (Some(command), _) => command.to_owned(),
        (None, Some(file)) => format!("{tool} {file}"),
        (None, None) => format!("{tool} {}", text::prefix(arguments, WHAT_SIZE)),
    };
    text::cut(&what, WHAT_SIZE).into_owned()
}
