//! What the task tests share.

use std::{
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
};

use bridge_testkit::{Bridge, BridgeBuilder, Scratch, Step, script};
use serde_json::{Value, json};

pub fn bridge(scratch: &Scratch) -> BridgeBuilder {
    // The limits on memory must hold with any number of cores, and rayon starts a thread for each.
    Bridge::builder(env!("CARGO_BIN_EXE_hermes-dsh-bridge"), scratch).env("RAYON_NUM_THREADS", "2")
}

/// The arguments of a task that plays `steps` in `cwd`, with those of `more` added. Each has a key of its own, so that
/// none is taken for the repeat of another, and by default asks for the full result.
pub fn task(cwd: &Path, steps: impl IntoIterator<Item = Step>, mut more: Value) -> Value {
    static KEYS: AtomicUsize = AtomicUsize::new(0);
    if more["idempotencyKey"].is_null() {
        more["idempotencyKey"] = json!(format!("key-{}", KEYS.fetch_add(1, Ordering::Relaxed)));
    }
    if more.get("detail").is_none() {
        more["detail"] = "full".into();
    }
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

/// Submits a task and returns its id.
pub async fn submit(bridge: &Bridge, arguments: Value) -> Value {
    let reply = bridge.call("task_inbox", arguments).await;
    assert!(reply["taskId"].is_string(), "{reply}");
    reply["taskId"].clone()
}

/// A task, once it has ended or needs input.
pub async fn settled(bridge: &Bridge, id: &Value) -> Value {
    bridge
        .call("task_result", json!({"taskId": id, "waitMs": 60_000, "attention": false, "detail": "full"}))
        .await
}

/// Answers the first approval that a task waits for, and waits for the task.
pub async fn respond(bridge: &Bridge, task: &Value, outcome: &str) -> Value {
    let (id, session) = (&task["pending"][0]["approvalId"], &task["pending"][0]["sessionId"]);
    assert!(id.is_string(), "{task}");
    let answer = json!({"approvalId": id, "sessionId": session, "outcome": outcome, "waitMs": 60_000});
    bridge.call("approval_respond", answer).await
}

/// Kills a test's own managed Harness as a crash would.
pub fn kill_harness(bridge: &Bridge) {
    bridge_testkit::signal(bridge.harness_pid().unwrap(), rustix::process::Signal::KILL).unwrap();
}
