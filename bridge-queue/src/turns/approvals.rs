//! What a task's approvals came to: which were denied, and whether one let it write.

use std::{collections::HashMap, time::Duration};

use bridge_api::{Refused, RefusedKind};
use bridge_core::{ApprovalOutcome, Event, EventKind, SandboxMode, tool_call};

/// The most characters that name what was refused.
pub const REFUSED_SIZE: usize = 150;

#[derive(Debug, Default)]
pub struct Approvals {
    /// Whether an approval or a change of tier has let the agent write.
    pub allowed_writing: bool,
    /// The tool and arguments of each unfinished call, by its id.
    calls: HashMap<String, (String, String)>,
    /// The undecided approvals, by their id.
    asked: HashMap<String, Asked>,
    /// What was denied, and how long the agent had waited.
    denied: Vec<(String, Duration)>,
}

#[derive(Debug)]
struct Asked {
    what: String,
    at: i64,
    tier: Option<SandboxMode>,
}

impl Approvals {
    pub fn push(&mut self, event: &Event) {
        match &event.kind {
            EventKind::ToolCall { call_id, name, arguments }
            | EventKind::NestedCall { call_id, name, arguments } => {
                self.calls.insert(call_id.clone(), (name.clone(), arguments.clone()));
            }
            EventKind::ToolResult { call_id, .. } | EventKind::NestedResult { call_id, .. } => {
                self.calls.remove(call_id);
            }
            EventKind::ApprovalAsked { id, tool_name, call_id, reason } => {
                let call = call_id.as_ref().and_then(|call| self.calls.get(call));
                let what = match call {
                    Some((tool, arguments)) => tool_call::describe(tool, arguments, REFUSED_SIZE),
                    None => tool_name.clone(),
                };
                let tier =
                    tool_call::escalation(call.map_or("", |(_, arguments)| arguments), reason.as_deref());
                self.asked.insert(id.clone(), Asked { what, at: event.time, tier });
            }
            EventKind::ApprovalDecided { id, outcome } => {
                let Some(asked) = self.asked.remove(id) else { return };
                match outcome {
                    ApprovalOutcome::AllowedOnce => {
                        self.allowed_writing |= asked.tier > Some(SandboxMode::ReadOnly)
                    }
                    ApprovalOutcome::Cancelled => {}
                    _ => {
                        let waited = event.time.saturating_sub(asked.at).try_into().unwrap_or(0);
                        self.denied.push((asked.what, Duration::from_millis(waited)));
                    }
                }
            }
            EventKind::Sandbox(tier) => self.allowed_writing |= *tier != Some(SandboxMode::ReadOnly),
            _ => {}
        }
    }

    /// Harness logs a rejection the same way whoever sent it, so only the wait shows that it was `timeout`.
    pub fn denied(&self, timeout: Duration) -> impl Iterator<Item = Refused> {
        self.denied.iter().map(move |(what, waited)| {
            let why = if *waited >= timeout { "nobody answered in time" } else { "it was rejected" };
            Refused { kind: RefusedKind::Approval, what: what.clone(), why: why.into() }
        })
    }
}
