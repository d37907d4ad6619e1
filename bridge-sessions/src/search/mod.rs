//! The two kinds of search, and what they give.

mod exact;
mod literals;
mod matcher;
mod ranked;
mod words;

use std::{ops::Range, sync::Arc};

pub use self::{exact::Query, words::Words};
pub(crate) use self::{exact::search as exact, ranked::search as ranked};
use crate::{Error, Summary};

/// Characters of a snippet on each side of the match, and of the match itself.
const SNIPPET_MARGIN: usize = 60;
const SNIPPET_MATCH: usize = 200;

/// The sessions that match.
#[derive(Clone, Debug, Default)]
pub struct Found {
    /// How many sessions match.
    pub total: usize,
    /// The page that was asked for.
    pub hits: Vec<Hit>,
    /// How many logs could not be searched.
    pub skipped: usize,
}

/// A session, and one place where it matches. A fork matches only on its own events.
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

impl Hit {
    /// `found` is the match, in `text`.
    fn new(session: &Arc<Summary>, seq: Option<u64>, text: &[u8], found: Range<usize>) -> Self {
        let starts_char = |at: &usize| text.get(*at).is_none_or(|byte| byte & 0xC0 != 0x80);
        let back = |from: usize, chars| (0..=from).rev().filter(starts_char).nth(chars).unwrap_or(0);
        let forward =
            |from: usize, chars| (from..=text.len()).filter(starts_char).nth(chars).unwrap_or(text.len());
        let start = back(found.start, 0);
        let end = forward(found.end, 0).min(forward(start, SNIPPET_MATCH));
        let (from, to) = (back(start, SNIPPET_MARGIN), forward(end, SNIPPET_MARGIN));
        let lead = if from > 0 { "…" } else { "" };
        let snippet =
            [lead, &String::from_utf8_lossy(&text[from..to]), if to < text.len() { "…" } else { "" }]
                .concat();
        let highlight = lead.len() + start - from..lead.len() + end - from;
        Self { session: Arc::clone(session), seq, snippet, highlight }
    }
}

fn invalid_query(text: &str, why: impl Into<String>) -> Error {
    Error::InvalidQuery { query: text.to_owned(), why: why.into() }
}

fn check_size(text: &str, limit: usize) -> Result<(), Error> {
    match text.len() {
        0 => Err(invalid_query(text, "it is empty")),
        size if size > limit => {
            Err(invalid_query(text, format!("it has {size} bytes, and the limit is {limit}")))
        }
        _ => Ok(()),
    }
}
