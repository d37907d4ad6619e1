//! Scripts: what the model does, carried in the prompt.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The prompt fragment that plays `steps`, one per model call. Past its end the model says "ok".
///
/// It can stand anywhere in a prompt, or in a step's arguments to script a sub-agent. It is encoded, so a
/// step's text (reasoning, say) turns up in a log or reply only if it came from the model.
pub fn script(steps: impl IntoIterator<Item = Step>) -> String {
    let steps: Vec<_> = steps.into_iter().collect();
    format!("@@script:{}@@", BASE64_STANDARD.encode(serde_json::to_vec(&steps).unwrap()))
}

/// The steps of the last whole script in `text`.
pub(super) fn find_script(text: &str) -> Option<Vec<Step>> {
    static SCRIPT: LazyLock<Regex> = LazyLock::new(|| Regex::new("@@script:([A-Za-z0-9+/=]+)@@").unwrap());
    let found = SCRIPT.captures_iter(text).last()?;
    serde_json::from_slice(&BASE64_STANDARD.decode(&found[1]).ok()?).ok()
}

/// One reply of the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Step {
    pub(super) think: Option<String>,
    pub(super) say: Option<String>,
    pub(super) tool: Option<ToolCall>,
    pub(super) cut: bool,
    pub(super) status: Option<u16>,
    pub(super) gate: Option<String>,
    pub(super) delay_ms: u64,
    pub(super) usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ToolCall {
    pub name: String,
    pub args: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Usage {
    pub input: u64,
    pub output: u64,
    pub cached: u64,
}

impl Default for Usage {
    fn default() -> Self {
        Self { input: 100, output: 20, cached: 0 }
    }
}

impl Step {
    /// Answers with `text`, which ends the turn.
    pub fn say(text: impl Into<String>) -> Self {
        Self::default().and_say(text)
    }

    /// Answers with empty text, which Harness takes for a completed turn.
    ///
    /// A reply with no block at all is a provider error instead, after 15 s of retries.
    pub fn empty() -> Self {
        Self::say("")
    }

    /// Answers with `text` and stops at the token limit.
    pub fn cut(text: impl Into<String>) -> Self {
        Self { cut: true, ..Self::say(text) }
    }

    /// Fails with an HTTP status, on every retry too.
    pub fn http_error(status: u16) -> Self {
        Self { status: Some(status), ..Self::default() }
    }

    /// Calls a tool.
    ///
    /// In a string of `args`, `$last:KEY` stands for the first value of that JSON key in the newest tool
    /// result. It is left as it is if there is none.
    pub fn tool(name: impl Into<String>, args: Value) -> Self {
        Self { tool: Some(ToolCall { name: name.into(), args }), ..Self::default() }
    }

    /// Runs a command with Harness's `bash` tool.
    pub fn bash(command: impl Into<String>) -> Self {
        Self::tool("bash", json!({"command": command.into(), "description": "Run a command"}))
    }

    /// Asks to run a command outside the sandbox, which needs an approval.
    pub fn escalated_bash(command: impl Into<String>) -> Self {
        Self::bash(command)
            .arg("sandbox_permissions", "danger-full-access")
            .arg("justification", "The command needs more access")
    }

    /// Starts a command in the background.
    pub fn background_bash(command: impl Into<String>) -> Self {
        Self::bash(command).arg("run_in_background", true)
    }

    /// Sets one argument of this step's tool call.
    pub fn arg(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.tool.as_mut().expect("only a tool call has arguments").args[name] = value.into();
        self
    }

    /// Adds visible text, for instance before a tool call.
    pub fn and_say(self, text: impl Into<String>) -> Self {
        Self { say: Some(text.into()), ..self }
    }

    /// Adds reasoning.
    pub fn think(self, text: impl Into<String>) -> Self {
        Self { think: Some(text.into()), ..self }
    }

    /// Waits before the first byte.
    pub fn delay_ms(self, delay_ms: u64) -> Self {
        Self { delay_ms, ..self }
    }

    /// Reports these token counts instead of 100, 20 and 0. `input` excludes `cached`.
    pub fn usage(self, input: u64, output: u64, cached: u64) -> Self {
        Self { usage: Usage { input, output, cached }, ..self }
    }

    /// Holds the reply until the test calls [`Model::open_gate`](crate::Model::open_gate).
    pub fn after_gate(self, name: impl Into<String>) -> Self {
        Self { gate: Some(name.into()), ..self }
    }
}
