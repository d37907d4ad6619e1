//! `session_log`: a stretch of one session, fitted into a reply.

use std::sync::Arc;

use bridge_core::{Event, EventKind, Failure, SessionId, TurnEnd, text};
use bridge_sessions::{Filter, History, Part, Transcript, Window};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Bridge, Tool,
    sessions::{expect_all_of, history, time, unless_zero},
};
use crate::{
    page::{ITEMS_SIZE, merged},
    registry::Effect::Reads,
};

const DEFAULT_EVENTS: usize = 50;
const DEFAULT_AROUND: usize = 20;
const MAX_EVENTS: usize = 500;
/// Rather than cut each text to less, events are left out.
const MIN_TEXT_SIZE: usize = 200;

pub(super) fn tool() -> Tool {
    let description = "A session's prompts, answers and tool calls, by default its last 50. Fewer events show more of each.";
    Tool::new("session_log", Reads, session_log, description)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Preset {
    Dialog,
    Tools,
    All,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Read {
    session_id: SessionId,
    /// How many events, at most 500.
    tail: Option<usize>,
    /// The first events instead.
    head: Option<usize>,
    preset: Option<Preset>,
    /// Event types, such as turn/end.
    types: Option<Vec<String>>,
    around_seq: Option<u64>,
    /// To page back.
    before_seq: Option<u64>,
    /// Skips characters of each text, to page one that has moreChars.
    text_offset: Option<usize>,
}

/// An event whose long text is yet to be fitted.
struct Row {
    seq: u64,
    fields: Value,
    /// The text's field, its start, and how many characters it has in all.
    text: Option<(&'static str, String, usize)>,
}

async fn session_log(bridge: Arc<Bridge>, call: Read) -> Result<Value, Failure> {
    expect_all_of(&bridge, &call.session_id).await;
    history(&bridge, move |history| read(history, call)).await
}

fn read(history: &History, call: Read) -> Result<Value, Failure> {
    let filter = match (call.types.filter(|types| !types.is_empty()), call.preset) {
        (Some(types), _) => Filter::Types(types),
        (None, Some(Preset::All)) => Filter::All,
        (None, Some(Preset::Dialog)) => Filter::Parts(vec![Part::Prompt, Part::Answer]),
        (None, Some(Preset::Tools)) => Filter::Parts(vec![Part::Tool]),
        (None, None) => Filter::Parts(vec![Part::Prompt, Part::Answer, Part::Tool]),
    };
    let [tail, head] = [call.tail, call.head].map(|count| count.map(|count| count.min(MAX_EVENTS)));
    let skip = call.text_offset.unwrap_or(0);
    let read = |pivot, before, after| {
        history
            .transcript(&call.session_id, &filter, Window { pivot, before, after }, |event| row(event, skip))
            .map_err(bridge_tasks::history_failure)
    };
    let Transcript { session, total, before, after } = match call.around_seq {
        Some(seq) => {
            let count = tail.or(head).unwrap_or(DEFAULT_AROUND);
            read(seq, count / 2, count.div_ceil(2))?
        }
        None => read(
            call.before_seq.unwrap_or(u64::MAX),
            tail.unwrap_or(if head.is_some() { 0 } else { DEFAULT_EVENTS }),
            0,
        )?,
    };
    let mut first = Vec::new();
    if let Some(count) = head.filter(|_| call.around_seq.is_none()) {
        first = read(0, 0, count)?.after;
        first.retain(|row| {
            before.first().map(|next| next.seq).or(call.before_seq).is_none_or(|end| row.seq < end)
        });
    }

    // Each run starts at the event that matters most, so that what must be left out is what lies furthest.
    let events = fitted([first, before.into_iter().rev().collect(), after]);
    let truncated = (events.len() as u64) < total;
    let oldest =
        events.first().and_then(|event| event["seq"].as_u64()).filter(|_| truncated && head.is_none());
    let earlier =
        oldest.map(|seq| read(seq, 1, 0)).transpose()?.is_some_and(|found| !found.before.is_empty());
    let header = &session.header;
    Ok(json!({
        "header": {
            "id": header.id,
            "title": session.title,
            "cwd": header.cwd,
            "createdAt": time(header.created_at),
            "parentId": header.parent_session,
            "origin": header.origin,
            "version": header.version,
        },
        "totalMatched": total,
        "truncated": truncated,
        "damaged": unless_zero(session.damaged as usize),
        "nextBeforeSeq": oldest.filter(|_| earlier),
        "events": events,
    }))
}

/// The events in order, each text as long as the reply allows.
fn fitted(runs: [Vec<Row>; 3]) -> Vec<Value> {
    let mut rows: Vec<_> = runs.into_iter().flat_map(|run| run.into_iter().enumerate()).collect();
    rows.sort_by_key(|(distance, _)| *distance);
    let mut text_size = ITEMS_SIZE;
    loop {
        let mut used = 0;
        let fits = |event: &Value| {
            used += text::size(&event.to_string()) + 1;
            used <= ITEMS_SIZE
        };
        let mut events: Vec<_> = rows.iter().map(|(_, row)| row.cut_to(text_size)).take_while(fits).collect();
        if events.len() == rows.len() || text_size == MIN_TEXT_SIZE {
            events.sort_by_key(|event| event["seq"].as_u64());
            return events;
        }
        text_size = MIN_TEXT_SIZE.max(text_size * 2 / 3);
    }
}

impl Row {
    fn cut_to(&self, size: usize) -> Value {
        let mut event = self.fields.clone();
        if let Some((field, start, chars)) = &self.text {
            let shown = text::prefix(start, size);
            let more = unless_zero(chars - shown.chars().count());
            event[*field] = [shown, if more.is_some() { "…" } else { "" }].concat().into();
            event = merged(event, more.map_or(Value::Null, |more| json!({"moreChars": more})));
        }
        event
    }
}

fn row(Event { seq, time: at, kind }: Event, skip: usize) -> Row {
    let head = json!({"seq": seq, "type": kind.name(), "time": time(at)});
    let plain = |text| (Value::Null, Some(("text", text)));
    let (details, long) = match kind {
        EventKind::UserMessage { source, text } if !source.is_prompt() => {
            (json!({"source": source.kind.to_string()}), Some(("text", text)))
        }
        EventKind::UserMessage { text, .. }
        | EventKind::AssistantMessage { text, .. }
        | EventKind::Compaction { summary: text }
        | EventKind::Command { line: text }
        | EventKind::Title(text)
        | EventKind::ApprovalPolicy(text)
        | EventKind::PresetSelected(text) => plain(text),
        EventKind::ApprovalDecided { outcome, .. } => plain(outcome.to_string()),
        EventKind::ToolCall { call_id, name, arguments }
        | EventKind::NestedCall { call_id, name, arguments } => {
            (json!({"name": name, "callId": call_id}), Some(("args", arguments)))
        }
        EventKind::ToolResult { call_id, text, is_error }
        | EventKind::NestedResult { call_id, text, is_error } => {
            (json!({"callId": call_id, "isError": is_error.then_some(true)}), Some(("text", text)))
        }
        EventKind::ApprovalAsked { tool_name, call_id, reason, .. } => {
            (json!({"name": tool_name, "callId": call_id}), reason.map(|reason| ("text", reason)))
        }
        EventKind::TurnStart { turn } => (json!({"turn": turn}), None),
        EventKind::TurnEnd { turn, reason } => {
            let details = json!({"turn": turn, "reason": reason.name()});
            (details, if let TurnEnd::Error(error) = reason { Some(("text", error.message)) } else { None })
        }
        EventKind::StepStart(step) | EventKind::StepEnd(step) | EventKind::RetryStarted(step) => {
            (json!(step), None)
        }
        EventKind::Sandbox(Some(tier)) => plain(tier.to_string()),
        EventKind::ModelSelected(model) => plain(model.to_string()),
        EventKind::SubagentStarted { child, .. } => (json!({"childId": child}), None),
        _ => (Value::Null, None),
    };
    let text = long.map(|(field, whole)| {
        let rest = text::skip(&whole, skip);
        (field, text::prefix(rest, ITEMS_SIZE).to_owned(), rest.chars().count())
    });
    Row { seq, fields: merged(head, details), text }
}
