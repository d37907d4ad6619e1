//! Starting and stopping the server.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt};

use bridge_testkit::{Scratch, Step, eventually, is_running};
use serde_json::json;

use crate::{
    shell::{cli, without_harness},
    world::{assert_failure, bridge, task, text},
};

#[tokio::test]
async fn a_wrong_setting_is_one_message() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).prepare();
    fs::write(bridge.config_path(), "port: 0\nmaxAgent: 2\n").unwrap();
    for command in ["serve", "status"] {
        cli(&bridge, &[command]).await.assert_one_error(&["maxAgent ", "line 2", "maxAgents"]);
    }
}

#[tokio::test]
async fn a_busy_port_is_one_message_and_starts_no_harness() {
    let (scratch, other) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = other.local_addr().unwrap().port();
    let words = ["port in use", &port.to_string(), "--port"];

    let by_flag = bridge(&scratch).prepare();
    cli(&by_flag, &["serve", "--port", words[1]]).await.assert_one_error(&words);
    let by_file = bridge(&scratch).settings(json!({"port": port})).prepare();
    cli(&by_file, &["call", "status_get"]).await.assert_one_error(&words);
    assert!(!by_file.state_dir().join("harness").exists());
}

#[tokio::test]
async fn one_server_owns_a_private_state_folder() {
    let scratch = Scratch::new();
    let mut bridge = without_harness(&scratch).start().await;
    let token = bridge.token();
    cli(&bridge, &["serve"]).await.assert_one_error(&["already running", &bridge.pid().to_string(), "stop"]);
    assert_eq!(cli(&bridge, &["status"]).await.code, Some(0));
    for (name, mode) in [("", 0o700), ("token", 0o600), ("bridge.sock", 0o600)] {
        assert_eq!(bridge.state_dir().join(name).metadata().unwrap().permissions().mode() & 0o777, mode);
    }

    // What a killed server leaves behind misleads nobody.
    bridge.kill9().await;
    assert_eq!(cli(&bridge, &["status", "--json"]).await.json(), json!({"running": false}));
    assert_eq!(cli(&bridge, &["stop", "--json"]).await.json(), json!({"stopped": false}));
    bridge.restart().await;
    assert_eq!((bridge.token(), cli(&bridge, &["status"]).await.code), (token, Some(0)));
}

#[tokio::test]
async fn a_harness_that_will_not_start_is_explained() {
    let scratch = Scratch::new();
    let broken = scratch.executable("bin/dsh", "echo out of luck >&2; exit 3");
    let bridge = bridge(&scratch).settings(json!({"harness": {"command": broken}})).start().await;

    let reply = bridge.call("agent_run", task(&scratch.project("app"), [], json!({}))).await;
    assert_eq!(reply["status"], "error");
    assert_failure(&reply, "harness-start-failed", "out of luck");
    let harness = eventually("Harness to be down", async || {
        Some(bridge.call("status_get", json!({})).await["harness"].take()).filter(|it| it["state"] == "down")
    })
    .await;
    assert!(text(&harness["error"]).contains("out of luck"), "{harness}");
}

#[tokio::test]
async fn a_missing_python_is_explained() {
    let scratch = Scratch::new();
    let setup = bridge(&scratch).settings(json!({"harness": {"command": null}}));
    let bridge = setup.env("PATH", scratch.project("empty")).prepare();
    let ran = cli(&bridge, &["run", "anything"]).await;
    assert!(ran.code == Some(1) && ran.stdout.contains("python3"), "{ran:?}");
    assert!(ran.stdout.contains("install Python"), "{ran:?}");
}

#[tokio::test]
async fn ctrl_c_answers_the_open_call_and_leaves_no_process() {
    let scratch = Scratch::new();
    let (mut bridge, project) = (bridge(&scratch).start().await, scratch.project("app"));
    // Unconfined, so that the command's pid means the same here.
    let steps = [Step::bash("echo $$ > pid; exec sleep 600")];
    let arguments = task(&project, steps, json!({"sandbox": "danger-full-access"}));
    let mut waiting = bridge.cli(["call", "agent_run", &arguments.to_string()]);
    let waiting = tokio::spawn(async move { crate::shell::finish(&mut waiting).await });
    let command = eventually("the agent's command", async || {
        fs::read_to_string(project.join("pid")).ok()?.trim().parse().ok()
    })
    .await;
    let harness = bridge.harness_pid().unwrap();
    assert!(is_running(harness) && is_running(command));

    assert!(bridge.interrupt().await.success());
    assert!(!is_running(harness) && !is_running(command));
    assert!(!bridge.state_dir().join("server.json").exists());
    assert_eq!(waiting.await.unwrap().json()["status"], "running");
}

#[tokio::test]
async fn a_hang_up_stops_the_server_unless_it_runs_under_nohup() {
    let scratch = Scratch::new();
    let program = env!("CARGO_BIN_EXE_hermes-dsh-bridge");
    let harness = json!({"harness": {"command": scratch.root().join("missing/dsh")}});
    for (wrapper, survives) in [("env --default-signal=HUP", false), ("nohup", true)] {
        let wrapped = scratch.executable("wrapped", &format!(r#"exec {wrapper} '{program}' "$@""#));
        let bridge =
            bridge_testkit::Bridge::builder(wrapped, &scratch).settings(harness.clone()).start().await;
        let pid = bridge.pid();
        bridge_testkit::signal(pid, rustix::process::Signal::HUP).unwrap();
        if survives {
            assert_eq!(bridge.call("echo", json!({"text": "hi"})).await["text"], "hi");
            assert!(!bridge.log().contains("stopping"));
        } else {
            eventually("the server's exit", async || (!is_running(pid)).then_some(())).await;
        }
    }
}
