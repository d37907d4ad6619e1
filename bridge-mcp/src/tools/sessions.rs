//! Tools that list, count and search Harness's history. They read its logs, so they work while it is down.

use std::sync::Arc;

use bridge_api::{
    Failure,
    tools::{Page, SessionList, SessionPage, SessionRow},
};
use bridge_core::Stats;
use bridge_sessions::Summary;
use serde::Serialize;

use super::{
    history::{self, local_time, unless_zero},
    scope::scope,
    session_log, session_search, session_stats,
};
use crate::{Bridge, page::Paged, tool::Tool};

pub(super) fn tools() -> Vec<Tool<Bridge>> {
    vec![
        Tool::paged(session_list, "Harness's sessions, newest first."),
        session_search::tool(),
        session_log::tool(),
        session_stats::tool(),
    ]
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
