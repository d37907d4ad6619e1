//! Ranked search. A session scores by BM25 over all its text, plus the same for its best passage of three events.
//!
//! The postings give each session's own score and its best block. Only the leading sessions' best blocks are read,
//! to find the passage.

use std::ops::Range;

use rayon::prelude::*;

use super::{Found, Hit, SNIPPET_MATCH, Words};
use crate::{
    Part, Scope,
    index::{Block, Damaged, Passage, Posting, terms},
    view::{BlockId, View},
};

/// BM25's usual `k1` and `b`.
const SATURATION: f32 = 1.2;
const SIZE_PENALTY: f32 = 0.75;
/// How many sessions are put in order by their passages.
const LEADERS: usize = 24;
const PASSAGE_EVENTS: usize = 3;
/// The bytes of a passage of ordinary length. A far longer one, such as a file that a tool printed, counts as at most
/// [`MAX_PASSAGE_SIZE`] of these, or no word in it would matter.
const PASSAGE_BYTES: f32 = 450.0;
const MAX_PASSAGE_SIZE: f32 = 4.0;
/// How many mentions in the text a word in the title is worth.
const TITLE_MENTIONS: f32 = 3.0;

/// What a term adds for being `count` times in a text that is `size` times as long as usual.
fn bm25(count: f32, size: f32) -> f32 {
    count * (SATURATION + 1.0) / (count + SATURATION * (1.0 - SIZE_PENALTY + SIZE_PENALTY * size))
}

/// A session that has some of the words.
#[derive(Clone, Copy, Default)]
struct Candidate {
    rank: u32,
    whole: f32,
    /// The score of its best block, until that is read and this becomes the score of its best passage.
    passage: f32,
    best_block: Option<u32>,
}

fn by_score(one: &Candidate, other: &Candidate) -> std::cmp::Ordering {
    (other.whole + other.passage).total_cmp(&(one.whole + one.passage)).then(one.rank.cmp(&other.rank))
}

/// The best first.
pub(crate) fn search(
    view: &View,
    words: &Words,
    scope: &Scope,
    page: Range<usize>,
) -> Result<Found, Damaged> {
    let mut search = Search { view, words, weights: Vec::new() };
    let mut candidates = search.candidates()?;
    candidates.retain(|it| it.whole > 0.0 && (scope.is_everything() || scope.holds(view.summary(it.rank))));
    let (total, needed) = (candidates.len(), page.end.max(LEADERS));
    if total > needed {
        candidates.select_nth_unstable_by(needed, by_score);
        candidates.truncate(needed);
    }
    candidates.sort_unstable_by(by_score);

    let (leaders, others) = candidates.split_at(candidates.len().min(LEADERS));
    let others_on_page = others.get(page.start.saturating_sub(LEADERS)..).unwrap_or_default();
    let read =
        leaders.par_iter().chain(others_on_page).map_init(Vec::new, |buffer, it| search.read(*it, buffer));
    let mut read = read.collect::<Result<Vec<_>, _>>()?;
    read[..leaders.len()].sort_by(|(one, _), (other, _)| by_score(one, other));
    let hits = read.into_iter().map(|(_, hit)| hit).skip(page.start.min(LEADERS)).take(page.len()).collect();
    Ok(Found { total, hits, skipped: view.skipped.len() })
}

struct Search<'a> {
    view: &'a View,
    words: &'a Words,
    /// For each term: the rarer, the higher.
    weights: Vec<f32>,
}

/// A term of the query in a text.
struct Mention {
    /// Its index among the query's.
    term: usize,
    bytes: Range<usize>,
}

