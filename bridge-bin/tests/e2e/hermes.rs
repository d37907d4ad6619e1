//! The real Hermes as the caller.

use bridge_testkit::{Hermes, Scratch, Step, script};
use serde_json::json;

use crate::world::bridge;

#[tokio::test]
async fn hermes_delegates_a_task_and_its_model_gets_the_result() {
    let scratch = Scratch::new();
    let (bridge, project) = (bridge(&scratch).start().await, scratch.project("app"));
    let task =
        script([Step::bash("echo 你好 > hello.txt"), Step::say(r#"Written. {"changes": "hello.txt"}"#)]);
    let context = "The user likes short files.";

    let call = Hermes::call("agent_run", json!({"task": task, "context": context, "cwd": project}));
    let run = Hermes::with_server(bridge.url(), bridge.token()).run([call, Step::say("done")]).await;

    let reply = run.reply(0);
    assert_eq!((&reply["status"], &reply["changes"]), (&json!("done"), &json!("hello.txt")), "{reply}");
    assert_eq!(reply["toolCalls"][0]["name"], "bash");
    assert_eq!(std::fs::read_to_string(project.join("hello.txt")).unwrap(), "你好\n");
    assert_eq!(scratch.model().times_seen(context), 1);
}

#[tokio::test]
async fn hermes_sees_the_command_allows_it_and_has_the_result_in_two_calls() {
    let scratch = Scratch::new();
    let (bridge, project) = (bridge(&scratch).start().await, scratch.project("app"));
    let outside = scratch.project("outside").join("file");
    let command = format!("touch {}", outside.display());
    let task = script([Step::escalated_bash(&command), Step::say("Made.")]);

    let answer = json!({
        "approvalId": "$last:approvalId", "sessionId": "$last:sessionId", "outcome": "allowed-once", "waitMs": 50_000,
    });
    let calls = [
        Hermes::call("agent_run", json!({"task": task, "cwd": project})),
        Hermes::call("approval_respond", answer),
    ];
    let run = Hermes::with_server(bridge.url(), bridge.token()).run(calls).await;

    let (asked, answered) = (run.reply(0), run.reply(1));
    assert_eq!(
        [&asked["status"], &asked["pending"][0]["args"]["command"]],
        ["needs_input", &command],
        "{asked}"
    );
    assert_eq!([&answered["receipt"], &answered["task"]["result"]["assistantText"]], ["accepted", "Made."]);
    assert!(run.results.len() == 2 && outside.exists());
}
