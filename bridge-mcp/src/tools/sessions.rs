//! Tools that list, count and search Harness's history. They read its logs, so they work while it is down.

use std::{path::PathBuf, sync::Arc, time::Duration};

use bridge_core::{ErrorCode, Failure, SessionId, Stats, harness::HarnessState};
use bridge_sessions::{History, Hit, Part, Query, Scope, Summary};
use bridge_tasks::{LocalTime, history_failure};
use jiff::{Span, Timestamp, Zoned, civil::DateTime, tz::TimeZone};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Bridge, Tool, session_log};
use crate::{
    page::{Paging, merged},
    registry::Effect::Reads,
    reply::Reply,
};

/// These tools must answer even if Harness hangs.
const INSPECT_LIMIT: Duration = Duration::from_secs(3);

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new("session_list", Reads, session_list, "Harness's sessions, newest first."),
        Tool::new(
            "session_search",
            Reads,
            session_search,
            "Finds sessions by any substring, ignoring case, in all of Harness's history. Read around a \
             hit with session_log and aroundSeq.",
        ),
        session_log::tool(),
        Tool::new(
            "session_stats",
            Reads,
            session_stats,
            "Steps, times and tokens of a session (default: the last task's), or totals by cwd or since.",
        ),
    ]
}

/// Runs a call to the history off the async threads: it reads files, and may wait for the first build.
pub(super) async fn history<T: Send + 'static>(
    bridge: &Bridge,
    call: impl FnOnce(&History) -> T + Send + 'static,
) -> T {
    let history = Arc::clone(&bridge.history);
    super::blocking(move || call(&history)).await
}

/// Has the history wait for all that a live session holds by now, which its log may lack.
pub(super) async fn expect_all_of(bridge: &Bridge, id: &SessionId) {
    if bridge.harness.status().state == HarnessState::Ready
        && bridge.harness.is_loaded(id)
        && let Ok(Ok(live)) = tokio::time::timeout(INSPECT_LIMIT, bridge.harness.inspect(id)).await
    {
        bridge.history.expect(id.clone(), live.last_seq);
    }
}

pub(super) fn time(unix_ms: i64) -> LocalTime {
    LocalTime(Timestamp::from_millisecond(unix_ms).unwrap_or_default())
}

#[derive(Deserialize, JsonSchema)]
struct Within {
    /// This folder and those under it.
    cwd: Option<PathBuf>,
    /// Last prompted since: a date, a time, or an age such as 7d.
    since: Option<String>,
}

impl Within {
    fn scope(self, bridge: &Bridge) -> Result<Scope, Failure> {
        // Harness stores a folder as it was given, which may be through a link.
        let folders = bridge.tasks.folders();
        let spellings =
            self.cwd.map(|cwd| vec![folders.expand(&cwd).components().collect(), folders.resolve(&cwd)]);
        let since = self.since.as_deref().map(parse_since).transpose()?;
        Ok(Scope { folders: spellings.unwrap_or_default(), since: since.map(Timestamp::as_millisecond) })
    }
}

fn parse_since(text: &str) -> Result<Timestamp, Failure> {
    let local = || text.trim().parse::<DateTime>()?.to_zoned(TimeZone::system());
    let ago = || Zoned::now().checked_sub(text.trim().parse::<Span>()?.abs());
    text.trim().parse().or_else(|_| local().or_else(|_| ago()).map(|moment| moment.timestamp())).map_err(
        |_| {
            let fix = "write it like 2026-05-01, 2026-05-01T09:00:00Z or 7d";
            Failure::new(ErrorCode::InvalidArgument, "invalid since", text, "it is not a time", fix)
        },
    )
}

#[derive(Deserialize, JsonSchema)]
struct List {
    #[serde(flatten)]
    within: Within,
    #[serde(flatten)]
    paging: Paging,
}

async fn session_list(bridge: Arc<Bridge>, List { within, paging }: List) -> Result<Reply, Failure> {
    let scope = within.scope(&bridge)?;
    let listing = history(&bridge, move |history| history.list(&scope, paging.range())).await;
    let row = |session: &Arc<Summary>| {
        let (header, stats) = (&session.header, Stats::from(session.counters()));
        json!({
            "id": header.id,
            "title": session.title.as_deref().unwrap_or_default(),
            "cwd": header.cwd,
            "createdAt": time(header.created_at),
            "updatedAt": time(session.updated_at),
            "live": bridge.harness.is_loaded(&header.id),
            "messageCount": session.message_count(),
            "inputTokens": stats.input_tokens,
            "outputTokens": stats.output_tokens,
            "llmTime": stats.llm_time,
            "sandboxMode": session.sandbox,
            "parentId": header.parent_session,
            "damaged": unless_zero(session.damaged as usize),
        })
    };
    let page = paging.reply(listing.total, "sessions", listing.sessions.iter().map(row));
    Ok(page.with(json!({"skipped": listing.skipped, "skippedAsNewerFormat": unless_zero(listing.newer)})))
}

