//! The queue keeps its promises when callers, Harness, the clock and the disk misbehave.

use std::{fs, os::unix::fs::symlink, path::PathBuf, time::Duration};

use bridge_testkit::{Bridge, Scratch, Step, eventually, script, signal};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::{Value, json};

use crate::world::{assert_failure, bridge, done, respond, settled, submit, task, text};

async fn on(bridge: &Bridge, tool: &str, id: &Value) -> Value {
    bridge.call(tool, json!({"taskId": id})).await
}

fn held(gate: &str) -> [Step; 1] {
    [Step::say("Late.").after_gate(gate)]
}

/// The paths in a finished task's `files`.
fn paths(task: &Value) -> Vec<&str> {
    task["result"]["files"].as_array().unwrap().iter().map(|file| text(&file["path"])).collect()
}

#[tokio::test]
async fn a_wait_that_nobody_reads_hides_no_need_from_later_waits() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    let slow = submit(&bridge, task(&scratch.project("slow"), held("slow"), json!({}))).await;
    let wait = || bridge.call("task_result", json!({"taskId": slow, "waitMs": 600_000}));
    let asking = task(&scratch.project("app"), [Step::escalated_bash("true")], json!({}));
    let (_unread, asker) = tokio::join!(wait(), submit(&bridge, asking));
    for _ in 0..2 {
        let reply = wait().await;
        assert_eq!(
            [&reply["status"], &reply["attention"][0]["taskId"]],
            [&json!("running"), &asker],
            "{reply}"
        );
        assert!(reply["attention"][0]["pending"][0]["approvalId"].is_string(), "{reply}");
    }
}

#[tokio::test]
async fn a_task_keeps_its_folder_while_its_attached_harness_is_stopped() {
    let scratch = Scratch::new();
    let (builder, harness) = bridge(&scratch).attached().await;
    let (bridge, app) = (builder.start().await, scratch.project("app"));
    let steps = [Step::bash("echo first >> order").after_gate("frozen"), Step::say("Thawed.")];
    let first = submit(&bridge, task(&app, steps, json!({}))).await;
    scratch.model().wait_for_gate("frozen").await;
    let second = submit(&bridge, task(&app, [Step::bash("echo second >> order")], json!({}))).await;

    signal(harness.pid(), Signal::STOP).unwrap();
    loop {
        let held = on(&bridge, "task_result", &first).await;
        assert_eq!(held["status"], "running", "{held}");
        if held["progress"]["waitingFor"].as_str().is_some_and(|cause| cause.contains("still runs")) {
            break;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(on(&bridge, "task_result", &second).await["status"], "queued");
    signal(harness.pid(), Signal::CONT).unwrap();
    scratch.model().open_gate("frozen");

    assert_eq!(settled(&bridge, &first).await["result"]["assistantText"], "Thawed.");
    assert_eq!(settled(&bridge, &second).await["status"], "done");
    assert_eq!(fs::read_to_string(app.join("order")).unwrap(), "first\nsecond\n");
}

#[tokio::test]
async fn of_the_readers_in_a_folder_only_the_one_that_was_let_write_has_the_change() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let reading = |steps: Vec<Step>| task(&app, steps, json!({"sandbox": "read-only"}));
    let writing = |name: &str| {
        reading(vec![Step::escalated_bash(format!("touch {name}")), Step::say("Done.").after_gate(name)])
    };
    let bystander = submit(&bridge, reading(held("bystander").into())).await;
    let (one, other) = (submit(&bridge, writing("one")).await, submit(&bridge, writing("other")).await);
    let (one_asks, other_asks) = (settled(&bridge, &one).await, settled(&bridge, &other).await);

    let (allowed, ()) = tokio::join!(respond(&bridge, &one_asks, "allowed-once"), async {
        scratch.model().wait_for_gate("one").await;
        assert_failure(&respond(&bridge, &other_asks, "allowed-once").await, "busy", text(&one));
        scratch.model().open_gate("one");
    });
    assert_eq!(paths(&allowed["task"]), ["one"]);
    scratch.model().open_gate("other");
    assert_eq!(paths(&respond(&bridge, &other_asks, "allowed-once").await["task"]), ["other"]);

    scratch.model().open_gate("bystander");
    assert_eq!(paths(&settled(&bridge, &bystander).await), [""; 0]);
    assert_eq!(on(&bridge, "task_undo", &bystander).await["files"], 0);
    assert_eq!(on(&bridge, "task_undo", &other).await["files"], 1);
    assert!(app.join("one").exists() && !app.join("other").exists());
}

#[tokio::test]
async fn a_new_tier_for_a_queued_task_outlasts_a_restart() {
    let scratch = Scratch::new();
    let mut bridge = bridge(&scratch).settings(json!({"maxAgents": 1})).start().await;
    let app = scratch.project("app");
    let session = done(&bridge, task(&app, [], json!({"sandbox": "read-only"}))).await["sessionId"].take();
    submit(&bridge, task(&app, held("ahead"), json!({}))).await;
    let queued =
        submit(&bridge, json!({"sessionId": session, "task": script([Step::bash("touch made")])})).await;
    assert_eq!(
        bridge.call("set_policy", json!({"sessionId": session, "mode": "workspace-write"})).await["ok"],
        true
    );

    bridge.kill9().await;
    bridge.restart().await;
    scratch.model().open_gate("ahead");
    let ended = settled(&bridge, &queued).await;
    assert!(ended["status"] == "done" && app.join("made").exists(), "{ended}");
}

#[tokio::test]
async fn too_many_idle_agents_hold_no_task_up_behind_a_long_one() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).settings(json!({"harness": {"maxIdleAgents": 2}})).start().await;
    let long = submit(&bridge, task(&scratch.project("long"), held("long"), json!({}))).await;
    scratch.model().wait_for_gate("long").await;
    let harness = bridge.harness_pid();
    for _ in 0..4 {
        done(&bridge, task(&scratch.project("app"), [], json!({"fresh": true}))).await;
    }
    assert_eq!(bridge.harness_pid(), harness);

    scratch.model().open_gate("long");
    assert_eq!(settled(&bridge, &long).await["result"]["interrupted"], Value::Null);
    eventually("the restart", async || bridge.harness_pid().filter(|pid| Some(*pid) != harness)).await;
}

