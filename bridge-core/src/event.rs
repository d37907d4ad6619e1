use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::{ModelId, SandboxMode, SessionId};

/// One row of a session, reduced to what is visible.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Its place in the session, from 0. A packed run of chunks has the number of its first member.
    pub seq: u64,
    /// Unix milliseconds.
    pub time: i64,
    /// What happened.
    pub kind: EventKind,
}

/// What an [`Event`] says. Each variant names the row type that it comes from.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the variants' docs cover their fields")]
#[non_exhaustive]
pub enum EventKind {
    /// `turn/start`.
    TurnStart { turn: u64 },
    /// `turn/end`.
    TurnEnd { turn: u64, reason: TurnEnd },
    /// `step/start`: a model call and the tool calls that it asks for.
    StepStart(StepId),
    /// `step/end`.
    StepEnd(StepId),
    /// `agent/inbox/spliced`: `removed` items from `start` on leave the queue `target`, and `inserted`
    /// take their place. They were claimed by the open turn, unless `withdrawn`.
    InboxSpliced {
        target: InboxQueue,
        start: usize,
        removed: usize,
        inserted: Vec<InboxItem>,
        withdrawn: bool,
    },
    /// `user/message`: a prompt, or context that Harness injected.
    UserMessage { source: Source, text: String },
    /// `assistant/message`.
    AssistantMessage {
        step: StepId,
        text: String,
        model: Option<String>,
        usage: Option<Usage>,
        first_token_at: Option<i64>,
    },
    /// The timing and usage of model output that is not a message: a failed `assistant/attempt`, or
    /// the stream chunks that the oldest format logs as rows.
    ModelOutput { step: StepId, usage: Option<Usage>, first_token_at: Option<i64> },
    /// `llm/retry-started`.
    RetryStarted(StepId),
    /// `tool/call`. `arguments` is JSON text.
    ToolCall { call_id: String, name: String, arguments: String },
    /// `tool/result`.
    ToolResult { call_id: String, text: String, is_error: bool },
    /// A tool that the agent's code calls (`tool/ptc-dispatch-start`). Harness's figures leave it out.
    NestedCall { call_id: String, name: String, arguments: String },
    /// The result of a nested call (`tool/ptc-dispatch`).
    NestedResult { call_id: String, text: String, is_error: bool },
    /// `approval/asked`.
    ApprovalAsked { id: String, tool_name: String, call_id: Option<String>, reason: Option<String> },
    /// `approval/decided`.
    ApprovalDecided { id: String, outcome: ApprovalOutcome },
    /// `job/registered`: a command started, in the foreground or the background.
    JobStarted { job_id: String },
    /// `job/settled`.
    JobSettled { job_id: String },
    /// `subagent/catalog`: the session started a sub-agent. One in the `background` outlasts the tool
    /// call, and a message from [`SourceKind::SubagentEnded`] tells of its end.
    SubagentStarted { child: SessionId, background: bool },
    /// `tool-workflow/agent-start`: that sub-agent reports to a workflow, and so sends no such message.
    WorkflowAgent { child: SessionId },
    /// `goal/change`. While a goal is active, Harness starts turn after turn. `unfinished` says how the goal
    /// stands, unless it is complete or cleared.
    Goal { unfinished: Option<String> },
    /// `command/run`: a slash command, without the slash.
    Command { line: String },
    /// `compaction/summary`.
    Compaction { summary: String, model: Option<String>, usage: Option<Usage> },
    /// `session/title`.
    Title(String),
    /// `sandbox/mode`. A tier that this version does not know is `None`.
    Sandbox(Option<SandboxMode>),
    /// `approval/policy`.
    ApprovalPolicy(String),
    /// `agent-preset/selected`.
    PresetSelected(String),
    /// `session/end-seed`. If `inherited`, all before it is a copy of the parent session.
    EndSeed { inherited: bool },
    /// `model/selection`.
    ModelSelected(ModelId),
    /// Any other row: only its type is kept.
    Other(String),
}

impl EventKind {
    /// The row's type, as the newest format spells it. A model's raw output has none, and is never shown.
    pub fn name(&self) -> Option<&str> {
        Some(match self {
            Self::TurnStart { .. } => "turn/start",
            Self::TurnEnd { .. } => "turn/end",
            Self::StepStart(_) => "step/start",
            Self::StepEnd(_) => "step/end",
            Self::InboxSpliced { .. } => "agent/inbox/spliced",
            Self::UserMessage { .. } => "user/message",
            Self::AssistantMessage { .. } => "assistant/message",
            Self::ModelOutput { .. } => return None,
            Self::RetryStarted(_) => "llm/retry-started",
            Self::ToolCall { .. } => "tool/call",
            Self::ToolResult { .. } => "tool/result",
            Self::NestedCall { .. } => "tool/ptc-dispatch-start",
            Self::NestedResult { .. } => "tool/ptc-dispatch",
            Self::ApprovalAsked { .. } => "approval/asked",
            Self::ApprovalDecided { .. } => "approval/decided",
            Self::JobStarted { .. } => "job/registered",
            Self::JobSettled { .. } => "job/settled",
            Self::SubagentStarted { .. } => "subagent/catalog",
            Self::WorkflowAgent { .. } => "tool-workflow/agent-start",
            Self::Goal { .. } => "goal/change",
            Self::Command { .. } => "command/run",
            Self::Compaction { .. } => "compaction/summary",
            Self::Title(_) => "session/title",
            Self::Sandbox(_) => "sandbox/mode",
            Self::ApprovalPolicy(_) => "approval/policy",
            Self::PresetSelected(_) => "agent-preset/selected",
            Self::EndSeed { .. } => "session/end-seed",
            Self::ModelSelected(_) => "model/selection",
            Self::Other(name) => name,
        })
    }
}

