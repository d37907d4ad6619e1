//! A model call's stream, of which only the time of the first token and the counts are kept.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::message::Text;
use crate::Usage;

/// A count as a provider may give it, which must not cost the row its text.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    input_tokens: Option<f64>,
    output_tokens: Option<f64>,
    cache_read_tokens: Option<f64>,
    cache_write_tokens: Option<f64>,
}

impl From<Counts> for Usage {
    fn from(counts: Counts) -> Self {
        let whole = |count: Option<f64>| count.unwrap_or(0.0) as u64;
        Self {
            input_tokens: whole(counts.input_tokens),
            output_tokens: whole(counts.output_tokens),
            cache_read_tokens: whole(counts.cache_read_tokens),
            cache_write_tokens: whole(counts.cache_write_tokens),
        }
    }
}

#[derive(Default)]
pub struct Stream {
    pub first_token_at: Option<i64>,
    pub usage: Option<Usage>,
}

impl<'de> Deserialize<'de> for Stream {
    fn deserialize<D: Deserializer<'de>>(stream: D) -> Result<Self, D::Error> {
        stream.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Stream {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of chunks")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_element::<StreamEntry<'de>>()? {
            self.first_token_at = self.first_token_at.or_else(|| entry.first_token_from(entry.time));
            self.usage = entry.chunk.and_then(|chunk| chunk.usage).map(Into::into).or(self.usage);
        }
        Ok(self)
    }
}

/// One chunk, or a packed run of deltas whose member `k` came `dt[0] + … + dt[k-1]` after the first.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StreamEntry<'a> {
    pub turn: u64,
    pub step: u64,
    #[serde(alias = "time0")]
    time: i64,
    #[serde(borrow)]
    chunk: Option<Chunk<'a>>,
    name: Option<IgnoredAny>,
    #[serde(borrow)]
    dt: Option<&'a RawValue>,
    #[serde(borrow, alias = "args")]
    texts: Option<&'a RawValue>,
}

impl StreamEntry<'_> {
    pub fn first_token_from(&self, start: i64) -> Option<i64> {
        if let Some(chunk) = &self.chunk {
            return chunk.is_token().then_some(start);
        }
        let texts = self.texts?.get();
        // Nearly every run opens with a token, which spares parsing the rest.
        if self.name.is_some() || (texts.starts_with("[\"") && !texts.starts_with("[\"\"")) {
            return Some(start);
        }
        let first =
            serde_json::from_str::<Vec<Text<'_>>>(texts).ok()?.iter().position(|text| !text.0.is_empty())?;
        let gaps: Vec<i64> = serde_json::from_str(self.dt?.get()).ok()?;
        Some(gaps.iter().take(first).fold(start, |time, gap| time.saturating_add(*gap)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Chunk<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow, alias = "argumentsDelta")]
    text: Cow<'a, str>,
    name: Option<IgnoredAny>,
    pub usage: Option<Counts>,
}

impl Chunk<'_> {
    pub fn is_token(&self) -> bool {
        self.kind.ends_with("-delta") && (!self.text.is_empty() || self.name.is_some())
    }
}
