//! What unary calls and streams have in common.

use std::time::Duration;

use bridge_core::{HarnessError, harness::Result};
use serde::Deserialize;
use serde_json::Value;

/// The longest wait for a reply. Loading a large session is the slowest call.
pub(crate) const CALL_LIMIT: Duration = Duration::from_secs(120);
/// The code of a call that this Harness does not have.
pub(crate) const UNKNOWN_METHOD: &str = "http/404";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct RemoteError {
    code: String,
    message: String,
}

impl RemoteError {
    /// `session` is the one that the call was about.
    pub fn into_error(self, call: &str, session: Option<&str>) -> HarnessError {
        match (self.code.as_str(), session) {
            ("session/not-found", Some(id)) => HarnessError::SessionNotFound(id.into()),
            ("session/writer-held", Some(id)) => HarnessError::SessionHeld(id.into()),
            ("agent-preset/locked", Some(id)) => HarnessError::SessionNotBlank(id.into()),
            ("session/title-invalid", _) => HarnessError::InvalidTitle(self.message),
            _ => refused(call, &self.code, self.message),
        }
    }
}

/// The session that a call's arguments name.
pub(crate) fn session_in(args: &Value) -> Option<&str> {
    ["/request/sessionId", "/request/address/sessionId", "/agentId"]
        .into_iter()
        .find_map(|place| args.pointer(place)?.as_str())
}

pub(crate) fn refused(call: &str, code: &str, message: impl Into<String>) -> HarnessError {
    HarnessError::Refused { call: call.into(), code: code.into(), message: message.into() }
}

pub(crate) fn has_code(error: &HarnessError, wanted: &str) -> bool {
    matches!(error, HarnessError::Refused { code, .. } if code == wanted)
}

/// Reads a reply. The parser's own message is dropped, since it can quote reasoning.
pub(crate) fn parse<'a, T: Deserialize<'a>>(call: &str, json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        let message = format!("its reply is not what this version expects (at byte {})", error.column());
        refused(call, "unreadable-reply", message)
    })
}

/// The innermost cause, which is the one that says what happened.
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