/// A step of a turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepId {
    /// From 1 in each session.
    pub turn: u64,
    /// From 1 in each turn.
    pub step: u64,
}

/// Why a turn ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TurnEnd {
    /// The model stopped by itself.
    Completed,
    /// The provider failed or could not be called, or Harness itself failed.
    Error(TurnError),
    /// The output was cut at the model's limit.
    MaxTokens,
    /// Someone cancelled it.
    Aborted,
    /// Harness stopped while it ran.
    Interrupted,
    /// A reason that this version does not know.
    Other(String),
}

impl TurnEnd {
    /// Harness's name for the reason.
    pub fn name(&self) -> &str {
        match self {
            Self::Completed => "completed",
            Self::Error(_) => "error",
            Self::MaxTokens => "max-tokens",
            Self::Aborted => "aborted",
            Self::Interrupted => "interrupted",
            Self::Other(name) => name,
        }
    }
}

/// Why a turn failed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct TurnError {
    /// Harness's name for the cause, such as `AUTH` or `SERVER`.
    pub code: String,
    /// The provider's HTTP status.
    pub status: Option<u16>,
    /// The words of the provider or of Harness.
    pub message: String,
}

impl TurnError {
    /// Whether Harness has no API key for the model.
    pub fn is_missing_key(&self) -> bool {
        self.code == "MISSING_CREDENTIAL"
    }

    /// Whether the provider turned the API key down.
    pub fn is_bad_key(&self) -> bool {
        self.code == "AUTH"
    }

    /// Whether Harness could not write to its own disk.
    pub fn is_disk_full(&self) -> bool {
        self.status.is_none() && ["ENOSPC", "EDQUOT"].iter().any(|errno| self.message.contains(errno))
    }
}

/// Defines an enum of Harness's names for something, which keeps a name that this version does not know.
macro_rules! harness_names {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Deserialize, Display, EnumString)]
        #[serde(from = "String")]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* #[strum(serialize = $text)] $variant,)+
            /// Any other, by Harness's name for it.
            #[strum(default)]
            Other(String),
        }

        impl From<String> for $name {
            fn from(name: String) -> Self {
                name.parse().unwrap_or(Self::Other(name))
            }
        }
    };
}

harness_names! {
    /// Where a message waits.
    InboxQueue {
        /// For a turn of its own.
        NextTurn = "next-turn",
        /// For the next step of the running turn.
        NextStep = "next-step",
    }
}

harness_names! {
    /// How an approval was decided.
    ApprovalOutcome {
        /// The call may run.
        AllowedOnce = "allowed-once",
        /// It may not.
        Rejected = "rejected",
        /// Its turn was stopped first.
        Cancelled = "cancelled",
    }
}

harness_names! {
    /// What kind of writer a message has. Harness injects many kinds.
    SourceKind {
        /// A person or a client, who sent it as a prompt.
        User = "user",
        /// Harness, to tell that a background sub-agent has ended.
        SubagentEnded = "subagent-settled",
    }
}

impl Default for SourceKind {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

/// Who wrote a message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Source {
    /// What kind of writer it is.
    #[serde(default)]
    pub kind: SourceKind,
    /// The id under which a client of the Remote API sent it.
    #[serde(rename = "rpcId")]
    pub request_id: Option<String>,
    /// The sub-agent that it comes from.
    #[serde(rename = "senderSessionId")]
    pub sender: Option<SessionId>,
}

impl Source {
    /// Whether it was typed or sent, and not injected by Harness.
    pub fn is_prompt(&self) -> bool {
        self.kind == SourceKind::User
    }
}

/// A message that waits for a turn or a step.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct InboxItem {
    /// The id by which it can be withdrawn.
    #[serde(default)]
    pub id: String,
    /// Who wrote it.
    #[serde(default)]
    pub source: Source,
}

/// Token counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// Input that was not cached.
    pub input_tokens: u64,
    /// Output, reasoning included.
    pub output_tokens: u64,
    /// Input read from the provider's cache.
    pub cache_read_tokens: u64,
    /// Input written to the provider's cache.
    pub cache_write_tokens: u64,
}

impl Usage {
    /// Uncached input and output tokens, which budgets count.
    pub fn uncached(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// Takes from both what they have in common.
    pub(crate) fn cancel_out(&mut self, other: &mut Self) {
        for (own, others) in [
            (&mut self.input_tokens, &mut other.input_tokens),
            (&mut self.output_tokens, &mut other.output_tokens),
            (&mut self.cache_read_tokens, &mut other.cache_read_tokens),
            (&mut self.cache_write_tokens, &mut other.cache_write_tokens),
        ] {
            (*own, *others) = (own.saturating_sub(*others), others.saturating_sub(*own));
        }
    }

    /// Input tokens, cached or not.
    pub fn all_input(&self) -> u64 {
        self.input_tokens.saturating_add(self.cache_read_tokens).saturating_add(self.cache_write_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
    }
}
