//! Listing, waiting, cancelling, steering and budgets.

use std::{fs, path::Path};

use bridge_testkit::{Scratch, Step, eventually, script};
use serde_json::{Value, json};

use crate::{
    limits::with_silent_harness,
    world::{assert_failure, bridge, done, settled, submit, task, text},
};

/// A command that holds a lock on `name` for as long as it or its child lives.
pub fn holding(name: &str) -> String {
    format!("flock {name} sh -c 'touch {name}.up; sleep 600'")
}

pub async fn started(folder: &Path, name: &str) {
    eventually(name, async || folder.join(format!("{name}.up")).exists().then_some(())).await;
}

pub async fn ended(folder: &Path, name: &str) {
    eventually(name, async || fs::File::open(folder.join(name)).unwrap().try_lock().ok()).await;
}

#[tokio::test]
async fn a_task_outlives_its_caller_and_a_cancel_ends_all_that_it_started() {
    let scratch = Scratch::new();
    let (bridge, app) =
        (bridge(&scratch).settings(json!({"maxQueue": 2})).start().await, scratch.project("app"));
    let child = json!({"description": "child", "prompt": script([Step::bash(holding("child"))])});
    let steps = [
        Step::background_bash(holding("job")),
        Step::tool("subagent", child),
        Step::bash(holding("turn")).and_say("So far."),
    ];
    let steps = steps.into_iter().chain(vec![Step::bash("touch woken").after_gate("woken"); 3]);
    tokio::select! {
        reply = bridge.call("agent_run", task(&app, steps, json!({"title": "Long"}))) => panic!("{reply}"),
        _ = futures::future::join_all(["job", "child", "turn"].map(|name| started(&app, name))) => {}
    }
    let row = bridge.call("task_list", json!({"cwd": app})).await["tasks"][0].take();
    assert_eq!([&row["title"], &row["status"]], ["Long", "running"]);
    let progress = bridge.call("task_result", json!({"taskId": row["id"]})).await["progress"].take();
    assert_eq!((&progress["steps"], &progress["tool"]), (&json!(2), &json!("bash")), "{progress}");

    let queued = submit(&bridge, task(&app, [Step::bash("touch queued")], json!({}))).await;
    assert_failure(&bridge.call("task_inbox", task(&app, [], json!({}))).await, "queue-full", "maxQueue");
    assert_failure(
        &bridge.call("task_steer", json!({"taskId": queued, "message": "x"})).await,
        "not-running",
        "queued",
    );
    for (id, was) in [(&queued, "queued"), (&row["id"], "running"), (&row["id"], "cancelled")] {
        assert_eq!(
            bridge.call("task_cancel", json!({"taskId": id})).await,
            json!({"ok": true, "status": "cancelled", "was": was})
        );
    }
    for name in ["job", "child", "turn"] {
        ended(&app, name).await;
    }
    let cancelled = settled(&bridge, &row["id"]).await;
    assert_eq!(cancelled["result"]["assistantText"], "So far.", "{cancelled}");
    // A turn that the cancel missed would now run, ahead of the next prompt.
    scratch.model().open_gate("woken");
    done(&bridge, json!({"sessionId": cancelled["sessionId"], "task": script([Step::say("Still here.")])}))
        .await;
    assert!(!app.join("woken").exists() && !app.join("queued").exists());

    let page = bridge.call("task_list", json!({"status": "cancelled", "limit": 1})).await;
    assert_eq!(
        [&page["tasks"][0]["id"], &page["total"], &page["nextOffset"]],
        [&queued, &json!(2), &json!(1)]
    );
}

#[tokio::test]
async fn submissions_with_one_key_are_one_task() {
    let scratch = Scratch::new();
    let bridge = with_silent_harness(&scratch).start().await;
    let keyed = task(&scratch.project("app"), [], json!({"idempotencyKey": "k"}));
    let ids = futures::future::join_all((0..10).map(|_| submit(&bridge, keyed.clone()))).await;
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    assert_eq!(bridge.call("task_list", json!({})).await["total"], 1);
}

