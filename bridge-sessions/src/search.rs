//! Exact search. The index proposes blocks, and the query's own matcher decides.

use std::{ops::Range, sync::Arc};

use rayon::prelude::*;

use crate::{
    Error, Part, Scope, Summary,
    index::{Damaged, Passage, grams},
    matcher::Matcher,
    view::{BlockId, View},
};

const MAX_LITERAL_BYTES: usize = 64 << 10;
const MAX_PATTERN_BYTES: usize = 4 << 10;
/// More rows than this hardly narrow a search further.
const MAX_ROWS: usize = 24;
/// Below this many blocks, waking the other cores costs more than it saves.
const PARALLEL_FROM: usize = 256;
/// Characters of a snippet on each side of the match, and of the match itself.
const SNIPPET_MARGIN: usize = 60;
const SNIPPET_MATCH: usize = 200;

/// What to look for. Case is ignored, by Unicode's simple case folding. A match lies within one event.
#[derive(Clone, Debug)]
pub struct Query {
    matcher: Matcher,
    /// The rows that a matching block must have.
    rows: Vec<usize>,
    title_mask: u128,
    /// One bit per [`Part`].
    parts: u8,
}

impl Query {
    /// A substring, of up to 64 KiB.
    pub fn literal(text: &str) -> Result<Self, Error> {
        let mut query = Self::compile(text, MAX_LITERAL_BYTES, Matcher::literal)?;
        grams::for_each_row(text, |row| query.rows.push(row));
        // In this order they come from all over the query.
        query.rows.sort_unstable();
        query.rows.dedup();
        query.rows.truncate(MAX_ROWS);
        query.title_mask = grams::mask(text);
        Ok(query)
    }

    /// A regular expression in the syntax of the `regex` crate, of up to 4 KiB. `^` and `$` match at the
    /// ends of lines, and `(?-i)` makes case count.
    pub fn regex(pattern: &str) -> Result<Self, Error> {
        Self::compile(pattern, MAX_PATTERN_BYTES, Matcher::regex)
    }

    /// Looks only in these parts. The default is all but [`Part::Context`].
    pub fn within(self, parts: impl IntoIterator<Item = Part>) -> Self {
        Self { parts: parts.into_iter().fold(0, |bits, part| bits | 1 << part as u8), ..self }
    }

    fn compile(
        text: &str,
        limit: usize,
        build: fn(&str) -> Result<Matcher, regex::Error>,
    ) -> Result<Self, Error> {
        let matcher = match text.len() {
            0 => Err("it is empty".to_owned()),
            size if size > limit => Err(format!("it has {size} bytes, and the limit is {limit}")),
            _ => build(text)
                .map_err(|error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "")),
        };
        let matcher = matcher.map_err(|why| Error::InvalidQuery { query: text.to_owned(), why })?;
        let query = Self { matcher, rows: Vec::new(), title_mask: 0, parts: 0 };
        Ok(query.within([Part::Title, Part::Prompt, Part::Answer, Part::Tool]))
    }

    fn looks_in(&self, part: u8) -> bool {
        self.parts >> part & 1 == 1
    }

    fn first_passage<'a>(&self, session: &Summary, block: &'a [u8]) -> Option<Passage<'a>> {
        Passage::all_in(block).find(|passage| {
            self.looks_in(passage.part) && session.is_own(passage.seq) && self.matcher.is_match(passage.text)
        })
    }
}

/// The sessions that match: those whose title does, then the others, each newest first.
#[derive(Clone, Debug, Default)]
pub struct Found {
    /// How many sessions match.
    pub total: usize,
    /// The page that was asked for.
    pub hits: Vec<Hit>,
    /// How many logs could not be searched.
    pub skipped: usize,
}

/// A session's first match. A fork matches only on its own events.
#[derive(Clone, Debug)]
pub struct Hit {
    /// The session.
    pub session: Arc<Summary>,
    /// The event that matches; `None` for the title.
    pub seq: Option<u64>,
    /// The original text around the match, with `…` where it is cut.
    pub snippet: String,
    /// The bytes of `snippet` that match.
    pub highlight: Range<usize>,
}

