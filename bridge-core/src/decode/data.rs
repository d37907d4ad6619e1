//! The `data` of each row type.

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny},
};
use serde_json::value::RawValue;

use super::{
    message::{Block, Message, MessageSource, spoken, texts},
    stream::{Chunk, Counts, Stream, StreamEntry},
};
use crate::{ApprovalOutcome, EventKind, InboxItem, InboxQueue, Source, StepId, TurnEnd, TurnError};

/// Reads the `data` of a row with this type and time.
pub struct Data<'a>(pub &'a str, pub i64);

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
                read!(target: InboxQueue, start: usize, #[serde(default)] removed_count: usize,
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
                let model = message.and_then(|message| message.source.model);
                EventKind::AssistantMessage {
                    step: StepId { turn, step },
                    text,
                    model,
                    usage,
                    first_token_at,
                }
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
                let message = message.unwrap_or(Message {
                    content,
                    source: MessageSource { call_id, model: None },
                    is_error,
                });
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
                read!(id: String, outcome: ApprovalOutcome);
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
                let phase = goal["phase"].as_str().filter(|phase| *phase != "complete");
                let reason = goal["blockedReason"]["message"].as_str();
                let unfinished =
                    phase.map(|phase| reason.map_or_else(|| format!("it is {phase}"), Into::into));
                EventKind::Goal { unfinished }
            }
            "command/run" => {
                read!(name: String, args: Option<String>);
                let line = format!("{name} {}", args.unwrap_or_default().trim());
                EventKind::Command { line: line.trim_end().to_owned() }
            }
            "compaction/summary" => {
                read!(summary: Vec<Block<'a>>, model: Option<String>, usage: Option<Counts>);
                EventKind::Compaction {
                    summary: spoken(texts(&summary)),
                    model,
                    usage: usage.map(Into::into),
                }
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
struct Reason {
    kind: String,
    #[serde(default)]
    error: TurnError,
}

impl From<Reason> for TurnEnd {
    fn from(Reason { kind, error }: Reason) -> Self {
        match kind.as_str() {
            "completed" => Self::Completed,
            "error" => Self::Error(error),
            "max-tokens" => Self::MaxTokens,
            "aborted" => Self::Aborted,
            "interrupted" => Self::Interrupted,
            _ => Self::Other(kind),
        }
    }
}