#[tokio::test]
async fn a_wait_for_any_returns_when_one_task_ends() {
    let scratch = Scratch::new();
    let bridge = with_silent_harness(&scratch).start().await;
    let stays = submit(&bridge, task(&scratch.project("a"), [], json!({}))).await;
    let ends = submit(&bridge, task(&scratch.project("b"), [], json!({}))).await;
    let (any, _) = tokio::join!(
        bridge.call("task_wait", json!({"taskIds": [stays, ends], "until": "any", "waitMs": 600_000})),
        bridge.call("task_cancel", json!({"taskId": ends})),
    );
    assert_eq!([&any["unfinished"], &any["tasks"][0]["taskId"]], [&json!(1), &ends], "{any}");
}

#[tokio::test]
async fn a_task_is_steered_within_its_turn_and_not_after_its_end() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let id = submit(&bridge, task(&app, [Step::bash("echo 1 >> ran").after_gate("steer")], json!({}))).await;
    scratch.model().wait_for_gate("steer").await;
    let steer = json!({"taskId": id, "message": script([Step::say("Steered.")])});
    assert_eq!(bridge.call("task_steer", steer.clone()).await["ok"], true);
    scratch.model().open_gate("steer");
    let result = settled(&bridge, &id).await["result"].take();
    assert_eq!((&result["assistantText"], &result["stats"]["rounds"]), (&json!("Steered."), &json!(1)));
    assert_eq!(fs::read_to_string(app.join("ran")).unwrap(), "1\n");
    assert_failure(&bridge.call("task_steer", steer).await, "not-running", "done");
    assert_failure(&bridge.call("task_cancel", json!({"taskId": id})).await, "already-finished", "ended");
}

#[tokio::test]
async fn each_budget_ends_a_task() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let endless = || [Step::bash("true"), Step::bash("true"), Step::say("Never.").after_gate("never")];
    for (budget, limit) in [("maxSteps", 2), ("maxTokens", 200), ("timeoutMs", 1500)] {
        let spent = bridge.call("agent_run", task(&app, endless(), json!({budget: limit}))).await;
        assert_failure(&spent, "budget-spent", budget);
        assert_eq!(spent["status"], "error");
    }
    done(&bridge, task(&app, [Step::bash("true"), Step::say("Just.")], json!({"maxSteps": 2}))).await;
}

#[tokio::test]
async fn a_long_wait_sends_progress() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    let arguments = task(&scratch.project("app"), [Step::say("Late.").after_gate("progress")], json!({}));
    let params = json!({"name": "agent_run", "arguments": arguments, "_meta": {"progressToken": 7}});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let mut reply = client.post(bridge.url()).bearer_auth(bridge.token()).json(&body).send().await.unwrap();

    let mut stream = String::new();
    while let Some(chunk) = reply.chunk().await.unwrap() {
        stream += std::str::from_utf8(&chunk).unwrap();
        if stream.contains("step 1, 0 tokens: model") {
            scratch.model().open_gate("progress");
        }
    }
    let messages: Vec<Value> =
        stream.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok()).collect();
    assert_eq!(messages[0]["params"]["progressToken"], 7, "{stream}");
    assert!(text(&messages.last().unwrap()["result"]["content"][0]["text"]).contains("Late."));
}

#[tokio::test]
async fn an_old_task_expires_and_its_folder_closes() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).settings(json!({"taskTtlMs": 1000})).start().await;
    done(&bridge, task(&scratch.project("app"), [], json!({}))).await;
    eventually("expiry", async || (bridge.call("task_list", json!({})).await["total"] == 0).then_some(()))
        .await;
    let list = async || bridge.call("fs_list", json!({"path": scratch.project("app")})).await;
    eventually("its folder to close", async || (list().await["code"] == "outside-roots").then_some(())).await;
}

#[tokio::test]
async fn an_unknown_task_is_named() {
    let scratch = Scratch::new();
    let bridge = with_silent_harness(&scratch).start().await;
    let queued = submit(&bridge, task(&scratch.project("app"), [], json!({}))).await;
    for tool in ["task_result", "task_cancel"] {
        assert_failure(&bridge.call(tool, json!({"taskId": "nope"})).await, "task-not-found", "nope");
    }
    assert_failure(
        &bridge.call("task_wait", json!({"taskIds": [queued, "nope"]})).await,
        "task-not-found",
        "nope",
    );
}
