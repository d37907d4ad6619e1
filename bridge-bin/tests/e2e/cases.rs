//! Inputs that broke similar products, where no test of a feature has them.

use bridge_testkit::{Scratch, Step};
use serde_json::{Value, json};

use crate::{
    shell::without_harness,
    world::{assert_failure, bridge, done, task},
};

#[tokio::test]
async fn a_tilde_is_expanded_and_a_key_and_a_session_outlast_a_restart() {
    let scratch = Scratch::new();
    let project = scratch.home().join("proj");
    std::fs::create_dir(&project).unwrap();
    let mut bridge = bridge(&scratch).start().await;

    let missing = bridge.call("agent_run", task("~/missing".as_ref(), [], json!({}))).await;
    assert_failure(&missing, "not-found", "missing");
    assert!(!scratch.home().join("missing").exists());

    let steps = [Step::bash("echo 1 >> ran"), Step::say("No summary.")];
    let keyed = task("~/proj".as_ref(), steps, json!({"idempotencyKey": "k"}));
    let first = done(&bridge, keyed.clone()).await;
    let account = ["assistantText", "changes", "verification", "leftovers"].map(|field| &first[field]);
    assert_eq!(account, ["No summary.", "", "", ""]);

    bridge.restart().await;
    let requests = scratch.model().agent_requests().len();
    assert_eq!(done(&bridge, keyed).await["taskId"], first["taskId"]);
    assert_eq!(scratch.model().agent_requests().len(), requests);
    assert_eq!(std::fs::read_to_string(project.join("ran")).unwrap(), "1\n");

    let next = task(&project, [Step::say("Next.")], json!({"sessionId": first["sessionId"]}));
    assert_eq!(done(&bridge, next).await["sessionId"], first["sessionId"]);
    assert!(scratch.model().agent_requests().last().unwrap().to_string().contains("No summary."));
}

fn assert_flat(schema: &Value) {
    for keyword in ["$ref", "$defs", "definitions", "anyOf", "oneOf", "allOf"] {
        assert!(schema.get(keyword).is_none(), "{schema}");
    }
    assert!(schema["type"].is_string(), "{schema}");
    let properties = schema["properties"].as_object().into_iter().flat_map(|fields| fields.values());
    properties.chain(schema.get("items")).for_each(assert_flat);
}

#[tokio::test]
async fn schemas_are_flat_and_a_number_may_come_as_text() {
    let scratch = Scratch::new();
    let root = scratch.project("root");
    std::fs::write(root.join("lines"), "line\n".repeat(30)).unwrap();
    let settings = json!({"workspaceRoots": [root], "enableFsWrite": true});
    let bridge = without_harness(&scratch).settings(settings).start().await;

    let listed = bridge.rpc("tools/list", json!({})).await;
    let tools = listed["tools"].as_array().unwrap();
    tools.iter().for_each(|tool| assert_flat(&tool["inputSchema"]));
    let write = tools.iter().find(|tool| tool["name"] == "fs_write").unwrap();
    assert_ne!(write["annotations"]["readOnlyHint"], true);

    let page = bridge.call("fs_read", json!({"path": "lines", "limit": "20"})).await;
    assert_eq!(page["content"].as_str().unwrap().lines().count(), 20, "{page}");
    let error = bridge.call_error("fs_read", json!({"path": "lines", "limit": "abc"})).await;
    assert!(error.contains("limit") && error.contains("integer"), "{error}");
}
