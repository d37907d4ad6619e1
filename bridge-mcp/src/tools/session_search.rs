//! `session_search`.

use std::sync::Arc;

use bridge_api::{
    ErrorCode, Failure,
    tools::{Matched, Matching, Page, SearchHit, SearchPage, SearchPart, SessionSearch},
};
use bridge_core::TaskId;
use bridge_sessions::{Found, History, Hit, Part, Query, Scope, Words};
use bridge_tasks::history_failure;
use serde::Serialize;

use super::{
    history::{self, local_time, unless_zero},
    scope::scope,
};
use crate::{Bridge, page::Paged, tool::Tool};

const RELATED_HITS: usize = 5;

pub(super) fn tool() -> Tool<Bridge> {
    Tool::paged(
        session_search,
        "Searches Harness's history for any substring, or with match: words ranks by words in any order. Read \
         around a hit with session_log and aroundSeq.",
    )
}

async fn session_search(bridge: Arc<Bridge>, request: SessionSearch) -> Result<SearchPage, Failure> {
    if request.regex && request.matching == Some(Matching::Words) {
        let (why, fix) = ("a regex is always matched exactly", "leave out regex or match");
        return Err(Failure::new(ErrorCode::InvalidArgument, "cannot rank by", request.query, why, fix));
    }
    let (scope, paging) = (scope(&bridge, request.filter.clone()).await?, request.paging);
    let found = history::read(&bridge, move |history| search(history, &request, &scope)).await;
    let (found, related) = found.map_err(history_failure)?;
    Ok(SearchPage {
        page: paging.page(found.hits.len(), found.total),
        skipped: unless_zero(found.skipped),
        results: with_tasks(&bridge, found.hits).await?,
        related: with_tasks(&bridge, related).await?,
    })
}

/// What matches, and what is related.
fn search(
    history: &History,
    request: &SessionSearch,
    scope: &Scope,
) -> Result<(Found, Vec<Hit>), bridge_sessions::Error> {
    let (text, page) = (&request.query, request.paging.range());
    let parts: Vec<_> = request.parts.iter().flatten().copied().map(part).collect();
    let words =
        || Words::new(text).map(|words| if parts.is_empty() { words } else { words.within(parts.clone()) });
    if request.matching == Some(Matching::Words) {
        return Ok((history.search_words(&words()?, scope, page), Vec::new()));
    }
    let query = if request.regex { Query::regex(text) } else { Query::literal(text) }?;
    let query = if parts.is_empty() { query } else { query.within(parts.clone()) };
    let found = history.search(&query, scope, page);
    let related = match (found.total == 0 && !request.regex).then(words) {
        Some(Ok(words)) if words.are_several() => history.search_words(&words, scope, 0..RELATED_HITS).hits,
        _ => Vec::new(),
    };
    Ok((found, related))
}

async fn with_tasks(bridge: &Bridge, hits: Vec<Hit>) -> Result<Vec<SearchHit>, Failure> {
    let events: Vec<_> = hits.iter().map(|hit| (hit.session.header.id.clone(), hit.seq)).collect();
    Ok(hits.into_iter().zip(bridge.tasks.reader.tasks_of(&events).await?).map(search_hit).collect())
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

fn search_hit((hit, task_id): (Hit, Option<TaskId>)) -> SearchHit {
    let chars_before = |end: usize| hit.snippet.char_indices().take_while(|(at, _)| *at < end).count();
    SearchHit {
        session_id: hit.session.header.id.clone(),
        task_id,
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
