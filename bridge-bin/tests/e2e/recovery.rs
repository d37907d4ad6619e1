//! Tasks outlive `kill -9` of either program.

use bridge_testkit::{Remote, Scratch, Step, eventually, is_running, script};
use serde_json::{Value, json};

use crate::world::{assert_failure, bridge, kill_harness, respond, settled, submit, task, text};

#[tokio::test]
async fn twelve_tasks_outlive_the_bridge_and_each_prompt_is_seen_once() {
    let scratch = Scratch::new();
    let (mut bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let marked = |number: usize, cwd: &std::path::Path, steps: Vec<Step>| json!({"task": format!("<prompt {number}> {}", script(steps)), "cwd": cwd, "idempotencyKey": number.to_string()});
    let log = |number: usize| Step::bash(format!("echo {number} >> {}/order", app.display()));

    let asking = marked(0, &scratch.project("other"), vec![Step::escalated_bash("echo 0 >> ran")]);
    let asked = bridge.call("agent_run", asking).await;
    let mut ids = vec![asked["taskId"].clone()];
    ids.push(submit(&bridge, marked(1, &app, vec![log(1), Step::say("Done.").after_gate("running")])).await);
    scratch.model().wait_for_gate("running").await;
    for number in 2..12 {
        ids.push(submit(&bridge, marked(number, &app, vec![log(number)])).await);
    }
    assert_eq!(bridge.call("task_list", json!({"status": "queued"})).await["total"], 10);

    let harness = bridge.harness_pid();
    bridge.kill9().await;
    bridge.restart().await;
    assert_eq!(submit(&bridge, marked(5, &app, vec![log(5)])).await, ids[5]);
    assert_failure(
        &bridge.call("task_inbox", marked(5, &app, vec![])).await,
        "idempotency-conflict",
        text(&ids[5]),
    );
    let asked_again = settled(&bridge, &ids[0]).await;
    assert_eq!(asked_again["pending"][0]["expiresAt"], asked["pending"][0]["expiresAt"], "{asked_again}");
    assert_eq!(respond(&bridge, &asked, "allowed-once").await["receipt"], "accepted");
    scratch.model().open_gate("running");

    let all = bridge.call("task_wait", json!({"taskIds": ids, "waitMs": 100_000})).await;
    assert_eq!(
        all["tasks"].as_array().unwrap().iter().filter(|task| task["status"] == "done").count(),
        12,
        "{all}"
    );
    assert_eq!(bridge.harness_pid(), harness, "Harness is adopted");
    assert!((0..12).all(|number| scratch.model().times_seen(&format!("<prompt {number}>")) == 1));
    let in_order: String = (1..12).map(|number| format!("{number}\n")).collect();
    assert_eq!(std::fs::read_to_string(app.join("order")).unwrap(), in_order);
    assert_eq!(std::fs::read_to_string(scratch.project("other").join("ran")).unwrap(), "0\n");
}

#[tokio::test]
async fn a_turn_that_ends_while_the_bridge_is_down_is_folded() {
    let scratch = Scratch::new();
    let (mut bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let id =
        submit(&bridge, task(&app, [Step::bash("true"), Step::say("Alone.").after_gate("end")], json!({})))
            .await;
    scratch.model().wait_for_gate("end").await;
    let session = bridge.call("task_result", json!({"taskId": id})).await["sessionId"].take();
    let harness = Remote::connect(&bridge.harness_link().await).await;
    let mut events = harness.follow(text(&session)).await;

    bridge.kill9().await;
    scratch.model().open_gate("end");
    events.find(|item| item["event"]["type"] == "turn/end").await;
    bridge.restart().await;

    let result = settled(&bridge, &id).await["result"].take();
    assert_eq!(
        (&result["assistantText"], &result["stats"]["steps"]),
        (&json!("Alone."), &json!(2)),
        "{result}"
    );
    assert_eq!(scratch.model().agent_requests().len(), 2);
}

#[tokio::test]
async fn a_task_goes_on_in_its_session_after_harness_is_killed_but_not_for_ever() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let steps = script([Step::bash("echo once >> ran"), Step::say("Finished.").after_gate("turn")]);
    let id = submit(&bridge, json!({"task": format!("<prompt> {steps}"), "cwd": app})).await;
    scratch.model().wait_for_gate("turn").await;
    let session = bridge.call("task_result", json!({"taskId": id})).await["sessionId"].take();

    bridge.call("task_steer", json!({"taskId": id, "message": "<steer>"})).await;
    let first = bridge.harness_pid().unwrap();
    kill_harness(&bridge);
    scratch.model().open_gate("turn");
    let ended = settled(&bridge, &id).await;
    assert_eq!([&ended["status"], &ended["sessionId"]], [&json!("done"), &session], "{ended}");
    assert_eq!((&ended["result"]["interrupted"], scratch.model().times_seen("<steer>")), (&json!(1), 1));
    assert_eq!(
        (scratch.model().times_seen("<prompt>"), scratch.model().times_seen("Harness was restarted")),
        (1, 1)
    );
    assert!(std::fs::read_to_string(app.join("ran")).unwrap() == "once\n" && !is_running(first));

    // Each crash also takes the pending approval with it, unanswered.
    let id = submit(&bridge, task(&app, vec![Step::escalated_bash("touch allowed"); 3], json!({}))).await;
    // Until Harness is back, the dead approval can still be listed.
    let past = async |dead: &Value| {
        eventually("another approval, or the end", async || {
            let task = settled(&bridge, &id).await;
            let approval = &task["pending"][0]["approvalId"];
            let is_over = ["done", "error", "cancelled"].contains(&text(&task["status"]));
            (is_over || approval.is_string() && *approval != dead["pending"][0]["approvalId"]).then_some(task)
        })
        .await
    };
    let mut asked = Value::Null;
    for _ in 0..3 {
        asked = past(&asked).await;
        kill_harness(&bridge);
        assert_ne!(respond(&bridge, &asked, "allowed-once").await["receipt"], "accepted");
    }
    let ended = past(&asked).await;
    assert_eq!(
        (&ended["code"], &ended["result"]["interrupted"]),
        (&json!("interrupted"), &json!(3)),
        "{ended}"
    );
    assert!(!app.join("allowed").exists());
}

#[tokio::test]
async fn a_night_with_the_bridge_stopped_spends_no_budget() {
    let scratch = Scratch::new();
    let (mut bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let id = submit(&bridge, task(&app, [Step::say("Morning.").after_gate("night")], json!({}))).await;
    scratch.model().wait_for_gate("night").await;
    bridge.stop().await;

    let earlier =
        |time| format!("'$.stage.{time}', strftime('%FT%TZ', record ->> '$.stage.{time}', '-12 hours')");
    let night = format!(
        "UPDATE tasks SET record = json_set(record, {}, {})",
        earlier("started_at"),
        earlier("paused_at")
    );
    let store = rusqlite::Connection::open(bridge.state_dir().join("tasks.db")).unwrap();
    assert_eq!(
        store.execute(&format!("{night} WHERE unixepoch(record ->> '$.stage.paused_at') > 0"), []),
        Ok(1)
    );
    drop(store);

    scratch.model().open_gate("night");
    bridge.restart().await;
    let ended = settled(&bridge, &id).await;
    assert_eq!(ended["status"], "done", "{ended}");
}
