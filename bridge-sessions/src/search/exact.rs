//! Exact search. The index proposes blocks, and the query's own matcher decides.

use std::ops::Range;

use rayon::prelude::*;

use super::{Found, Hit, check_size, invalid_query, literals, matcher::Matcher};
use crate::{
    Error, Part, Scope, Summary,
    index::{Damaged, Passage, grams},
    view::{BlockId, View},
    visible::Parts,
};

const MAX_LITERAL_BYTES: usize = 64 << 10;
const MAX_PATTERN_BYTES: usize = 4 << 10;
/// More rows than this hardly narrow a search further.
const MAX_ROWS: usize = 24;
/// Below this many blocks, waking the other cores costs more than it saves.
const PARALLEL_FROM: usize = 256;

/// What to look for. Case is ignored, by Unicode's simple case folding. A match lies within one event.
#[derive(Clone, Debug)]
pub struct Query {
    matcher: Matcher,
    /// A matching block has all the rows of one of these.
    rows: Vec<Vec<usize>>,
    title_mask: u128,
    parts: Parts,
}

impl Query {
    /// A substring, of up to 64 KiB.
    pub fn literal(text: &str) -> Result<Self, Error> {
        check_size(text, MAX_LITERAL_BYTES)?;
        Self::new(text, Matcher::literal(text), &[vec![text.to_owned()]])
    }

    /// A regular expression in the syntax of the `regex` crate, of up to 4 KiB. `^` and `$` match at the
    /// ends of lines, and `(?-i)` makes case count.
    pub fn regex(pattern: &str) -> Result<Self, Error> {
        check_size(pattern, MAX_PATTERN_BYTES)?;
        Self::new(pattern, Matcher::regex(pattern), &literals::required(pattern))
    }

    /// Looks only in these parts. The default is all but [`Part::Context`].
    pub fn within(self, parts: impl IntoIterator<Item = Part>) -> Self {
        Self { parts: parts.into_iter().collect(), ..self }
    }

    /// A match holds all the literals of one of the `alternatives`.
    fn new(
        text: &str,
        matcher: Result<Matcher, regex::Error>,
        alternatives: &[Vec<String>],
    ) -> Result<Self, Error> {
        let matcher = matcher.map_err(|error| {
            invalid_query(text, error.to_string().lines().last().unwrap_or_default().replace("error: ", ""))
        })?;
        let rows_of = |literals: &Vec<String>| {
            let mut rows = Vec::new();
            literals.iter().for_each(|literal| grams::for_each_row(literal, |row| rows.push(row)));
            // In this order they come from all over the query.
            rows.sort_unstable();
            rows.dedup();
            rows.truncate(MAX_ROWS);
            rows
        };
        let mask_of =
            |literals: &Vec<String>| literals.iter().fold(0, |mask, literal| mask | grams::mask(literal));
        Ok(Self {
            matcher,
            rows: alternatives.iter().map(rows_of).collect(),
            title_mask: alternatives.iter().fold(u128::MAX, |mask, literals| mask & mask_of(literals)),
            parts: Parts::default(),
        })
    }

    fn first_passage<'a>(&self, session: &Summary, block: &'a [u8]) -> Option<Passage<'a>> {
        Passage::all_in(block).find(|passage| {
            self.parts.has(passage.part) && session.is_own(passage.seq) && self.matcher.is_match(passage.text)
        })
    }
}

/// Those whose title matches, then the others, each newest first and with its first match.
pub(crate) fn search(
    view: &View,
    query: &Query,
    scope: &Scope,
    page: Range<usize>,
) -> Result<Found, Damaged> {
    let summary = |rank| view.summary(rank);
    let title = |rank| summary(rank).own_title().map(str::as_bytes);
    let mut by_title = Vec::new();
    if query.parts.has(Part::Title as u8) {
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
    let first_match = |buffer: &mut Vec<u8>,
                       of_one_session: &[BlockId]|
     -> Result<Option<BlockId>, Damaged> {
        for &id in of_one_session {
            if query.first_passage(summary(id.rank), view.segments.read(view.block(id), buffer)?).is_some() {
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
                let passage =
                    query.first_passage(summary(rank), view.segments.read(view.block(id), &mut buffer)?);
                passage.map(|passage| (passage.seq, passage.text)).unzip()
            }
        };
        let text = text.unwrap_or_default();
        hits.push(Hit::new(summary(rank), seq, text, query.matcher.find(text).unwrap_or_default()));
    }
    Ok(Found { total: by_title.len() + by_content.len(), hits, skipped: view.skipped.len() })
}

/// The blocks that may match, in order.
fn candidates(view: &View, query: &Query) -> Result<Vec<BlockId>, Damaged> {
    if !query.parts.has_content() {
        return Ok(Vec::new());
    }
    let mut blocks = view.held.clone();
    for (id, segment) in &view.segments.0 {
        let slots = &view.slots[id];
        for rows in &query.rows {
            blocks.extend(segment.candidates(rows)?.filter_map(|slot| *slots.get(slot)?));
        }
    }
    blocks.sort_unstable();
    blocks.dedup();
    Ok(blocks)
}
