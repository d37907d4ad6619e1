//! Rows to [`Event`]s, for every log format and the socket.
//!
//! Each row type is read into a struct that names only visible fields, and text is taken only from
//! blocks of type `text`. Reasoning sits in too many places for stripping to be safe.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{Event, EventKind, InboxItem, Source, StepId, TurnEnd, Usage};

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

/// Reads the `data` of a row with this type and time.
struct Data<'a>(&'a str, i64);

impl<'de> de::DeserializeSeed<'de> for Data<'_> {
    type Value = EventKind;

    fn deserialize<D: Deserializer<'de>>(self, data: D) -> Result<EventKind, D::Error> {
        /// Reads the named fields of `data`, and no others, into local variables.
        macro_rules! read {
            ($($(#[$attribute:meta])* $field:ident: $type:ty),+) => {
                #[derive(Deserialize)]
                #[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
                struct Fields<'a> {
                    $($(#[$attribute])* $field: $type,)+
                    #[serde(skip)]
                    _row: std::marker::PhantomData<&'a ()>,
                }
                let Fields { $($field,)+ .. } = Fields::deserialize(data)?;
            };
        }

        let Self(name, time) = self;
        Ok(match name {
            "turn/start" => {
                read!(turn: u64);
                EventKind::TurnStart { turn }
            }
            "turn/end" => {
                read!(turn: u64, reason: Reason);
                EventKind::TurnEnd { turn, reason: reason.into() }
            }
            "step/start" => EventKind::StepStart(StepId::deserialize(data)?),
            "step/end" => EventKind::StepEnd(StepId::deserialize(data)?),
            "llm/retry-started" => EventKind::RetryStarted(StepId::deserialize(data)?),
            "agent/inbox/spliced" => {
                read!(target: String, start: usize, #[serde(default)] removed_count: usize,
                    #[serde(default)] inserted: Vec<InboxItem>, outcome: Option<IgnoredAny>);
                let withdrawn = outcome.is_some();
                EventKind::InboxSpliced { target, start, removed: removed_count, inserted, withdrawn }
            }
            "user/message" => {
                read!(content: Vec<Block<'a>>, #[serde(default)] source: Source);
                // A sub-agent's closing message is quoted in a block of its own.
                let text = if source.is_prompt() {
                    texts(&content).collect::<Vec<_>>().join("\n")
                } else {
                    spoken(texts(&content))
                };
                EventKind::UserMessage { source, text }
            }
            "assistant/message" => {
                read!(turn: u64, step: u64, message: Option<Message<'a>>, #[serde(default)] content: Vec<Block<'a>>,
                    usage: Option<Counts>, #[serde(default)] stream: Stream);
                let text = spoken(texts(message.as_ref().map_or(&content, |message| &message.content)));
                let (usage, first_token_at) = (usage.map(Into::into).or(stream.usage), stream.first_token_at);
                EventKind::AssistantMessage { step: StepId { turn, step }, text, usage, first_token_at }
            }
            "assistant/attempt" => {
                read!(turn: u64, step: u64, #[serde(default)] stream: Stream);
                let Stream { usage, first_token_at } = stream;
                EventKind::ModelOutput { step: StepId { turn, step }, usage, first_token_at }
            }
            "assistant/chunk" => {
                read!(turn: u64, step: u64, chunk: Chunk<'a>);
                let first_token_at = chunk.is_token().then_some(time);
                EventKind::ModelOutput {
                    step: StepId { turn, step },
                    usage: chunk.usage.map(Into::into),
                    first_token_at,
                }
            }
            "text-chunks" | "reasoning-chunks" | "tool-call-chunks" => {
                let run = StreamEntry::deserialize(data)?;
                let step = StepId { turn: run.turn, step: run.step };
                EventKind::ModelOutput { step, usage: None, first_token_at: run.first_token_from(time) }
            }
            "tool/call" => {
                read!(call_id: String, name: String, #[serde(default)] arguments: String);
                EventKind::ToolCall { call_id, name, arguments }
            }
            "tool/result" => {
                read!(message: Option<Message<'a>>, #[serde(default)] call_id: String,
                    #[serde(default)] content: Vec<Block<'a>>, #[serde(default)] is_error: bool);
                let message =
                    message.unwrap_or(Message { content, source: CallSource { call_id }, is_error });
                // Before format 4, the result is wrapped in one more block.
                let (content, is_error) = match message.content.as_slice() {
                    [wrapper] if wrapper.kind == "tool-result" => (&wrapper.content, wrapper.is_error),
                    _ => (&message.content, message.is_error),
                };
                // A sub-agent's answer can come back as a tool's result.
                EventKind::ToolResult {
                    text: spoken(texts(content)),
                    call_id: message.source.call_id,
                    is_error,
                }
            }
            "tool/ptc-dispatch-start" | "tool/code-dispatch-start" => {
                read!(#[serde(default)] sub_call_id: String, name: String, arguments: Box<RawValue>);
                EventKind::NestedCall { call_id: sub_call_id, name, arguments: arguments.get().to_owned() }
            }
            "tool/ptc-dispatch" | "tool/code-dispatch" => {
                read!(#[serde(default)] sub_call_id: String, #[serde(default)] content: Vec<Block<'a>>,
                    #[serde(default)] is_error: bool);
                EventKind::NestedResult { call_id: sub_call_id, text: spoken(texts(&content)), is_error }
            }
            "approval/asked" => {
                read!(id: String, tool_name: String, call_id: Option<String>, reason: Option<String>);
                EventKind::ApprovalAsked { id, tool_name, call_id, reason }
            }
            "approval/decided" => {
                read!(id: String, outcome: String);
                EventKind::ApprovalDecided { id, outcome }
            }
            "job/registered" => {
                read!(job_id: String);
                EventKind::JobStarted { job_id }
            }
            "job/settled" => {
                read!(job_id: String);
                EventKind::JobSettled { job_id }
            }
            "subagent/catalog" => {
                read!(child_id: String, #[serde(default)] mode: String);
                EventKind::SubagentStarted { child: child_id.into(), background: mode == "continuable" }
            }
            "tool-workflow/agent-start" => {
                read!(#[serde(default)] child_id: String);
                EventKind::WorkflowAgent { child: child_id.into() }
            }
            "goal/change" => {
                read!(#[serde(default)] goal: serde_json::Value);
                let [phase, reason] = [&goal["phase"], &goal["blockedReason"]["message"]]
                    .map(|text| text.as_str().map(Into::into));
                EventKind::Goal { phase, reason }
            }
            "command/run" => {
                read!(name: String, args: Option<String>);
                let line = format!("{name} {}", args.unwrap_or_default().trim());
                EventKind::Command { line: line.trim_end().to_owned() }
            }
            "compaction/summary" => {
                read!(summary: Vec<Block<'a>>);
                EventKind::Compaction { summary: spoken(texts(&summary)) }
            }
            "session/title" => {
                read!(title: String);
                EventKind::Title(spoken([title.as_str()]))
            }
            "sandbox/mode" => {
                read!(mode: String);
                EventKind::Sandbox(mode.parse().ok())
            }
            "approval/policy" => {
                read!(policy: String);
                EventKind::ApprovalPolicy(policy)
            }
            "agent-preset/selected" => {
                read!(agent_preset: String);
                EventKind::PresetSelected(agent_preset)
            }
            "session/end-seed" => {
                read!(#[serde(default)] inherited: bool);
                EventKind::EndSeed { inherited }
            }
            "model/selection" => EventKind::ModelSelected(Deserialize::deserialize(data)?),
            _ => {
                IgnoredAny::deserialize(data)?;
                EventKind::Other(name.to_owned())
            }
        })
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct Reason {
    kind: String,
    #[serde(default)]
    error: ProviderError,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProviderError {
    code: String,
    status: Option<u16>,
    message: String,
}

impl From<Reason> for TurnEnd {
    fn from(Reason { kind, error: ProviderError { code, status, message } }: Reason) -> Self {
        match kind.as_str() {
            "completed" => Self::Completed,
            "error" => Self::Error { code, status, message },
            "max-tokens" => Self::MaxTokens,
            "aborted" => Self::Aborted,
            "interrupted" => Self::Interrupted,
            _ => Self::Other(kind),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message<'a> {
    #[serde(borrow)]
    content: Vec<Block<'a>>,
    #[serde(default)]
    source: CallSource,
    #[serde(default)]
    is_error: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CallSource {
    call_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Block<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    text: Cow<'a, str>,
    #[serde(borrow)]
    content: Vec<Block<'a>>,
    is_error: bool,
}

fn texts<'a>(blocks: &'a [Block<'_>]) -> impl Iterator<Item = &'a str> {
    blocks.iter().filter(|block| block.kind == "text").map(|block| &*block.text)
}

/// The text of blocks that a model wrote. Some models open it with their reasoning, in tags. If those are
/// never closed, all the rest is reasoning.
fn spoken<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    let mut thinking = false;
    let without_thinking = |mut text: &'a str| loop {
        if thinking {
            text = text.split_once("</think>")?.1.trim_start();
        }
        thinking = text.trim_start().starts_with("<think>");
        if !thinking {
            return Some(text).filter(|text| !text.is_empty());
        }
    };
    texts.into_iter().filter_map(without_thinking).collect::<Vec<_>>().join("\n")
}

/// A count as a provider may give it, which must not cost the row its text.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Counts {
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

/// All that is kept of a model call's stream.
#[derive(Default)]
struct Stream {
    first_token_at: Option<i64>,
    usage: Option<Usage>,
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
struct StreamEntry<'a> {
    turn: u64,
    step: u64,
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
    fn first_token_from(&self, start: i64) -> Option<i64> {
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
struct Chunk<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow, alias = "argumentsDelta")]
    text: Cow<'a, str>,
    name: Option<IgnoredAny>,
    usage: Option<Counts>,
}

impl Chunk<'_> {
    fn is_token(&self) -> bool {
        self.kind.ends_with("-delta") && (!self.text.is_empty() || self.name.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
