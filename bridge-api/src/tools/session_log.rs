//! `session_log`: a stretch of one session.

use std::path::PathBuf;

use bridge_core::SessionId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::LocalTime;

/// Asks for some of a session's events.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionLog {
    pub session_id: SessionId,
    /// How many events, at most 500.
    pub tail: Option<usize>,
    /// The first events instead.
    pub head: Option<usize>,
    pub preset: Option<LogPreset>,
    /// Event types, such as turn/end.
    pub types: Option<Vec<String>>,
    pub around_seq: Option<u64>,
    /// To page back.
    pub before_seq: Option<u64>,
    /// Pages a text that has moreChars.
    pub text_offset: Option<usize>,
}

/// Which kinds of event to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(description = "")]
pub enum LogPreset {
    Dialog,
    Tools,
    All,
}

/// Some of a session's events, oldest first.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogReply {
    pub header: LogHeader,
    /// How many events of the wanted kinds the session has.
    pub total_matched: u64,
    pub truncated: bool,
    /// How many frames and rows of the log cannot be read, if any.
    pub damaged: Option<u32>,
    /// The `beforeSeq` that gives earlier events, if there are any.
    pub next_before_seq: Option<u64>,
    pub events: Vec<LogEvent>,
}

/// The session that a log belongs to.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogHeader {
    pub id: SessionId,
    pub title: Option<String>,
    pub cwd: PathBuf,
    pub created_at: LocalTime,
    pub parent_id: Option<SessionId>,
    pub origin: Option<String>,
    /// The log's format.
    pub version: u32,
}

/// One event of a session. Its type decides which of the optional fields it has.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogEvent {
    pub seq: u64,
    /// Harness's name for the kind of event, such as `tool/call`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub time: LocalTime,
    #[serde(flatten)]
    pub details: EventDetails,
    pub text: Option<String>,
    /// A call's arguments, as JSON text.
    pub args: Option<String>,
    /// How many characters are cut from the end of `text` or `args`.
    pub more_chars: Option<usize>,
}

/// The short fields of a [`LogEvent`].
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EventDetails {
    /// Who wrote a message that is not a prompt.
    pub source: Option<String>,
    /// The tool.
    pub name: Option<String>,
    pub call_id: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    pub turn: Option<u64>,
    pub step: Option<u64>,
    /// Why the turn ended.
    pub reason: Option<String>,
    /// The sub-agent's session.
    pub child_id: Option<SessionId>,
}
