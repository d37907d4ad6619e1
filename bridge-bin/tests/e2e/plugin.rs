//! The plugin and its patch, and the life of a managed Harness.

use std::{collections::BTreeSet, fs};

use bridge_testkit::{Bridge, Dsh, Remote, Scratch, Step, eventually, free_port, install, is_running};
use serde_json::{Value, json};

use crate::world::{assert_failure, bridge, done, kill_harness, settled, submit, task, text};

fn sorted<'a>(names: impl IntoIterator<Item = &'a Value>) -> BTreeSet<&'a str> {
    names.into_iter().map(text).collect()
}

/// Checks that `harness_list_tools` names what the model was last offered.
async fn assert_lists_what_the_model_got(bridge: &Bridge, scratch: &Scratch) {
    let listed = bridge.call("harness_list_tools", json!({})).await;
    let request = scratch.model().agent_requests().pop().unwrap();
    let offered = sorted(request["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]));
    assert_eq!(sorted(listed["tools"].as_array().into_iter().flatten()), offered, "{listed}");
}

/// The pid of a ready Harness other than `old`.
async fn next_harness(bridge: &Bridge, old: &Value) -> Value {
    eventually("another Harness", async || {
        let harness = &bridge.call("status_get", json!({})).await["harness"];
        (harness["state"] == "ready" && harness["pid"] != *old).then(|| harness["pid"].clone())
    })
    .await
}

#[tokio::test]
async fn a_managed_harness_lists_tools_and_renames_and_attaches_stored_sessions() {
    let scratch = Scratch::new();
    let (mut bridge, project) = (bridge(&scratch).start().await, scratch.project("app"));
    let session = done(&bridge, task(&project, [], json!({}))).await["sessionId"].take();
    assert_lists_what_the_model_got(&bridge, &scratch).await;
    let stored = fs::read(bridge.state_dir().join("harness/address.json")).unwrap();
    let link = reqwest::Url::parse(&bridge.harness_link().await).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&stored).unwrap(), link.authority(), "for the next start");
    bridge.restart().await;

    assert_lists_what_the_model_got(&bridge, &scratch).await;
    let ptc = bridge.call("harness_list_tools", json!({"preset": "ptc"})).await;
    assert!(ptc["tools"].as_array().unwrap().contains(&json!("run_code")), "{ptc}");
    assert_failure(&bridge.call("harness_list_tools", json!({"preset": "no"})).await, "unknown-preset", "no");
    let harness = Remote::connect(&bridge.harness_link().await).await;
    let sessions = harness.call("session/list", json!({"_request": {}})).await;
    assert_eq!(sessions["items"].as_array().unwrap().len(), 3, "the task's, and one for each preset");

    let rename = async |id: &Value, title| {
        bridge.call("rename_session", json!({"sessionId": id, "title": title})).await
    };
    assert_eq!(rename(&session, "修复 login").await["title"], "修复 login");
    assert_failure(&rename(&session, " ").await, "invalid-argument", "title");
    assert_failure(&rename(&json!("nobody"), "A title").await, "session-not-found", "nobody");
    assert_eq!(harness.projections(text(&session)).await["title"], "修复 login");

    let attach =
        async |path| bridge.call("attach_session", json!({"sessionId": session, "path": path})).await;
    assert_failure(&attach(Some(scratch.project("other"))).await, "wrong-folder", "app");
    assert_failure(&attach(Some(scratch.dsh_home())).await, "protected-folder", "dsh");
    let attached = attach(None).await;
    assert_eq!(attach(Some(project.clone())).await, attached);
    let workspace =
        &harness.call("workspace/create", json!({"request": {"path": project}})).await["workspace"];
    assert_eq!(
        (&workspace["workspaceId"], &workspace["sessionIds"]),
        (&attached["workspaceId"], &json!([session]))
    );
}

#[tokio::test]
async fn an_attached_harness_without_the_plugin_is_refused_and_the_command_that_is_named_works() {
    let scratch = Scratch::new();
    let (app, port) = (scratch.project("app"), free_port());
    let run = async |line: &str| {
        let mut shell = scratch.command("sh");
        let line = format!("PATH=\"$0:$PATH\"; exec {line} --no-open --port {port}");
        shell.args(["-c", &line]).arg(install::harness().parent().unwrap());
        Dsh::start_with(&scratch, shell).await
    };
    let attach_to = |dsh: &Dsh| {
        let settings = json!({"stateDir": scratch.root().join("the state"), "harness": {"url": dsh.link()}});
        bridge(&scratch).settings(settings).start()
    };
    let mut dsh = run("dsh web").await;
    let mut bridge = attach_to(&dsh).await;
    let refused = bridge.call("agent_run", task(&app, [], json!({}))).await;
    assert_failure(&refused, "plugin-needed", "`dsh web --patch ");
    let status = bridge.call("status_get", json!({})).await["harness"].take();
    assert_eq!([&status["state"], &status["error"]], [&json!("down"), &refused["error"]]);
    assert!(scratch.model().requests().is_empty());

    dsh.stop().await;
    bridge.stop().await;
    let dsh = run(text(&refused["error"]).split('`').nth(1).unwrap()).await;
    let bridge = attach_to(&dsh).await;
    let session = done(&bridge, task(&app, [], json!({}))).await["sessionId"].take();
    assert_lists_what_the_model_got(&bridge, &scratch).await;
    assert_eq!(bridge.call("attach_session", json!({"sessionId": session})).await["attached"], true);
    assert_eq!(bridge.call("status_get", json!({})).await["harness"]["pid"], dsh.pid());
}

