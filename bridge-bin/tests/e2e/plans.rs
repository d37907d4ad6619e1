//! `after`: a plan is submitted once.

use std::path::Path;

use bridge_testkit::{Scratch, Step};
use serde_json::{Value, json};

use crate::{
    changes::{isolated, on},
    world::{assert_failure, bridge, done, settled, submit, task, text},
};

fn after(cwd: &Path, id: &Value) -> Value {
    task(cwd, [Step::say("Next.")], json!({"after": [id]}))
}

#[tokio::test]
async fn a_plan_runs_in_order_and_stops_at_a_step_that_is_cancelled_or_fails() {
    let scratch = Scratch::new();
    let (bridge, app, docs) =
        (bridge(&scratch).start().await, scratch.project("app"), scratch.project("docs"));
    let first =
        submit(&bridge, task(&app, [Step::say("The port is 4711.").after_gate("plan")], json!({}))).await;
    let second = submit(&bridge, after(&docs, &first)).await;
    let dropped = submit(&bridge, after(&docs, &second)).await;
    let orphan = submit(&bridge, after(&docs, &dropped)).await;
    assert_eq!(
        on(&bridge, "task_cancel", &dropped).await,
        json!({"ok": true, "status": "cancelled", "was": "queued"})
    );
    assert_failure(&settled(&bridge, &orphan).await, "dependency-failed", "cancelled");
    scratch.model().open_gate("plan");
    let all = bridge.call("task_wait", json!({"taskIds": [first, second]})).await;
    assert_eq!([&all["tasks"][0]["status"], &all["tasks"][1]["status"]], ["done"; 2], "{all}");
    assert_eq!(scratch.model().times_seen_in_newest("The port is 4711."), 1);

    let failing = submit(&bridge, task(&app, [], json!({"checks": ["false"]}))).await;
    assert_failure(&bridge.call("agent_run", after(&docs, &failing)).await, "dependency-failed", "error");
}

#[tokio::test]
async fn a_step_waits_for_the_apply_of_the_worktree_before_it() {
    let scratch = Scratch::new();
    let (bridge, app, docs) =
        (bridge(&scratch).start().await, scratch.project("app"), scratch.project("docs"));
    let copy = submit(&bridge, task(&app, [Step::bash("touch made")], isolated())).await;
    let user = submit(&bridge, task(&app, [], json!({"after": [copy], "checks": ["test -f made"]}))).await;
    let last = submit(&bridge, after(&docs, &user)).await;
    let parked = bridge.call("task_wait", json!({"waitMs": 600_000})).await;
    assert!(parked["unfinished"] == 2 && parked.to_string().contains("task_apply of"), "{parked}");
    assert_eq!(on(&bridge, "task_result", &user).await["next"], format!("task_apply of {}", text(&copy)));
    assert_eq!(on(&bridge, "task_apply", &copy).await["ok"], true);
    assert_eq!(bridge.call("task_wait", json!({})).await["unfinished"], 0);
    assert_eq!(on(&bridge, "task_result", &last).await["status"], "done");
}

#[tokio::test]
async fn a_step_fails_if_the_one_before_it_is_undone() {
    let scratch = Scratch::new();
    let (bridge, app, docs) =
        (bridge(&scratch).start().await, scratch.project("app"), scratch.project("docs"));
    let undone = done(&bridge, task(&app, [Step::bash("touch gone")], json!({}))).await;
    submit(&bridge, task(&docs, [Step::say("Slow.").after_gate("slow")], json!({}))).await;
    let queued = submit(&bridge, after(&docs, &undone["taskId"])).await;
    assert_eq!(on(&bridge, "task_undo", &undone).await["ok"], true);
    scratch.model().open_gate("slow");
    assert_failure(&settled(&bridge, &queued).await, "dependency-failed", "taken back");
}
