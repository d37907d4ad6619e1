//! Tools that list, count and search Harness's history. They read its logs, so they work while it is down.

use std::sync::Arc;

use bridge_api::{
    ErrorCode, Failure,
    tools::{
        Matched, Page, SearchHit, SearchPage, SearchPart, SessionFilter, SessionList, SessionPage,
        SessionRow, SessionSearch, SessionStats, StatsReply,
    },
};
use bridge_core::{SessionId, Stats};
use bridge_sessions::{Hit, Part, Query, Scope, Summary};
use bridge_tasks::history_failure;
use jiff::{Span, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};
use serde::Serialize;

use super::{
    history::{self, local_time, unless_zero},
    session_log,
    user_files::in_jail,
};
use crate::{
    Bridge,
    page::Paged,
    tool::{Effect::Reads, Tool},
};

/// How many of the newest tasks are looked through for one with a session.
const RECENT_TASKS: usize = 100;

pub(super) fn tools() -> Vec<Tool<Bridge>> {
    vec![
        Tool::paged(session_list, "Harness's sessions, newest first."),
        Tool::paged(
            session_search,
            "Finds sessions by any substring, ignoring case, in all of Harness's history. Read around a \
             hit with session_log and aroundSeq.",
        ),
        session_log::tool(),
        Tool::new(
            Reads,
            session_stats,
            "Steps, times and tokens of a session (default: the last task's), or totals by cwd or since.",
        ),
    ]
}

async fn scope(bridge: &Arc<Bridge>, filter: SessionFilter) -> Result<Scope, Failure> {
    let since = filter.since.as_deref().map(parse_since).transpose()?;
    let mut folders = Vec::new();
    if let Some(cwd) = filter.cwd {
        // Harness stores a folder as it was given, which may be through a link.
        folders.push(bridge.tasks.jail.folders().expand(&cwd).components().collect());
        folders.push(in_jail(bridge, move |jail| jail.folders().resolve(&cwd)).await);
    }
    Ok(Scope { folders, since: since.map(Timestamp::as_millisecond) })
}

fn parse_since(text: &str) -> Result<Timestamp, Failure> {
    let trimmed = text.trim();
    if let Ok(moment) = trimmed.parse() {
        return Ok(moment);
    }
    let local = || trimmed.parse::<DateTime>()?.to_zoned_datetime(TimeZone::system());
    let ago = || ZonedDateTime::now().checked_sub(trimmed.parse::<Span>()?.abs());
    let moment = local().or_else(|_| ago()).map_err(|_| {
        let fix = "write it like 2026-05-01, 2026-05-01T09:00:00Z or 7d";
        Failure::new(ErrorCode::InvalidArgument, "invalid since", text, "it is not a time", fix)
    })?;
    Ok(moment.timestamp())
}

async fn session_list(bridge: Arc<Bridge>, request: SessionList) -> Result<SessionPage, Failure> {
    let (scope, paging) = (scope(&bridge, request.filter).await?, request.paging);
    let listing = history::read(&bridge, move |history| history.list(&scope, paging.range())).await;
    Ok(SessionPage {
        page: paging.page(listing.sessions.len(), listing.total),
        skipped: listing.skipped,
        skipped_as_newer_format: unless_zero(listing.newer),
        sessions: listing.sessions.iter().map(|session| session_row(&bridge, session)).collect(),
    })
}

fn session_row(bridge: &Bridge, session: &Summary) -> SessionRow {
    let (header, stats) = (&session.header, Stats::from(session.counters()));
    SessionRow {
        id: header.id.clone(),
        title: session.title.clone().unwrap_or_default(),
        cwd: header.cwd.clone(),
        created_at: local_time(header.created_at),
        updated_at: local_time(session.updated_at),
        live: bridge.harness.is_loaded(&header.id),
        message_count: session.message_count(),
        input_tokens: stats.input_tokens,
        output_tokens: stats.output_tokens,
        llm_time: stats.llm_time,
        sandbox_mode: session.sandbox,
        parent_id: header.parent_session.clone(),
        damaged: unless_zero(session.damaged),
    }
}