#[tokio::test]
async fn a_managed_harness_whose_plugin_is_switched_off_does_not_start() {
    let scratch = Scratch::new();
    let patch = scratch.root().join("own.yml");
    fs::write(&patch, "- {id: bridge-companion, disabled: true}").unwrap();
    let bridge = bridge(&scratch).settings(json!({"harness": {"args": ["--patch", patch]}})).start().await;
    assert_failure(&bridge.call("preset_list", json!({})).await, "harness-start-failed", "bridge's plugin");
}

#[tokio::test]
async fn the_model_gets_the_raw_session_log_only_if_the_user_has_turned_that_on() {
    const ON: &str = "- {id: session-log-deepseek, config: {enabled: true}}";
    let cases = [
        ("unused.yml", false),
        ("dsh/profiles/web/cordis.patch.yml", true),
        ("dsh/cordis.patch.yml", true),
        ("args.yml", true),
    ];
    for (file, is_sent) in cases {
        let scratch = Scratch::new();
        let (args, file) = (scratch.root().join("args.yml"), scratch.root().join(file));
        fs::write(&args, "[]").unwrap();
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, ON).unwrap();
        let bridge = bridge(&scratch).settings(json!({"harness": {"args": ["--patch", args]}})).start().await;
        done(&bridge, task(&scratch.project("app"), [Step::bash("true")], json!({}))).await;
        let requests = scratch.model().requests();
        assert_eq!(requests.iter().any(|it| it.get("dsh_session_log").is_some()), is_sent, "{file:?}");
    }
}

#[tokio::test]
async fn harness_is_drained_and_recycled_when_crowded_and_comes_back_ever_more_slowly_when_killed() {
    let scratch = Scratch::new();
    let settings = json!({"harness": {"maxIdleAgents": 2}});
    let bridge = bridge(&scratch).settings(settings).lasting_harness_port().start().await;
    let slow = task(&scratch.project("slow"), [Step::say("Late.").after_gate("slow")], json!({}));
    let slow = submit(&bridge, slow).await;
    scratch.model().wait_for_gate("slow").await;
    let first = next_harness(&bridge, &Value::Null).await;
    let origin = async || bridge.harness_link().await.split_once('?').unwrap().0.to_owned();
    let first_origin = origin().await;
    for name in ["a", "b"] {
        done(&bridge, task(&scratch.project(name), [], json!({}))).await;
    }
    eventually("the pause", async || bridge.log().contains("many idle agents").then_some(())).await;
    let held = submit(&bridge, task(&scratch.project("a"), [], json!({}))).await;
    assert_eq!(bridge.call("task_result", json!({"taskId": held})).await["status"], "queued");

    scratch.model().open_gate("slow");
    assert_eq!(settled(&bridge, &slow).await["result"]["assistantText"], "Late.");
    assert_eq!(settled(&bridge, &held).await["status"], "done");
    let mut pid = next_harness(&bridge, &first).await;
    assert!(!is_running(first.as_u64().unwrap().try_into().unwrap()));

    for _ in 0..3 {
        kill_harness(&bridge);
        pid = next_harness(&bridge, &pid).await;
    }
    assert_eq!(origin().await, first_origin);
    assert!(bridge.log().contains("trying Harness again in 100 ms"), "the pause doubles from 50 ms");
}

#[tokio::test]
async fn stop_ends_the_harness_that_a_killed_bridge_left() {
    let scratch = Scratch::new();
    let mut bridge = bridge(&scratch).start().await;
    next_harness(&bridge, &Value::Null).await;
    let pid = bridge.harness_pid().unwrap();
    bridge.kill9().await;
    assert!(is_running(pid));

    for ended in [json!(pid), Value::Null] {
        let output = bridge.cli(["stop", "--json"]).output().await.unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["endedHarnessPid"], ended);
        assert!(output.status.success() && !is_running(pid));
    }
}
