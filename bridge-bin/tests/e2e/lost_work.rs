//! Ordinary ways in which work could be lost.

use std::fs;

use bridge_testkit::{Scratch, Step, script};
use serde_json::json;

use crate::{
    changes::on,
    world::{assert_failure, bridge, done, respond, settled, submit, task, text},
};

#[tokio::test]
async fn undo_works_once_the_folder_can_be_compared_again() {
    let scratch = Scratch::new();
    let (mut bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    fs::write(app.join("work"), "uncommitted").unwrap();
    let grown = done(&bridge, task(&app, [Step::bash("rm work; truncate -s 3G huge")], json!({}))).await;
    assert!(text(&grown["filesUnknown"]).contains("2 GiB"), "{grown}");
    assert_failure(&on(&bridge, "task_undo", &grown).await, "folder-too-large", "2 GiB");

    bridge.kill9().await;
    bridge.restart().await;
    fs::remove_file(app.join("huge")).unwrap();
    assert_eq!(on(&bridge, "task_undo", &grown).await["files"], 1);
    assert_eq!(fs::read_to_string(app.join("work")).unwrap(), "uncommitted");
}

#[tokio::test]
async fn a_session_is_told_once_that_its_changes_were_undone() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let first = done(&bridge, task(&app, [Step::bash("touch made")], json!({}))).await;
    on(&bridge, "task_undo", &first).await;
    for _ in 0..2 {
        done(&bridge, json!({"sessionId": first["sessionId"], "task": script([Step::say("Seen.")])})).await;
        assert_eq!(scratch.model().times_seen_in_newest("have been undone"), 1);
    }
}

#[tokio::test]
async fn ignored_files_are_named_and_the_small_ones_restored() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    scratch.sh(
        &app,
        r"printf '.env\ndata/\n*.{js,map}\n' >.gitignore; mkdir data; echo kept | tee .env data/rows",
    );
    let cleaned = done(&bridge, task(&app, [Step::bash("rm -r .env data")], json!({}))).await;
    assert_eq!((&cleaned["files"], &cleaned["ignoredChanges"]), (&json!([]), &json!([".env", "data/"])));
    assert_eq!(on(&bridge, "task_undo", &cleaned).await["files"], 2);
    assert_eq!(scratch.sh(&app, "cat .env data/rows"), "kept\nkept\n");

    let built = done(&bridge, task(&app, [Step::bash("touch a.js")], json!({"isolation": "worktree"}))).await;
    assert_eq!(built["files"][0]["path"], "a.js");
}

#[tokio::test]
async fn what_a_person_changes_meanwhile_is_not_the_tasks() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    scratch.sh(
        &app,
        "git init -qb main; git config user.name U; git config user.email u@localhost
        echo 1 | tee both own theirs; git add .; git commit -qm A; git branch other
        touch only-on-main; git add .; git commit -qm B",
    );
    let steps = [Step::bash("echo 2 | tee both own"), Step::escalated_bash("touch late").after_gate("edit")];
    let id = submit(&bridge, task(&app, steps, json!({}))).await;
    scratch.model().wait_for_gate("edit").await;
    scratch.sh(&app, "git switch -q other; echo 3 | tee both theirs");
    scratch.model().open_gate("edit");
    let asking = settled(&bridge, &id).await;
    scratch.sh(&app, "touch during-approval");
    let ended = respond(&bridge, &asking, "allowed-once").await;
    let result = &settled(&bridge, &id).await["result"];
    let files: Vec<_> = result["files"].as_array().unwrap().iter().map(|file| text(&file["path"])).collect();
    assert_eq!(files, ["both", "late", "own"], "{ended}");
    assert_eq!(result["otherChanges"], json!(["during-approval", "only-on-main", "theirs"]));
    assert_eq!(bridge.call("task_undo", json!({"taskId": id})).await["ok"], true);
    assert_eq!(scratch.sh(&app, "ls; cat both own theirs"), "both\nduring-approval\nown\ntheirs\n1\n1\n3\n");

    let id =
        submit(&bridge, task(&app, [Step::say("Read.").after_gate("read")], json!({"sandbox": "read-only"})))
            .await;
    scratch.model().wait_for_gate("read").await;
    scratch.sh(&app, "echo 4 >theirs");
    scratch.model().open_gate("read");
    let result = &settled(&bridge, &id).await["result"];
    assert_eq!((&result["files"], &result["otherChanges"]), (&json!([]), &json!(["theirs"])));
}
