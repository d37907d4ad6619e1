//! Harness's own Web UI, in a real browser, beside the bridge.

use bridge_testkit::{Browser, Scratch, Step, eventually};
use serde_json::json;

use crate::world::{bridge, kill_harness, respond, settled, task};

const ALLOW: &str = "Allow once";

#[tokio::test]
async fn the_first_answer_counts_whether_it_comes_from_the_browser_or_the_bridge() {
    let scratch = Scratch::new();
    let (bridge, project) = (bridge(&scratch).lasting_harness_port().start().await, scratch.project("app"));
    let escalating = |name, more| {
        let command = format!("touch {}", scratch.root().join(name).display());
        task(&project, [Step::escalated_bash(command), Step::say("Went on.")], more)
    };

    let asked = bridge.call("agent_run", escalating("by-browser", json!({}))).await;
    let session = &asked["sessionId"];
    bridge.call("rename_session", json!({"sessionId": session, "title": "Needs a yes"})).await;
    let mut browser = Browser::open(&scratch, &bridge.harness_link().await).await;
    browser.click("button", "Continue").await;
    browser.click("treeitem", "Ungrouped").await;
    browser.click("treeitem", "Needs a yes").await;
    browser.click("button", ALLOW).await;
    browser.wait_until_gone("button", ALLOW).await;
    eventually("the command", async || scratch.root().join("by-browser").exists().then_some(())).await;
    assert_eq!(respond(&bridge, &asked, "rejected").await["receipt"], "not-pending");
    assert_eq!(settled(&bridge, &asked["taskId"]).await["status"], "done");

    // The tab's address and login hold for the next Harness. Left to reconnect, the page can get stuck.
    kill_harness(&bridge);
    let asked = bridge.call("agent_run", escalating("by-bridge", json!({"sessionId": session}))).await;
    browser.reload().await;
    browser.wait_for("button", ALLOW).await;
    let rejected = respond(&bridge, &asked, "rejected").await;
    assert_eq!([&rejected["receipt"], &rejected["task"]["status"]], ["accepted", "done"], "{rejected}");
    browser.wait_until_gone("button", ALLOW).await;
    assert!(!scratch.root().join("by-bridge").exists());
}
