//! A session's snapshot, as much of its past as is needed, and its events from then on.

use std::{collections::BTreeMap, path::PathBuf};

use bridge_core::{
    Event, EventKind, InboxItem, ModelId, SandboxMode, SessionId,
    harness::{Following, Result, SessionState},
};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::{connection::Connection, socket::Stream, wire};

const FOLLOW: &str = "session/follow";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Snapshot {
    header: Header,
    /// -1 for an empty log.
    cursor: i64,
    records: Vec<Record>,
    has_more: bool,
    #[serde(default)]
    projections: Projections,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    records: Vec<Record>,
    has_more: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    cwd: PathBuf,
    agent_preset: Option<String>,
}

#[derive(Deserialize)]
struct Record {
    event: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Projections {
    values: Values,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Values {
    agent_preset: Option<String>,
    working_directory: Option<PathBuf>,
    permissions: Option<Permissions>,
    model_selection: Option<ModelSelection>,
    context_pressure: Option<ContextPressure>,
    inbox: BTreeMap<String, Vec<InboxItem>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Permissions {
    current_value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContextPressure {
    pressure_tokens: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ModelSelection {
    next: Option<ModelId>,
    last_used: Option<ModelId>,
}

pub(crate) async fn follow(
    connection: &Connection,
    session: &SessionId,
    after: Option<u64>,
) -> Result<Following> {
    let (Snapshot { header, cursor, records, mut has_more, projections }, live) =
        open(connection, session).await?;
    let values = projections.values;
    let last_seq = u64::try_from(cursor).unwrap_or(0);
    // This names a permission preset, which is not a tier if the user has mixed one of their own.
    let preset_tier = values.permissions.and_then(|permissions| permissions.current_value.parse().ok());

    let mut events: Vec<Event> = records.iter().filter_map(decode).collect();
    let mut max_messages = 2_u32;
    while has_more {
        let first = events.first().map_or(last_seq + 1, |event| event.seq);
        if after.is_none_or(|after| first <= after.saturating_add(1))
            && turn_open(&events).is_some()
            && (preset_tier.is_some() || logged_tier(&events).is_some())
        {
            break;
        }
        max_messages = max_messages.saturating_mul(4);
        let page = page(connection, session, cursor, first, max_messages).await?;
        events.splice(..0, page.records.iter().filter_map(decode));
        has_more = page.has_more;
    }

    let state = SessionState {
        working_dir: values.working_directory.unwrap_or_else(|| header.cwd.clone()),
        cwd: header.cwd,
        sandbox: logged_tier(&events).unwrap_or(preset_tier),
        preset: values.agent_preset.or(header.agent_preset),
        model: values.model_selection.and_then(|selection| selection.next.or(selection.last_used)),
        context_tokens: values.context_pressure.and_then(|it| it.pressure_tokens).unwrap_or_default() as u64,
        last_seq,
        turn_open: turn_open(&events).unwrap_or(false),
        inbox: values.inbox.into_values().flatten().collect(),
    };
    events.retain(|event| after.is_some_and(|after| event.seq > after));
    Ok(Following { state, backlog: events, live: stream::unfold(live, next_event).fuse().boxed() })
}

async fn page(
    connection: &Connection,
    session: &SessionId,
    through: i64,
    before: u64,
    messages: u32,
) -> Result<Page> {
    let request = json!({"address": address(session), "throughSeq": through, "beforeSeq": before, "maxMessages": messages});
    connection.api.call("session/page", &json!({"request": request})).await
}

async fn open(connection: &Connection, session: &SessionId) -> Result<(Snapshot, Stream)> {
    let args = json!({"request": {"address": address(session), "maxMessages": 1}});
    let mut stream = connection.socket.open(FOLLOW, &args);
    Ok((wire::parse(FOLLOW, stream.first().await?.get())?, stream))
}

fn address(session: &SessionId) -> Value {
    json!({"kind": "session", "sessionId": session})
}

async fn next_event(mut live: Stream) -> Option<(Event, Stream)> {
    loop {
        let item = live.next().await.inspect_err(|error| tracing::debug!(%error)).ok()?;
        let record = wire::parse(FOLLOW, item.get()).inspect_err(|error| tracing::warn!(%error));
        if let Some(event) = record.ok().as_ref().and_then(decode) {
            return Some((event, live));
        }
    }
}

fn decode(record: &Record) -> Option<Event> {
    let row = record.event.as_deref().map_or("", RawValue::get);
    Event::decode(row.as_bytes()).inspect_err(|error| tracing::warn!(%error, "skipped a row")).ok()
}

/// Whether a turn is open after these events, if they tell.
fn turn_open(events: &[Event]) -> Option<bool> {
    events.iter().rev().find_map(|event| match event.kind {
        EventKind::TurnEnd { .. } => Some(false),
        EventKind::TurnStart { .. }
        | EventKind::StepStart(_)
        | EventKind::StepEnd(_)
        | EventKind::AssistantMessage { .. } => Some(true),
        _ => None,
    })
}

/// The last tier that these events set, if they set one.
fn logged_tier(events: &[Event]) -> Option<Option<SandboxMode>> {
    events.iter().rev().find_map(|event| match event.kind {
        EventKind::Sandbox(tier) => Some(tier),
        _ => None,
    })
}
