//! What the task tests share.

use std::path::Path;

use bridge_testkit::{Bridge, BridgeBuilder, Scratch, Step, script};
use serde_json::{Value, json};

pub fn bridge(scratch: &Scratch) -> BridgeBuilder {
    Bridge::builder(env!("CARGO_BIN_EXE_hermes-dsh-bridge"), scratch)
}

/// The arguments of a task that plays `steps` in `cwd`, with those of `more` added.
pub fn task(cwd: &Path, steps: impl IntoIterator<Item = Step>, mut more: Value) -> Value {
    more["task"] = json!(script(steps));
    more["cwd"] = json!(cwd);
    more
}

/// Runs a task that must end as `done`.
pub async fn done(bridge: &Bridge, arguments: Value) -> Value {
    let reply = bridge.call("agent_run", arguments).await;
    assert_eq!(reply["status"], "done", "{reply}");
    reply
}

/// Checks a reply's `code`, and that its message holds `words`.
#[track_caller]
pub fn assert_failure(reply: &Value, code: &str, words: &str) {
    assert_eq!(reply["code"], code, "{reply}");
    assert!(text(&reply["error"]).contains(words), "{reply}");
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}
