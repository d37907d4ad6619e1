//! Ordinary ways in which work could be lost.

use std::fs;

use bridge_testkit::{Scratch, Step, script};
use serde_json::json;

use crate::{
    changes::on,
    world::{assert_failure, bridge, done, task, text},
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
