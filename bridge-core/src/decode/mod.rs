//! Rows to [`Event`]s, for every log format and the socket.
//!
//! Each row type is read into a struct that names only visible fields, and text is taken only from
//! blocks of type `text`. Reasoning sits in too many places for stripping to be safe.

mod data;
mod message;
mod stream;

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use self::{data::Data, message::Text};
use crate::{Event, EventKind};

/// A row is not JSON, or lacks what its type must have. It does not quote the row, which may hold
/// reasoning.
#[derive(Debug, thiserror::Error)]
#[error("malformed session event (at byte {0})")]
pub struct DecodeError(usize);

impl Event {
    /// Decodes one row: a line of a log, or the `event` of a record on the socket.
    pub fn decode(row: &[u8]) -> Result<Self, DecodeError> {
        let parse = |row: &[u8]| serde_json::from_slice::<Row>(row).map(|row| row.0);
        parse(row)
            .or_else(|error| parse(&without_lone_surrogates(row)).map_err(|_| DecodeError(error.column())))
    }
}

/// JavaScript cuts text between the halves of an emoji, and writes the half that is left as an escape
/// which no Rust string can hold. Each becomes U+FFFD.
fn without_lone_surrogates(row: &[u8]) -> Vec<u8> {
    let unit_at = |at: usize| {
        let hex = row.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(hex).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (row.to_vec(), 0);
    while at < row.len() {
        at += match unit_at(at) {
            Some(0xD800..0xDC00) if matches!(unit_at(at + 6), Some(0xDC00..0xE000)) => 12,
            Some(0xD800..0xE000) => {
                mended[at..at + 6].copy_from_slice(b"\\uFFFD");
                6
            }
            _ if row[at] == b'\\' => 2,
            _ => 1,
        };
    }
    mended
}

struct Row(Event);

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(row: D) -> Result<Self, D::Error> {
        row.deserialize_map(RowVisitor)
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Field {
    Type,
    #[serde(alias = "seq0")]
    Seq,
    #[serde(alias = "time0")]
    Time,
    Data,
    #[serde(other)]
    Other,
}

struct RowVisitor;

impl<'de> Visitor<'de> for RowVisitor {
    type Value = Row;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a session event")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut row: A) -> Result<Row, A::Error> {
        let (mut name, mut seq, mut time) = (None::<Text<'de>>, None, None);
        let (mut kind, mut early_data) = (None, None::<&RawValue>);
        while let Some(field) = row.next_key()? {
            match (field, &name, time) {
                (Field::Type, ..) => name = Some(row.next_value()?),
                (Field::Seq, ..) => seq = Some(row.next_value()?),
                (Field::Time, ..) => time = Some(row.next_value()?),
                // Harness writes `data` after the rest, which lets it be read in the same pass.
                (Field::Data, Some(name), Some(time)) => {
                    kind = Some(row.next_value_seed(Data(&name.0, time))?)
                }
                (Field::Data, ..) => early_data = Some(row.next_value()?),
                (Field::Other, ..) => drop(row.next_value::<IgnoredAny>()?),
            }
        }
        let (Some(Text(name)), Some(seq), Some(time)) = (name, seq, time) else {
            return Err(de::Error::missing_field("type, seq or time"));
        };
        let kind = match (kind, early_data) {
            (Some(kind), _) => kind,
            (None, Some(data)) => {
                de::DeserializeSeed::deserialize(Data(&name, time), data).map_err(de::Error::custom)?
            }
            (None, None) => EventKind::Other(name.into_owned()),
        };
        Ok(Row(Event { seq, time, kind }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Usage;

    fn answer(blocks: &str, usage: &str) -> (String, Option<Usage>) {
        let data = format!(r#"{{"turn":1,"step":1,"message":{{"content":[{blocks}]}},"usage":{usage}}}"#);
        let row = format!(r#"{{"data":{data},"type":"assistant/message","seq":1,"time":1}}"#);
        match Event::decode(row.as_bytes()).unwrap().kind {
            EventKind::AssistantMessage { text, usage, .. } => (text, usage),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn half_an_emoji_and_odd_counts_do_not_cost_a_row() {
        let blocks =
            r#"{"type":"reasoning","text":"\udc00"},{"type":"text","text":"\ud83d\ude00 \\ud83d \ud83d"}"#;
        let (text, usage) = answer(blocks, r#"{"inputTokens":null,"outputTokens":2.5,"cacheReadTokens":-3}"#);
        assert_eq!(text, "😀 \\ud83d \u{FFFD}");
        assert_eq!(usage, Some(Usage { output_tokens: 2, ..Usage::default() }));
    }

    #[test]
    fn thinking_is_dropped_across_blocks_but_not_in_the_middle_of_an_answer() {
        let blocks = r#"{"type":"text","text":" <think>a"},{"type":"text","text":"b</think> Use <think>."}"#;
        assert_eq!(answer(blocks, "null").0, "Use <think>.");
    }
}