#[tokio::test]
async fn the_removal_of_a_large_worktree_holds_up_no_reply() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    scratch.sh(&app, "git init -q; echo bulk > .gitignore");
    let isolated =
        |name| task(&app, [Step::bash(format!("echo new > {name}"))], json!({"isolation": "worktree"}));
    let (large, small) = (done(&bridge, isolated("large")).await, done(&bridge, isolated("small")).await);
    let worktree = PathBuf::from(text(&large["worktree"]));
    scratch.sh(&worktree, "mkdir bulk; cd bulk; seq 50000 | xargs mkdir");

    let trash = bridge.state_dir().join("snapshots/trash");
    let is_removed = || trash.read_dir().unwrap().next().is_none();
    let applied = on(&bridge, "task_apply", &large["taskId"]).await;
    assert!(applied["ok"] == true && !worktree.exists(), "{applied}");
    assert!(text(&on(&bridge, "task_diff", &small["taskId"]).await["diff"]).contains("+new"));
    assert!(!is_removed(), "the replies came only after the removal");
    eventually("the removal", async || is_removed().then_some(())).await;
}

#[tokio::test]
async fn an_approval_expires_although_the_clock_is_set_back() {
    let scratch = Scratch::new();
    let library =
        scratch.sh(scratch.root(), "ls /usr/lib*/{,*/}faketime/libfaketime.so.1 2> /dev/null | head -1");
    let offset = scratch.root().join("clock");
    fs::write(&offset, "+0").unwrap();
    let (builder, _harness) = bridge(&scratch).settings(json!({"approvalTimeoutMs": 4000})).attached().await;
    let faked = builder.env("LD_PRELOAD", library.trim()).env("FAKETIME_TIMESTAMP_FILE", &offset);
    let bridge = faked.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1").start().await;
    let asking = task(&scratch.project("app"), [Step::escalated_bash("true")], json!({}));
    let asked = bridge.call("agent_run", asking).await;
    assert_eq!(asked["status"], "needs_input", "{asked}");

    scratch.sh(scratch.root(), "printf %s -1h > back; mv back clock");
    let wait = json!({"taskId": asked["taskId"], "waitMs": 60_000, "onApproval": "wait"});
    let ended = bridge.call("task_result", wait).await;
    assert_eq!(ended["result"]["refused"][0]["kind"], "approval", "{ended}");
    assert!(text(&ended["finishedAt"]) < text(&ended["createdAt"]), "the clock was not set back: {ended}");
}

