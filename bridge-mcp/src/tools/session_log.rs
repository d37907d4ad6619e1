//! `session_log`: a stretch of one session, fitted into a reply.

use std::sync::Arc;

use bridge_api::{
    Failure,
    tools::{EventDetails, LogEvent, LogHeader, LogPreset, LogReply, SessionLog},
};
use bridge_core::{Event, EventKind, TurnEnd, text};
use bridge_sessions::{Filter, History, Part, Transcript, Window};

use super::history::{self, local_time, unless_zero};
use crate::{
    Bridge,
    page::ROWS_SIZE,
    tool::{Effect::Reads, Tool},
};

const DEFAULT_EVENTS: usize = 50;
const DEFAULT_AROUND: usize = 20;
const MAX_EVENTS: usize = 500;
/// Rather than cut each text to less, events are left out.
const MIN_TEXT_SIZE: usize = 200;

pub(super) fn tool() -> Tool<Bridge> {
    let description = "A session's prompts, answers and tool calls, by default its last 50. Fewer events show more of each.";
    Tool::new(Reads, session_log, description)
}

/// An event whose long text is yet to be fitted.
struct Row {
    event: LogEvent,
    long_text: Option<LongText>,
    /// Room for `isError` or `callId` where this event lacks it. A page is measured as if both were always sent.
    reserved: usize,
}

struct LongText {
    field: TextField,
    /// As much of it as any reply could hold.
    start: String,
    /// How many characters it has in all.
    chars: usize,
}

enum TextField {
    Text,
    Args,
}

async fn session_log(bridge: Arc<Bridge>, request: SessionLog) -> Result<LogReply, Failure> {
    history::expect_latest_events(&bridge, &request.session_id).await;
    history::read(&bridge, move |history| read_log(history, request)).await
}

fn read_log(history: &History, request: SessionLog) -> Result<LogReply, Failure> {
    let filter = match (request.types.filter(|types| !types.is_empty()), request.preset) {
        (Some(types), _) => Filter::Types(types),
        (None, Some(LogPreset::All)) => Filter::All,
        (None, Some(LogPreset::Dialog)) => Filter::Parts(vec![Part::Prompt, Part::Answer]),
        (None, Some(LogPreset::Tools)) => Filter::Parts(vec![Part::Tool]),
        (None, None) => Filter::Parts(vec![Part::Prompt, Part::Answer, Part::Tool]),
    };
    let [tail, head] = [request.tail, request.head].map(|count| count.map(|count| count.min(MAX_EVENTS)));
    let skip = request.text_offset.unwrap_or(0);
    let read = |window| {
        history
            .transcript(&request.session_id, &filter, window, |event| Row::new(event, skip))
            .map_err(bridge_tasks::history_failure)
    };
    let window = match request.around_seq {
        Some(pivot) => {
            let count = tail.or(head).unwrap_or(DEFAULT_AROUND);
            Window { pivot, before: count / 2, after: count.div_ceil(2) }
        }
        None => Window {
            pivot: request.before_seq.unwrap_or(u64::MAX),
            before: tail.unwrap_or(if head.is_some() { 0 } else { DEFAULT_EVENTS }),
            after: 0,
        },
    };
    let Transcript { session, total, before, after } = read(window)?;
    let mut first = Vec::new();
    if let (Some(count), None) = (head, request.around_seq) {
        let end = before.first().map(|row| row.event.seq).or(request.before_seq);
        first = read(Window { pivot: 0, before: 0, after: count })?.after;
        first.retain(|row| end.is_none_or(|end| row.event.seq < end));
    }

    // Each run starts at the event that matters most, so that what must be left out is what lies furthest.
    let events = fit([first, before.into_iter().rev().collect(), after]);
    let truncated = (events.len() as u64) < total;
    let mut next_before_seq = None;
    if let Some(oldest) = events.first()
        && truncated
        && head.is_none()
        && !read(Window { pivot: oldest.seq, before: 1, after: 0 })?.before.is_empty()
    {
        next_before_seq = Some(oldest.seq);
    }
    let header = session.header.clone();
    Ok(LogReply {
        header: LogHeader {
            id: header.id,
            title: session.title.clone(),
            cwd: header.cwd,
            created_at: local_time(header.created_at),
            parent_id: header.parent_session,
            origin: header.origin,
            version: header.version,
        },
        total_matched: total,
        truncated,
        damaged: unless_zero(session.damaged),
        next_before_seq,
        events,
    })
}

