//! Tiers and presets.

use bridge_testkit::{Bridge, Remote, Scratch, Step, script};
use serde_json::{Value, json};

use crate::world::{assert_failure, bridge, done, settled, submit, task};

/// Runs a task that writes in its folder and outside it. Returns its session, and which writes worked.
async fn probe(bridge: &Bridge, scratch: &Scratch, mut arguments: Value) -> (Value, [bool; 2]) {
    let files = [scratch.project("app").join("file"), scratch.project("outside").join("file")];
    arguments["task"] =
        json!(script(files.iter().map(|file| Step::bash(format!("touch {}", file.display())))));
    arguments["cwd"] = json!(scratch.project("app"));
    let reply = done(bridge, arguments).await;
    assert_eq!(reply["toolCalls"].as_array().unwrap().len(), 2);
    (reply["sessionId"].clone(), files.map(|file| std::fs::remove_file(file).is_ok()))
}

#[tokio::test]
async fn each_tier_holds_also_after_set_policy_and_a_restart() {
    let scratch = Scratch::new();
    let mut bridge = bridge(&scratch).start().await;
    let tiers = [
        ("read-only", [false, false]),
        ("workspace-write", [true, false]),
        ("danger-full-access", [true, true]),
    ];
    let mut changed = Vec::new();
    for (index, (tier, writes)) in tiers.into_iter().enumerate() {
        let (session, wrote) = probe(&bridge, &scratch, json!({"sandbox": tier})).await;
        assert_eq!(wrote, writes, "{tier}");
        let (next, writes) = tiers[(index + 1) % 3];
        assert_eq!(
            bridge.call("set_policy", json!({"sessionId": session, "mode": next})).await["sandboxMode"],
            next
        );
        assert_eq!(
            probe(&bridge, &scratch, json!({"sessionId": session})).await.1,
            writes,
            "{tier} to {next}"
        );
        changed.push((session, next, writes));
    }

    bridge.restart().await;
    for (session, tier, writes) in &changed {
        let policy = bridge.call("policy_get", json!({"sessionId": session})).await;
        let approvals = if writes[1] { "never" } else { "ask" };
        assert_eq!(
            [&policy["sandboxMode"], &policy["source"], &policy["approvalPolicy"]],
            [tier, "override", approvals]
        );
        assert_eq!(
            probe(&bridge, &scratch, json!({"sessionId": session})).await.1,
            *writes,
            "{tier} after a restart"
        );
    }
    for (tier, writes) in tiers {
        let (session, wrote) = probe(&bridge, &scratch, json!({"sandbox": tier})).await;
        assert!(wrote == writes && changed.iter().all(|(other, ..)| *other != session), "{tier}");
    }
}

#[tokio::test]
async fn a_reader_becomes_a_writer_only_once_it_has_the_folder_to_itself() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    let reader = async |gate| {
        let steps = [Step::say("Read.").after_gate(gate)];
        let id = submit(&bridge, task(&scratch.project("app"), steps, json!({"sandbox": "read-only"}))).await;
        scratch.model().wait_for_gate(gate).await;
        bridge.call("task_result", json!({"taskId": id})).await
    };
    let (one, other) = (reader("one").await, reader("other").await);
    let widen = json!({"sessionId": one["sessionId"], "mode": "workspace-write"});
    assert_failure(
        &bridge.call("set_policy", widen.clone()).await,
        "busy",
        other["taskId"].as_str().unwrap(),
    );
    scratch.model().open_gate("other");
    settled(&bridge, &other["taskId"]).await;
    let queued =
        submit(&bridge, json!({"sessionId": one["sessionId"], "task": script([Step::bash("touch late")])}))
            .await;
    assert_eq!(bridge.call("set_policy", widen).await["ok"], true);
    scratch.model().open_gate("one");
    assert!(
        settled(&bridge, &queued).await["status"] == "done" && scratch.project("app").join("late").exists()
    );
}

#[tokio::test]
async fn the_default_preset_is_the_bridges_own_and_is_kept() {
    let scratch = Scratch::new();
    let (mut bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    assert_eq!(
        bridge.call("preset_get", json!({})).await,
        json!({"preset": "standard", "source": "harness"})
    );
    assert_failure(
        &bridge.call("preset_set", json!({"presetId": "nope"})).await,
        "unknown-preset",
        "minimal",
    );
    assert_eq!(bridge.call("preset_set", json!({"presetId": "minimal"})).await["scope"], "new-default");

    bridge.restart().await;
    assert_eq!(bridge.call("preset_list", json!({})).await["default"], "minimal");
    let used = done(&bridge, task(&app, [], json!({}))).await["sessionId"].take();
    assert_eq!(bridge.call("preset_get", json!({"sessionId": used})).await["preset"], "minimal");
    let late = bridge.call("preset_set", json!({"presetId": "ptc", "sessionId": used})).await;
    assert_failure(&late, "session-not-blank", "turn");

    let blank = Remote::connect(&bridge.harness_link().await).await.create_session(&app).await;
    assert_eq!(bridge.call("preset_get", json!({"sessionId": blank})).await["preset"], "standard");
    assert_eq!(bridge.call("policy_get", json!({"sessionId": blank})).await["source"], "default");
    bridge.call("preset_set", json!({"presetId": "ptc", "scope": "session", "sessionId": blank})).await;
    assert_eq!(bridge.call("preset_get", json!({"sessionId": blank})).await["preset"], "ptc");
}
