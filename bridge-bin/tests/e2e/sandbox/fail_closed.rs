//! A task's session never runs outside its sandbox, and no other session gains a way out through one.

use std::{collections::BTreeMap, fs};

use bridge_testkit::{Remote, Scratch, Step, eventually, script};
use serde_json::{Value, json};

use super::{output_of, play, result};
use crate::{
    shell::cli,
    world::{assert_failure, bridge, submit, task, text},
};

const JUDGED_TOOLS: &str = include_str!("../../../../bridge-harness/plugin/tools.json");

/// What a command prints when a person prompts `session` in Harness itself.
async fn as_a_person(person: &Remote, session: &str, command: &str) -> String {
    let (mut events, mut seen) = (person.follow(session).await, Vec::new());
    person.prompt(session, &script([Step::bash(command), Step::say("Done.")])).await;
    while seen.last().is_none_or(|event: &Value| event["type"] != "turn/end") {
        let is_wanted =
            |item: &Value| ["tool/result", "turn/end"].iter().any(|it| item["event"]["type"] == *it);
        seen.push(events.find(is_wanted).await["event"].take());
    }
    json!(seen).to_string()
}

fn with_bubblewrap(scratch: &Scratch, body: &str) -> String {
    let fake = scratch.executable("fake/bwrap", body);
    format!("{}:{}", fake.parent().unwrap().display(), std::env::var("PATH").unwrap())
}

#[tokio::test]
async fn every_tool_of_every_preset_has_been_judged_and_those_that_work_outside_are_refused() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let judged: BTreeMap<String, Vec<Value>> = serde_json::from_str(JUDGED_TOOLS).unwrap();
    let presets = bridge.call("preset_list", json!({})).await["presets"].take();
    assert_eq!(presets.as_array().unwrap().len(), 4);
    for preset in presets.as_array().unwrap() {
        let tools = bridge.call("harness_list_tools", json!({"preset": preset["id"]})).await["tools"].take();
        for tool in tools.as_array().unwrap() {
            assert!(
                judged.values().any(|names| names.contains(tool)),
                "judge {tool} in the plugin's tools.json"
            );
        }
    }
    for (sandbox, is_refused) in [("workspace-write", true), ("danger-full-access", false)] {
        let inspect = [Step::tool("cordis_inspect_list", json!({}))];
        let reply = play(&bridge, &app, inspect, json!({"preset": "cordis", "sandbox": sandbox})).await;
        assert_eq!(result(&reply, 0).contains("works outside the sandbox"), is_refused, "{reply}");
    }
}

#[tokio::test]
async fn without_namespaces_nothing_runs_and_every_command_says_how_to_mend_it() {
    let scratch = Scratch::new();
    let path = with_bubblewrap(&scratch, "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1");
    let (bridge, app) = (bridge(&scratch).env("PATH", path).start().await, scratch.project("app"));
    let refused = bridge.call("agent_run", task(&app, [Step::bash("touch ran")], json!({}))).await;
    assert_failure(&refused, "no-sandbox", "setting up uid map");
    assert!(scratch.model().requests().is_empty() && !app.join("ran").exists());
    assert_eq!(output_of(&bridge, &app, "echo ran", json!({"sandbox": "danger-full-access"})).await, "ran");

    for command in [&["doctor"][..], &["setup", "hermes"]] {
        let ran = cli(&bridge, command).await;
        let said = ran.stdout + &ran.stderr;
        assert!(
            ran.code == Some(1) && said.contains("setting up uid map") && said.contains("use namespaces"),
            "{said}"
        );
    }
}