impl Paged for SessionPage {
    fn page_and_rows(&mut self) -> (&mut Page, &mut Vec<impl Serialize>) {
        (&mut self.page, &mut self.sessions)
    }
}

async fn session_search(bridge: Arc<Bridge>, request: SessionSearch) -> Result<SearchPage, Failure> {
    let SessionSearch { query, regex, parts, filter, paging } = request;
    let scope = scope(&bridge, filter).await?;
    let search = history::read(&bridge, move |history| {
        let mut query = if regex { Query::regex(&query) } else { Query::literal(&query) }?;
        if let Some(parts) = parts.filter(|parts| !parts.is_empty()) {
            query = query.within(parts.into_iter().map(part));
        }
        Ok(history.search(&query, &scope, paging.range()))
    });
    let found = search.await.map_err(history_failure)?;
    Ok(SearchPage {
        page: paging.page(found.hits.len(), found.total),
        skipped: unless_zero(found.skipped),
        results: found.hits.into_iter().map(search_hit).collect(),
    })
}

fn part(part: SearchPart) -> Part {
    match part {
        SearchPart::Title => Part::Title,
        SearchPart::Prompt => Part::Prompt,
        SearchPart::Answer => Part::Answer,
        SearchPart::Tool => Part::Tool,
        SearchPart::Context => Part::Context,
    }
}

fn search_hit(hit: Hit) -> SearchHit {
    let chars_before = |end: usize| hit.snippet.char_indices().take_while(|(at, _)| *at < end).count();
    SearchHit {
        session_id: hit.session.header.id.clone(),
        title: hit.session.title.clone().unwrap_or_default(),
        cwd: hit.session.header.cwd.clone(),
        updated_at: local_time(hit.session.updated_at),
        matched: if hit.seq.is_some() { Matched::Content } else { Matched::Title },
        highlight: [chars_before(hit.highlight.start), chars_before(hit.highlight.end)],
        snippet: hit.snippet,
        seq: hit.seq,
    }
}

impl Paged for SearchPage {
    fn page_and_rows(&mut self) -> (&mut Page, &mut Vec<impl Serialize>) {
        (&mut self.page, &mut self.results)
    }
}

async fn session_stats(bridge: Arc<Bridge>, request: SessionStats) -> Result<StatsReply, Failure> {
    let wants_totals = request.filter.cwd.is_some() || request.filter.since.is_some();
    let id = match request.session_id {
        Some(id) if wants_totals => {
            let (why, fix) = ("cwd and since ask for totals over sessions", "leave out one or the other");
            return Err(Failure::new(ErrorCode::InvalidArgument, "cannot also take sessionId", id, why, fix));
        }
        None if wants_totals => return totals(&bridge, request.filter).await,
        Some(id) => id,
        None => last_session(&bridge).await?,
    };
    history::expect_latest_events(&bridge, &id).await;
    let session =
        history::read(&bridge, move |history| history.session(&id)).await.map_err(history_failure)?;
    Ok(StatsReply {
        sessions: None,
        session_id: Some(session.header.id.clone()),
        damaged: unless_zero(session.damaged),
        stats: session.counters().into(),
    })
}

async fn totals(bridge: &Arc<Bridge>, filter: SessionFilter) -> Result<StatsReply, Failure> {
    let scope = scope(bridge, filter).await?;
    let totals = history::read(bridge, move |history| history.totals(&scope)).await;
    Ok(StatsReply { sessions: Some(totals.sessions), stats: totals.counters.into(), ..StatsReply::default() })
}

/// The session of the newest task that has one.
async fn last_session(bridge: &Bridge) -> Result<SessionId, Failure> {
    let recent = bridge.tasks.reader.list(None, None, 0, RECENT_TASKS).await?.tasks;
    recent.into_iter().find_map(|task| task.session_id).ok_or_else(|| {
        let (why, fix) = ("no task has run lately", "name one from session_list");
        Failure::new(ErrorCode::NoSession, "missing argument", "sessionId", why, fix)
    })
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