pub(crate) fn search(
    view: &View,
    query: &Query,
    scope: &Scope,
    page: Range<usize>,
) -> Result<Found, Damaged> {
    let summary = |rank: u32| &view.sessions[rank as usize].summary;
    let title =
        |rank: u32| summary(rank).title.as_deref().filter(|_| summary(rank).has_own_title).map(str::as_bytes);
    let mut by_title = Vec::new();
    if query.looks_in(Part::Title as u8) {
        let likely =
            (0..).zip(&view.title_masks).filter(|(_, mask)| *mask & query.title_mask == query.title_mask);
        let matches = |rank: &u32| {
            title(*rank).is_some_and(|title| query.matcher.is_match(title)) && scope.holds(summary(*rank))
        };
        by_title.extend(likely.map(|(rank, _)| rank).filter(matches));
    }

    let mut blocks = candidates(view, query)?;
    blocks.retain(|BlockId { rank, .. }| {
        by_title.binary_search(rank).is_err() && (scope.is_everything() || scope.holds(summary(*rank)))
    });
    let block = |BlockId { rank, index }| &view.sessions[rank as usize].blocks[index as usize];
    let first_match =
        |buffer: &mut Vec<u8>, of_one_session: &[BlockId]| -> Result<Option<BlockId>, Damaged> {
            for &id in of_one_session {
                if query.first_passage(summary(id.rank), view.segments.read(block(id), buffer)?).is_some() {
                    return Ok(Some(id));
                }
            }
            Ok(None)
        };
    let (mut buffer, same_session) = (Vec::new(), |one: &BlockId, next: &BlockId| one.rank == next.rank);
    let by_content: Vec<_> = if blocks.len() < PARALLEL_FROM {
        blocks
            .chunk_by(same_session)
            .filter_map(|ids| first_match(&mut buffer, ids).transpose())
            .collect::<Result<_, _>>()?
    } else {
        blocks
            .par_chunk_by(same_session)
            .map_init(Vec::new, first_match)
            .filter_map(Result::transpose)
            .collect::<Result<_, _>>()?
    };

    let mut hits = Vec::new();
    let all =
        by_title.iter().map(|&rank| (rank, None)).chain(by_content.iter().map(|&id| (id.rank, Some(id))));
    for (rank, id) in all.take(page.end).skip(page.start) {
        let (seq, text) = match id {
            None => (None, title(rank)),
            Some(id) => {
                let passage = query.first_passage(summary(rank), view.segments.read(block(id), &mut buffer)?);
                passage.map(|passage| (passage.seq, passage.text)).unzip()
            }
        };
        let (snippet, highlight) = snippet(text.unwrap_or_default(), &query.matcher);
        hits.push(Hit { session: Arc::clone(summary(rank)), seq, snippet, highlight });
    }
    Ok(Found { total: by_title.len() + by_content.len(), hits, skipped: view.skipped.len() })
}

/// The blocks that may match, in order.
fn candidates(view: &View, query: &Query) -> Result<Vec<BlockId>, Damaged> {
    if query.parts & !(1 << Part::Title as u8) == 0 {
        return Ok(Vec::new());
    }
    let mut blocks = view.held.clone();
    for (id, segment) in &view.segments.0 {
        let slots = &view.slots[id];
        blocks.extend(segment.candidates(&query.rows)?.filter_map(|slot| *slots.get(slot)?));
    }
    blocks.sort_unstable();
    Ok(blocks)
}

fn snippet(text: &[u8], matcher: &Matcher) -> (String, Range<usize>) {
    let starts_char = |at: &usize| text.get(*at).is_none_or(|byte| byte & 0xC0 != 0x80);
    let back = |from: usize, chars| (0..=from).rev().filter(starts_char).nth(chars).unwrap_or(0);
    let forward =
        |from: usize, chars| (from..=text.len()).filter(starts_char).nth(chars).unwrap_or(text.len());
    let found = matcher.find(text).unwrap_or_default();
    let start = back(found.start, 0);
    let end = forward(found.end, 0).min(forward(start, SNIPPET_MATCH));
    let (from, to) = (back(start, SNIPPET_MARGIN), forward(end, SNIPPET_MARGIN));
    let lead = if from > 0 { "…" } else { "" };
    let snippet =
        [lead, &String::from_utf8_lossy(&text[from..to]), if to < text.len() { "…" } else { "" }].concat();
    (snippet, lead.len() + start - from..lead.len() + end - from)
}