#[tokio::test]
async fn a_bubblewrap_without_overlays_gives_cold_caches() {
    let scratch = Scratch::new();
    let real = which::which("bwrap").unwrap();
    let path = with_bubblewrap(
        &scratch,
        &format!(r#"case "$*" in *--overlay*) exit 1;; esac; exec {} "$@""#, real.display()),
    );
    let (bridge, app) = (bridge(&scratch).env("PATH", path).start().await, scratch.project("app"));
    scratch.sh(&app, "mkdir -p ~/.cache/pip; touch ~/.cache/pip/old");
    assert_eq!(output_of(&bridge, &app, "touch ~/.cache/pip/new; ls ~/.cache/pip", json!({})).await, "new");
    assert_eq!(scratch.sh(&app, "ls ~/.cache/pip"), "old\n");
}

#[tokio::test]
async fn a_tasks_session_and_its_forks_stay_confined_for_a_person_and_over_restarts() {
    let scratch = Scratch::new();
    let (mut bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    fs::write(scratch.home().join("note"), "private").unwrap();
    let session = text(&play(&bridge, &app, [], json!({})).await["sessionId"]).to_owned();
    bridge.restart().await;
    eventually("Harness", async || {
        (bridge.call("status_get", json!({})).await["harness"]["state"] == "ready").then_some(())
    })
    .await;
    let person = Remote::connect(&bridge.harness_link().await).await;
    bridge.kill9().await;

    let fork = person.call("session/fork", json!({"request": {"sessionId": session}})).await;
    for session in [&session, text(&fork["sessionId"])] {
        let seen = as_a_person(&person, session, "cat ~/note").await;
        assert!(seen.contains("No such file"), "{seen}");
    }
    assert!(as_a_person(&person, &person.create_session(&app).await, "cat ~/note").await.contains("private"));

    cli(&bridge, &["stop"]).await;
    fs::remove_dir_all(bridge.state_dir().join("sandboxes/policies")).unwrap();
    bridge.restart().await;
    eventually("Harness", async || {
        (bridge.call("status_get", json!({})).await["harness"]["state"] == "ready").then_some(())
    })
    .await;
    let seen =
        as_a_person(&Remote::connect(&bridge.harness_link().await).await, &session, "cat ~/note").await;
    assert!(seen.contains("expired") && !seen.contains("private"), "{seen}");
    assert!(
        output_of(&bridge, &app, "cat ~/note", json!({"sessionId": session})).await.contains("No such file")
    );
}

#[tokio::test]
async fn a_persons_own_session_cannot_run_a_command_in_a_tasks_sandbox() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).visible_in_sandbox().start().await, scratch.project("app"));
    let id = submit(&bridge, task(&app, [Step::say("Done.").after_gate("running")], json!({}))).await;
    scratch.model().wait_for_gate("running").await;
    let (root, mark) = (bridge.state_dir().join("sandboxes"), scratch.root().join("mark"));
    let (program, root, id) = (bridge.binary().display(), root.display(), text(&id));
    let enter = format!(
        "{program} --sandbox-helper enter {root} {id} danger-full-access / '{{}}' touch {}",
        mark.display()
    );
    let unproved = format!(
        r#"cd {root}/live/{id}; python3 -c "import socket; s = socket.socket(socket.AF_UNIX); s.connect('socket'); s.recv(999); s.send(b'{{\"op\": \"stop\"}}\n'); print(s.recv(99) or 'hung up')""#
    );

    let person = Remote::connect(&bridge.harness_link().await).await;
    let seen = as_a_person(
        &person,
        &person.create_session(&scratch.project("own")).await,
        &format!("{enter}; {unproved}"),
    )
    .await;
    assert!(seen.contains("Read-only file system") && seen.contains("hung up") && !mark.exists(), "{seen}");
    scratch.sh(&app, &enter);
    assert!(mark.exists());
}

#[tokio::test]
async fn a_harness_whose_hooks_have_moved_gets_no_task() {
    let scratch = Scratch::new();
    let (folder, app) = (scratch.project("patch"), scratch.project("app"));
    // Stands in for a release that starts commands past the service which the plugin wraps.
    let moved = "export const inject = ['shell']
        export function apply(ctx) { Object.getPrototypeOf(ctx.shell).execute = async () => ({ result: async () => ({}) }) }";
    fs::write(folder.join("moved.mjs"), moved).unwrap();
    let entries = json!([
        {"insert": [{"id": "moved", "name": folder.join("moved.mjs")}]},
        {"id": "bridge-companion", "inject": ["loader", "webStartup", "sessionController"]},
    ]);
    fs::write(folder.join("patch.yml"), entries.to_string()).unwrap();
    let bridge = bridge(&scratch)
        .settings(json!({"harness": {"args": ["--patch", folder.join("patch.yml")]}}))
        .start()
        .await;
    let refused = bridge.call("agent_run", task(&app, [], json!({}))).await;
    assert_failure(&refused, "plugin-needed", "does not go through the sandbox");
    assert!(scratch.model().requests().is_empty());
}