/// The events in order, each text as long as the reply allows.
fn fit(runs: [Vec<Row>; 3]) -> Vec<LogEvent> {
    let mut rows: Vec<_> = runs.into_iter().flat_map(|run| run.into_iter().enumerate()).collect();
    rows.sort_by_key(|(distance, _)| *distance);
    let mut text_size = ROWS_SIZE;
    loop {
        let (mut events, mut used) = (Vec::new(), 0);
        for (_, row) in &rows {
            let event = row.cut_to(text_size);
            used += text::size(&serde_json::to_string(&event).unwrap_or_default()) + row.reserved + 1;
            if used > ROWS_SIZE {
                break;
            }
            events.push(event);
        }
        if events.len() == rows.len() || text_size == MIN_TEXT_SIZE {
            events.sort_by_key(|event| event.seq);
            return events;
        }
        text_size = MIN_TEXT_SIZE.max(text_size * 2 / 3);
    }
}

impl Row {
    /// `skip` is how many characters of the long text to pass over.
    fn new(Event { seq, time, kind }: Event, skip: usize) -> Self {
        let name = kind.name().map(str::to_owned);
        let reserved = match &kind {
            EventKind::ToolResult { is_error: false, .. }
            | EventKind::NestedResult { is_error: false, .. } => text::size(r#","isError":null"#),
            EventKind::ApprovalAsked { call_id: None, .. } => text::size(r#","callId":null"#),
            _ => 0,
        };
        let field = match kind {
            EventKind::ToolCall { .. } | EventKind::NestedCall { .. } => TextField::Args,
            _ => TextField::Text,
        };
        let (details, whole) = details_and_text(kind);
        let long_text = whole.map(|whole| {
            let rest = text::skip(&whole, skip);
            LongText { field, start: text::prefix(rest, ROWS_SIZE).to_owned(), chars: rest.chars().count() }
        });
        let event = LogEvent {
            seq,
            kind: name,
            time: local_time(time),
            details,
            text: None,
            args: None,
            more_chars: None,
        };
        Self { event, long_text, reserved }
    }

    fn cut_to(&self, size: usize) -> LogEvent {
        let mut event = self.event.clone();
        if let Some(LongText { field, start, chars }) = &self.long_text {
            let mut shown = text::prefix(start, size).to_owned();
            event.more_chars = unless_zero(chars - shown.chars().count());
            if event.more_chars.is_some() {
                shown.push('…');
            }
            match field {
                TextField::Text => event.text = Some(shown),
                TextField::Args => event.args = Some(shown),
            }
        }
        event
    }
}

fn details_and_text(kind: EventKind) -> (EventDetails, Option<String>) {
    let none = EventDetails::default();
    match kind {
        EventKind::UserMessage { source, text } if !source.is_prompt() => {
            (EventDetails { source: Some(source.kind.to_string()), ..none }, Some(text))
        }
        EventKind::UserMessage { text, .. }
        | EventKind::AssistantMessage { text, .. }
        | EventKind::Compaction { summary: text, .. }
        | EventKind::Command { line: text }
        | EventKind::Title(text)
        | EventKind::ApprovalPolicy(text)
        | EventKind::PresetSelected(text) => (none, Some(text)),
        EventKind::ApprovalDecided { outcome, .. } => (none, Some(outcome.to_string())),
        EventKind::ToolCall { call_id, name, arguments }
        | EventKind::NestedCall { call_id, name, arguments } => {
            (EventDetails { name: Some(name), call_id: Some(call_id), ..none }, Some(arguments))
        }
        EventKind::ToolResult { call_id, text, is_error }
        | EventKind::NestedResult { call_id, text, is_error } => {
            (EventDetails { call_id: Some(call_id), is_error, ..none }, Some(text))
        }
        EventKind::ApprovalAsked { tool_name, call_id, reason, .. } => {
            (EventDetails { name: Some(tool_name), call_id, ..none }, reason)
        }
        EventKind::TurnStart { turn } => (EventDetails { turn: Some(turn), ..none }, None),
        EventKind::TurnEnd { turn, reason } => {
            let details = EventDetails { turn: Some(turn), reason: Some(reason.name().into()), ..none };
            (details, if let TurnEnd::Error(error) = reason { Some(error.message) } else { None })
        }
        EventKind::StepStart(id) | EventKind::StepEnd(id) | EventKind::RetryStarted(id) => {
            (EventDetails { turn: Some(id.turn), step: Some(id.step), ..none }, None)
        }
        EventKind::Sandbox(Some(tier)) => (none, Some(tier.to_string())),
        EventKind::ModelSelected(model) => (none, Some(model.to_string())),
        EventKind::SubagentStarted { child, .. } => (EventDetails { child_id: Some(child), ..none }, None),
        _ => (none, None),
    }
}
