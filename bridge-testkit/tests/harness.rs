//! The kit against the real Harness.

use bridge_testkit::{Dsh, Scratch, Step, is_running, script};
use serde_json::{Value, json};

fn ending(turn: &[Value]) -> &Value {
    &turn[turn.len() - 1]["data"]["reason"]
}

#[tokio::test]
async fn harness_plays_every_kind_of_step_and_leaves_nothing_behind() {
    let scratch = Scratch::new();
    let (model, project) = (scratch.model().clone(), scratch.project("app"));
    let dsh = Dsh::start(&scratch).await;
    let remote = dsh.remote().await;
    let session = remote.create_session(&project).await;

    let steps = script([
        Step::bash(r#"touch ../outside; echo '{"name":"made"}'"#).think("a thought").usage(7, 3, 50),
        Step::bash("echo hello > $last:name"),
        Step::say("Done.").after_gate("answer"),
    ]);
    let prompt = format!("The task: {steps}\nMore text.");
    let (turn, ()) = tokio::join!(remote.run_turn(&session, &prompt), async {
        model.wait_for_gate("answer").await;
        assert_eq!(std::fs::read_to_string(project.join("made")).unwrap(), "hello\n");
        model.open_gate("answer");
    });
    assert_eq!(ending(&turn)["kind"], "completed");
    assert!(json!(turn).to_string().contains("a thought"));
    assert!(!scratch.projects().join("outside").exists());
    assert_eq!((model.agent_requests().len(), model.times_seen("The task:")), (3, 1));
    let usage = &remote.projections(&session).await["tokenUsage"];
    assert_eq!(
        [&usage["uncachedInputTokens"], &usage["outputTokens"], &usage["cacheReadTokens"]],
        [207, 43, 50]
    );

    let turn = remote.run_turn(&session, &script([Step::http_error(400)])).await;
    assert_eq!(ending(&turn)["error"]["status"], 400);
    let turn = remote.run_turn(&session, &script([Step::cut("Half")])).await;
    assert_eq!(ending(&turn)["kind"], "max-tokens");

    let mut events = remote.open("$events", json!({}));
    events.find(|item| item["type"] == "ready").await;
    remote
        .prompt(&session, &script([Step::background_bash("sleep 600"), Step::escalated_bash("true")]))
        .await;
    let asked = events.find(|item| item["event"] == "approval/request").await;
    assert_eq!(asked["agentId"], session);

    let (pid, root) = (dsh.pid(), scratch.root().to_owned());
    drop((scratch, dsh));
    assert!(!is_running(pid));
    assert!(!root.exists());
}