#[tokio::test]
async fn a_yes_that_cannot_be_recorded_is_not_sent() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let asked = bridge.call("agent_run", task(&app, [Step::escalated_bash("touch ran")], json!({}))).await;
    let is_refused = async || {
        assert_failure(&respond(&bridge, &asked, "allowed-once").await, "store-failed", "disk");
        assert_eq!(on(&bridge, "task_result", &asked["taskId"]).await["status"], "needs_input");
        assert!(!app.join("ran").exists());
    };

    let server = Pid::from_raw(bridge.pid().cast_signed());
    let limit_files = |current| prlimit(server, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    limit_files(Some(0));
    is_refused().await;
    limit_files(None);

    let audit_log = bridge.state_dir().join("audit.log");
    symlink("/dev/full", &audit_log).unwrap();
    is_refused().await;
    fs::remove_file(&audit_log).unwrap();

    assert_eq!(respond(&bridge, &asked, "allowed-once").await["task"]["status"], "done");
    let line: Value = serde_json::from_str(&fs::read_to_string(audit_log).unwrap()).unwrap();
    assert!(app.join("ran").exists() && line["outcome"] == "allowed-once", "{line}");
}

#[tokio::test]
async fn a_project_that_is_deleted_in_mid_task_is_named_as_the_cause() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let id =
        submit(&bridge, task(&app, [Step::bash("ls").after_gate("gone"), Step::say("Done.")], json!({})))
            .await;
    scratch.model().wait_for_gate("gone").await;
    fs::remove_dir_all(&app).unwrap();
    scratch.model().open_gate("gone");
    assert_failure(&settled(&bridge, &id).await, "folder-gone", app.to_str().unwrap());
}

#[tokio::test]
async fn a_full_disk_under_harness_is_named_as_the_cause() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let id =
        submit(&bridge, task(&app, [Step::bash("true").after_gate("full"), Step::say("Done.")], json!({})))
            .await;
    scratch.model().wait_for_gate("full").await;
    scratch.sh(&scratch.dsh_home(), "for log in sessions/*/*/*.jsonl*; do ln -sf /dev/full $log; done");
    scratch.model().open_gate("full");
    assert_failure(&settled(&bridge, &id).await, "harness-disk-full", "ENOSPC");
}

#[tokio::test]
async fn a_deleted_store_takes_no_more_tasks() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let running = submit(&bridge, task(&app, held("deleted"), json!({}))).await;
    fs::remove_file(bridge.state_dir().join("tasks.db")).unwrap();
    assert_failure(
        &bridge.call("task_inbox", task(&app, [], json!({}))).await,
        "store-failed",
        "restart the bridge",
    );
    scratch.model().open_gate("deleted");
    assert_eq!(settled(&bridge, &running).await["status"], "done");
}

#[tokio::test]
async fn follow_ups_in_a_session_with_a_server_leave_nothing_behind() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let async_tasks = async || {
        let request = client.get(bridge.url().replace("/mcp", "/metrics")).bearer_auth(bridge.token());
        let metrics = request.send().await.unwrap().text().await.unwrap();
        metrics
            .lines()
            .find_map(|line| line.strip_prefix("dsh_bridge_async_tasks ")?.parse::<usize>().ok())
            .unwrap()
    };
    let server = done(&bridge, task(&app, [Step::background_bash("sleep 600")], json!({}))).await;
    let before = async_tasks().await;
    for _ in 0..12 {
        done(&bridge, json!({"sessionId": server["sessionId"], "task": script([])})).await;
    }
    // A few connections may have been opened meanwhile.
    eventually("the old watchers to end", async || (async_tasks().await <= before + 4).then_some(())).await;
}
