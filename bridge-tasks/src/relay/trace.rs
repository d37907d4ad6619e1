//! Finds a request in its session's events, which alone have the real call and the real decision.

use bridge_approvals::Answer;
use bridge_core::{
    ApprovalOutcome, Event, EventKind,
    harness::{Ask, Reply},
    tool_call,
};
use serde::Deserialize;

/// The request's place in the log.
#[derive(Debug)]
pub struct Trace {
    key: Key,
    /// The arguments of the call that asks. `None` if it lies before the events that were searched.
    pub arguments: Option<String>,
    pub asked_at: i64,
    /// The index of the event at which it was asked.
    pub index: usize,
}

#[derive(Debug)]
enum Key {
    Approval { id: String },
    Question { call_id: String, tool: String },
}

/// How a request ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Resolution {
    Decided(Answer<Vec<Reply>>),
    /// It was answered, but the tool does not log with what.
    Answered,
    Withdrawn,
}

impl Trace {
    /// The newest match, since providers may reuse the ids of calls.
    pub fn find(ask: &Ask, events: &[Event]) -> Option<Self> {
        match ask {
            Ask::Approval { tool_name: tool, call_id: call, .. } => {
                let (index, id) =
                    events.iter().enumerate().rev().find_map(|(index, event)| match &event.kind {
                        EventKind::ApprovalAsked { id, tool_name, call_id, .. }
                            if call_id == call && tool_name == tool =>
                        {
                            Some((index, id.clone()))
                        }
                        _ => None,
                    })?;
                let arguments = match call {
                    Some(call) => calls(&events[..index])
                        .rfind(|found| found.id == call)
                        .map(|call| call.arguments.into()),
                    None => Some(String::new()),
                };
                Some(Self { key: Key::Approval { id }, arguments, asked_at: events[index].time, index })
            }
            Ask::Questions(questions) => {
                // Harness does not say which call asks. Of a step's calls, it is the one that holds the question.
                let step = events.iter().rposition(|event| matches!(event.kind, EventKind::StepStart(_)))?;
                let holds_question = |call: &Call<'_>| {
                    let asked = tool_call::first_question(call.arguments);
                    questions.first().is_some_and(|first| asked.as_ref() == Some(&first.question))
                };
                let is_open = |call: &Call<'_>| {
                    !events[call.index..].iter().any(|event| result_of(call.id, event).is_some())
                };
                let call = calls(events)
                    .filter(|call| call.index > step)
                    .max_by_key(|call| (holds_question(call), is_open(call)))?;
                let key = Key::Question { call_id: call.id.into(), tool: call.name.into() };
                Some(Self {
                    key,
                    arguments: Some(String::new()),
                    asked_at: events[call.index].time,
                    index: call.index,
                })
            }
            // A kind of request that this version does not know is never found, and so is refused.
            _ => None,
        }
    }

    /// How the request ended, if this later event tells.
    pub fn resolution(&self, event: &Event) -> Option<Resolution> {
        #[derive(Deserialize)]
        struct Logged {
            answers: Vec<Reply>,
        }
        match (&self.key, &event.kind) {
            (_, EventKind::TurnEnd { .. }) => Some(Resolution::Withdrawn),
            (Key::Approval { id: asked }, EventKind::ApprovalDecided { id, outcome }) if id == asked => {
                Some(match outcome {
                    ApprovalOutcome::AllowedOnce => Resolution::Decided(Answer::Allow),
                    ApprovalOutcome::Rejected => Resolution::Decided(Answer::Refuse),
                    _ => Resolution::Withdrawn,
                })
            }
            (Key::Approval { .. }, _) => None,
            (Key::Question { call_id, tool }, _) => {
                let (text, is_error) = result_of(call_id, event)?;
                Some(match serde_json::from_str(text) {
                    Ok(Logged { answers }) => Resolution::Decided(Answer::Reply(answers)),
                    Err(_) if is_error && tool_call::is_question_tool(tool) => Resolution::Withdrawn,
                    Err(_) => Resolution::Answered,
                })
            }
        }
    }
}

struct Call<'a> {
    index: usize,
    id: &'a str,
    name: &'a str,
    arguments: &'a str,
}

fn calls(events: &[Event]) -> impl DoubleEndedIterator<Item = Call<'_>> {
    events.iter().enumerate().filter_map(|(index, event)| match &event.kind {
        EventKind::ToolCall { call_id, name, arguments }
        | EventKind::NestedCall { call_id, name, arguments } => {
            Some(Call { index, id: call_id, name, arguments })
        }
        _ => None,
    })
}

fn result_of<'a>(call: &str, event: &'a Event) -> Option<(&'a str, bool)> {
    match &event.kind {
        EventKind::ToolResult { call_id, text, is_error }
        | EventKind::NestedResult { call_id, text, is_error }
            if call_id == call =>
        {
            Some((text, *is_error))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_call_id_leads_to_the_newest_call_and_its_own_decision() {
        let event = |kind| Event { seq: 0, time: 0, kind };
        let call = |arguments: &str| EventKind::ToolCall {
            call_id: "c".into(),
            name: "bash".into(),
            arguments: arguments.into(),
        };
        let asked = |id: &str| EventKind::ApprovalAsked {
            id: id.into(),
            tool_name: "bash".into(),
            call_id: Some("c".into()),
            reason: None,
        };
        let allowed =
            |id: &str| EventKind::ApprovalDecided { id: id.into(), outcome: ApprovalOutcome::AllowedOnce };
        let events = [call("ls"), asked("1"), allowed("1"), call("rm"), asked("2")].map(event);
        let ask = Ask::Approval { tool_name: "bash".into(), call_id: Some("c".into()), reason: None };

        let trace = Trace::find(&ask, &events).unwrap();
        assert_eq!(trace.arguments.as_deref(), Some("rm"));
        assert_eq!(trace.resolution(&event(allowed("1"))), None);
        assert_eq!(trace.resolution(&event(allowed("2"))), Some(Resolution::Decided(Answer::Allow)));
        assert_eq!(Trace::find(&ask, &events[4..]).unwrap().arguments, None);
    }
}