impl Search<'_> {
    /// Every session, by rank, as the postings score it. Fills in the weights.
    fn candidates(&mut self) -> Result<Vec<Candidate>, Damaged> {
        let (view, sessions) = (self.view, self.view.sessions.len());
        let usual_size = (view.sizes.iter().sum::<f32>() / sessions as f32).max(1.0);
        let mut candidates: Vec<_> =
            (0..sessions as u32).map(|rank| Candidate { rank, ..Candidate::default() }).collect();
        // By segment and slot. The held blocks come last, as if they were one more segment.
        let sizes = view.segments.0.keys().map(|id| view.slots[id].len()).chain([view.held.len()]);
        let mut block_scores: Vec<_> = sizes.map(|size| vec![0.0_f32; size]).collect();
        for (term, (_, weight)) in self.words.terms.iter().enumerate() {
            let (in_blocks, mut in_sessions) = (self.counts_in_blocks(term)?, self.counts_in_titles(term));
            in_blocks.iter().for_each(|count| in_sessions[count.block.rank as usize] += count.count);
            let having = in_sessions.iter().filter(|count| **count > 0.0).count() as f32;
            let weight = weight * ((sessions as f32 - having + 0.5) / (having + 0.5)).ln_1p();
            self.weights.push(weight);
            for ((candidate, count), size) in candidates.iter_mut().zip(in_sessions).zip(&view.sizes) {
                candidate.whole += weight * bm25(count, size / usual_size);
            }
            for BlockCount { block, segment, slot, count } in in_blocks {
                let (score, candidate) =
                    (&mut block_scores[segment][slot], &mut candidates[block.rank as usize]);
                *score += weight * bm25(count, 1.0);
                if *score > candidate.passage {
                    (candidate.passage, candidate.best_block) = (*score, Some(block.index));
                }
            }
        }
        Ok(candidates)
    }

    fn counts_in_blocks(&self, term: usize) -> Result<Vec<BlockCount>, Damaged> {
        let (view, term, mut counts) = (self.view, self.words.terms[term].0, Vec::new());
        let mut add = |block, segment, slot, postings: &[Posting]| {
            let wanted = postings.iter().filter(|posting| self.words.parts.has(posting.part()));
            let count: f32 = wanted.map(|posting| f32::from(posting.count())).sum();
            if count > 0.0 {
                counts.push(BlockCount { block, segment, slot, count });
            }
        };
        for (number, (id, segment)) in view.segments.0.iter().enumerate() {
            let slots = &view.slots[id];
            for postings in segment.postings(term)?.chunk_by(|one, next| one.slot() == next.slot()) {
                let slot = postings[0].slot();
                if let Some(Some(block)) = slots.get(slot) {
                    add(*block, number, slot, postings);
                }
            }
        }
        for (slot, block) in view.held.iter().enumerate() {
            if let Block::Held(held) = view.block(*block) {
                add(*block, view.segments.0.len(), slot, Posting::of_term(held.postings(), term));
            }
        }
        Ok(counts)
    }

    /// For every session, by rank.
    fn counts_in_titles(&self, term: usize) -> Vec<f32> {
        let mask = terms::mask_of(self.words.terms[term].0);
        let count = |(rank, title_terms): (u32, &u128)| {
            let has_term = title_terms & mask == mask
                && self.mentions(self.title(rank)).iter().any(|it| it.term == term);
            if has_term { TITLE_MENTIONS } else { 0.0 }
        };
        (0..).zip(&self.view.title_terms).map(count).collect()
    }

    /// Empty if titles are not searched.
    fn title(&self, rank: u32) -> &str {
        self.view
            .summary(rank)
            .own_title()
            .filter(|_| self.words.parts.has(Part::Title as u8))
            .unwrap_or_default()
    }

    fn mentions(&self, text: &str) -> Vec<Mention> {
        let mut mentions = Vec::new();
        terms::for_each_term_with(self.words.initials, text, |term, bytes| {
            let term = self.words.terms.iter().position(|(wanted, _)| *wanted == term);
            mentions.extend(term.map(|term| Mention { term, bytes }));
        });
        mentions
    }

    fn score<'a>(&self, mentions: impl IntoIterator<Item = &'a Mention>, bytes: usize) -> f32 {
        let mut counts = vec![0.0; self.weights.len()];
        mentions.into_iter().for_each(|mention| counts[mention.term] += 1.0);
        let size = (bytes as f32 / PASSAGE_BYTES).min(MAX_PASSAGE_SIZE);
        counts.into_iter().zip(&self.weights).map(|(count, weight)| weight * bm25(count, size)).sum()
    }

    /// Finds a session's best passage, which may be its title.
    fn read(&self, candidate: Candidate, buffer: &mut Vec<u8>) -> Result<(Candidate, Hit), Damaged> {
        let (view, rank) = (self.view, candidate.rank);
        let session = view.summary(rank);
        let block = match candidate.best_block {
            Some(index) => view.segments.read(view.block(BlockId { rank, index }), buffer)?,
            None => &[],
        };
        let events: Vec<_> = Passage::all_in(block)
            .filter(|event| self.words.parts.has(event.part) && session.is_own(event.seq))
            .map(|event| (Some(event.seq), event.as_str()))
            .map(|(seq, text)| (seq, text, self.mentions(text)))
            .collect();
        let title = [(None, self.title(rank), self.mentions(self.title(rank)))];
        let score = |passage: &[(Option<u64>, &str, Vec<Mention>)]| {
            // A title is short by nature, which says nothing of how well it matches.
            let bytes =
                passage.iter().map(|(seq, text, _)| seq.map_or(PASSAGE_BYTES as usize, |_| text.len()));
            self.score(passage.iter().flat_map(|(_, _, mentions)| mentions), bytes.sum())
        };
        let passages =
            (0..events.len()).map(|first| &events[first..events.len().min(first + PASSAGE_EVENTS)]);
        let passage = best(passages.chain([&title[..]]), |passage| score(passage)).unwrap_or(&title);

        let stretches =
            passage.iter().map(|(seq, text, mentions)| (*seq, *text, self.best_stretch(mentions)));
        let (seq, text, (_, bytes)) = best(stretches, |(_, _, (score, _))| *score).unwrap_or_default();
        let hit = Hit::new(session, seq, text.as_bytes(), bytes);
        Ok((Candidate { passage: score(passage), ..candidate }, hit))
    }

    /// The weight and the bytes of the run of mentions that shows most of the query, and fits in a snippet.
    fn best_stretch(&self, mentions: &[Mention]) -> (f32, Range<usize>) {
        let stretch_from = |first: usize| {
            let (mut weight, mut bytes, mut seen) = (0.0, mentions[first].bytes.clone(), Vec::new());
            let limit = bytes.start + SNIPPET_MATCH;
            for mention in mentions[first..].iter().take_while(|mention| mention.bytes.start < limit) {
                if !seen.contains(&mention.term) {
                    seen.push(mention.term);
                    (weight, bytes.end) =
                        (weight + self.weights[mention.term], bytes.end.max(mention.bytes.end));
                }
            }
            (weight, bytes)
        };
        best((0..mentions.len()).map(stretch_from), |(weight, _)| *weight).unwrap_or_default()
    }
}

/// How often a term is in the wanted parts of a block.
struct BlockCount {
    block: BlockId,
    /// The segment's position among the view's.
    segment: usize,
    slot: usize,
    count: f32,
}

/// The first with the highest score.
fn best<T>(all: impl Iterator<Item = T>, score: impl Fn(&T) -> f32) -> Option<T> {
    all.map(|item| (score(&item), item))
        .min_by(|(one, _), (other, _)| other.total_cmp(one))
        .map(|(_, item)| item)
}