pub(super) fn unless_zero(count: usize) -> Option<usize> {
    (count > 0).then_some(count)
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum In {
    Title,
    Prompt,
    Answer,
    Tool,
    Context,
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    query: String,
    #[serde(default)]
    regex: bool,
    /// Default: all but context (what Harness injected).
    #[serde(rename = "in")]
    parts: Option<Vec<In>>,
    #[serde(flatten)]
    within: Within,
    #[serde(flatten)]
    paging: Paging,
}

async fn session_search(bridge: Arc<Bridge>, call: Search) -> Result<Reply, Failure> {
    let (scope, paging) = (call.within.scope(&bridge)?, call.paging);
    let part = |name| match name {
        In::Title => Part::Title,
        In::Prompt => Part::Prompt,
        In::Answer => Part::Answer,
        In::Tool => Part::Tool,
        In::Context => Part::Context,
    };
    let search = move |history: &History| {
        let mut query = if call.regex { Query::regex(&call.query) } else { Query::literal(&call.query) }
            .map_err(history_failure)?;
        if let Some(parts) = call.parts.filter(|parts| !parts.is_empty()) {
            query = query.within(parts.into_iter().map(part));
        }
        Ok::<_, Failure>(history.search(&query, &scope, paging.range()))
    };
    let found = history(&bridge, search).await?;
    let row = |Hit { session, seq, snippet, highlight }: &Hit| {
        let chars_before = |end: usize| snippet.char_indices().take_while(|(at, _)| *at < end).count();
        json!({
            "sessionId": session.header.id,
            "title": session.title.as_deref().unwrap_or_default(),
            "cwd": session.header.cwd,
            "updatedAt": time(session.updated_at),
            "matched": if seq.is_some() { "content" } else { "title" },
            "snippet": snippet,
            "highlight": [chars_before(highlight.start), chars_before(highlight.end)],
            "seq": seq,
        })
    };
    let page = paging.reply(found.total, "results", found.hits.iter().map(row));
    Ok(page.with(json!({"skipped": unless_zero(found.skipped)})))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Count {
    session_id: Option<SessionId>,
    #[serde(flatten)]
    within: Within,
}

async fn session_stats(bridge: Arc<Bridge>, Count { session_id, within }: Count) -> Result<Value, Failure> {
    if within.cwd.is_some() || within.since.is_some() {
        if let Some(id) = session_id {
            let (why, fix) = ("cwd and since ask for totals over sessions", "leave out one or the other");
            return Err(Failure::new(ErrorCode::InvalidArgument, "cannot also take sessionId", id, why, fix));
        }
        let scope = within.scope(&bridge)?;
        let totals = history(&bridge, move |history| history.totals(&scope)).await;
        return Ok(merged(json!({"sessions": totals.sessions}), json!(Stats::from(totals.counters))));
    }
    let last_tasks = || {
        Ok::<_, Failure>(
            bridge.tasks.list(None, None, 0, 100)?.tasks.into_iter().find_map(|task| task.session_id),
        )
    };
    let id = session_id.map_or_else(last_tasks, |id| Ok(Some(id)))?.ok_or_else(|| {
        Failure::new(
            ErrorCode::NoSession,
            "missing argument",
            "sessionId",
            "no task has run lately",
            "name one from session_list",
        )
    })?;
    expect_all_of(&bridge, &id).await;
    let session = history(&bridge, move |history| history.session(&id)).await.map_err(history_failure)?;
    let head = json!({"sessionId": session.header.id, "damaged": unless_zero(session.damaged as usize)});
    Ok(merged(head, json!(Stats::from(session.counters()))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_is_a_moment_a_local_date_or_an_age() {
        assert_eq!(parse_since("1970-01-01T08:00:01+08:00").unwrap().as_second(), 1);
        assert!(parse_since(" 2026-05-01 ").unwrap() < parse_since("2026-05-01 09:00").unwrap());
        assert_eq!(parse_since("36h").unwrap().duration_until(Timestamp::now()).as_hours(), 36);
        assert!(parse_since("7d").is_ok() && parse_since("01/02/2026").is_err());
    }
}
