//! A state folder of version 0.1.0, with a finished, an unapplied, a running and a queued task.

use std::fs;

use bridge_testkit::{Bridge, Scratch, Step, script};
use serde_json::{Value, json};

use crate::world::{bridge, done, settled, submit, task, text};

/// It holds the projects, the state folder, and what that version replied about each task.
const ARCHIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/state-v1-in-use.tar.gz");
/// Stands for a scratch folder's name in the archive. It is as long, so binary files stay whole.
const PLACEHOLDER: &str = "bridge-000000";
const WEBHOOK: &str = "http://127.0.0.1:1/hook";

fn running_steps() -> [Step; 2] {
    [Step::bash("echo ran >> running").after_gate("upgrade"), Step::say("Carried on.")]
}

fn scratch_name(scratch: &Scratch) -> &str {
    scratch.root().file_name().unwrap().to_str().unwrap()
}

#[tokio::test]
async fn it_opens_whole_and_carries_on() {
    let scratch = Scratch::new();
    let unpack = format!(
        "gzip -dc '{ARCHIVE}' | LC_ALL=C sed s/{PLACEHOLDER}/{}/g | tar -x --no-same-owner",
        scratch_name(&scratch)
    );
    scratch.sh(scratch.root(), &unpack);
    let [finished, unapplied, running, queued]: [Value; 4] =
        serde_json::from_slice(&fs::read(scratch.root().join("replies.json")).unwrap()).unwrap();
    let (app, busy) = (scratch.project("app"), scratch.project("busy"));

    // Harness works on through the upgrade, on the prompt that the old version sent.
    let century = json!(100 * 365 * 86_400_000_u64);
    let (builder, harness) = bridge(&scratch).settings(json!({"taskTtlMs": century})).attached().await;
    let (remote, session) = (harness.remote().await, &running["sessionId"]);
    remote.call("session/create", json!({"request": {"sessionId": session, "cwd": busy}})).await;
    let content = json!([{"type": "text", "text": script(running_steps())}]);
    let request_id = format!("{}:0", text(&running["taskId"]));
    let prompt = json!({"requestId": request_id, "sessionId": session, "mode": "queue", "content": content});
    remote.call("session/prompt", json!({"request": prompt})).await;
    scratch.model().wait_for_gate("upgrade").await;

    let bridge = builder.start().await;
    let on = async |tool, task: &Value| bridge.call(tool, json!({"taskId": task["taskId"]})).await;
    for task in [&finished, &unapplied, &queued] {
        let (mut now, mut then) = (on("task_result", task).await, task.clone());
        // The times are shown in the local time zone, and `next` is advice in words.
        for reply in [&mut now, &mut then] {
            (reply["createdAt"], reply["finishedAt"], reply["next"]) =
                (Value::Null, Value::Null, Value::Null);
        }
        // That version listed only a background command's line.
        for command in
            then.pointer_mut("/result/background").and_then(Value::as_array_mut).into_iter().flatten()
        {
            *command = json!({"command": command});
        }
        assert_eq!(now["result"].take(), then["result"].take());
        if let Some(state) = now.get("changeState") {
            assert_eq!(state, if task == &finished { "in-place" } else { "unapplied" });
            then["changeState"] = state.clone();
        }
        assert_eq!(now, then);
    }

    scratch.model().open_gate("upgrade");
    let ended = settled(&bridge, &running["taskId"]).await;
    assert_eq!(
        [&ended["result"]["assistantText"], &ended["result"]["files"][0]["path"]],
        ["Carried on.", "running"],
        "{ended}"
    );
    assert_eq!(settled(&bridge, &queued["taskId"]).await["status"], "done");
    assert_eq!(fs::read_to_string(busy.join("running")).unwrap(), "ran\nqueued\n");

    assert!(text(&on("task_diff", &unapplied).await["diff"]).contains("+copied"));
    assert_eq!(on("task_apply", &unapplied).await["files"], 1);
    assert_eq!(on("task_undo", &finished).await["files"], 1);
    assert_eq!(scratch.sh(&app, "cat note.txt copy.txt"), "before\ncopied\n");

    let store = rusqlite::Connection::open(bridge.state_dir().join("tasks.db")).unwrap();
    let sql = "SELECT group_concat(body ->> 'event_id') FROM deliveries JOIN events ON number = event WHERE url = ?";
    let undelivered: String = store.query_row(sql, [WEBHOOK], |row| row.get(0)).unwrap();
    assert_eq!(
        undelivered,
        format!("{}-ended,{}-ended", text(&finished["taskId"]), text(&unapplied["taskId"]))
    );
}

#[tokio::test]
#[ignore = "writes the archive, with the binary of version 0.1.0 that RELEASED_BRIDGE names"]
async fn write_the_archive() {
    let scratch = Scratch::new();
    let (app, busy) = (scratch.project("app"), scratch.project("busy"));
    scratch.sh(&app, "git init -q --template=; echo before > note.txt; git add .; git -c user.name=t -c user.email=t@example.com commit -qm first");
    let century = 100 * 365 * 86_400_000_u64;
    let settings = json!({"taskTimeoutMs": century, "taskTtlMs": century, "webhooks": [{"url": WEBHOOK, "secret": "made-up-secret-of-a-test"}]});
    let mut released =
        Bridge::builder(std::env::var("RELEASED_BRIDGE").unwrap(), &scratch).settings(settings).start().await;

    let answer = r#"Rewritten, 好. {"changes": "a \"note\"", "verification": "none", "leftovers": "none"}"#;
    let steps = [Step::bash("echo after > note.txt"), Step::background_bash("sleep 600"), Step::say(answer)];
    let finished = done(&released, task(&app, steps, json!({"checks": ["grep after note.txt"]}))).await;
    let unapplied =
        done(&released, task(&app, [Step::bash("echo copied > copy.txt")], json!({"isolation": "worktree"})))
            .await;
    let running = submit(&released, task(&busy, running_steps(), json!({}))).await;
    scratch.model().wait_for_gate("upgrade").await;
    let queued = submit(&released, task(&busy, [Step::bash("echo queued >> running")], json!({}))).await;
    let mut replies = Vec::new();
    for id in [&finished["taskId"], &unapplied["taskId"], &running, &queued] {
        replies.push(released.call("task_result", json!({"taskId": id})).await);
    }
    fs::write(scratch.root().join("replies.json"), json!(replies).to_string()).unwrap();
    released.stop().await;

    let parts = "replies.json work state/tasks.db* state/snapshots state/worktrees";
    let name = scratch_name(&scratch);
    scratch.sh(scratch.root(), &format!("tar -c --owner=0 --group=0 {parts} | LC_ALL=C sed s/{name}/{PLACEHOLDER}/g | gzip -n > '{ARCHIVE}'"));
}
