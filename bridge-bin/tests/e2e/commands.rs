//! `run`, `call`, `status` and `stop`.

use std::{fs, process::Stdio};

use bridge_testkit::{Scratch, Step, eventually, is_running, script};
use serde_json::json;

use crate::{
    shell::{cli, finish, without_harness},
    world::{bridge, text},
};

#[tokio::test]
async fn run_starts_a_server_and_stop_leaves_no_process() {
    let scratch = Scratch::new();
    // No wait of a single call limits `run`.
    let (bridge, project) =
        (bridge(&scratch).settings(json!({"waitMs": 1})).prepare(), scratch.project("app"));
    assert_eq!(
        (cli(&bridge, &["status"]).await.code, cli(&bridge, &["stop"]).await.code),
        (Some(1), Some(0))
    );
    assert!(!bridge.state_dir().exists());

    let steps = script([Step::bash("touch made"), Step::say("Made.\x1b[2J")]);
    let ran = finish(bridge.cli(["run", &steps]).current_dir(&project)).await;
    assert!(ran.code == Some(0) && ran.stdout.starts_with("Made.\\u001b[2J\n"), "{ran:?}");
    assert!(project.join("made").exists());

    let failed = cli(&bridge, &["run", &script([Step::http_error(400)]), "--cwd", "app", "--json"]).await;
    assert_eq!((failed.code, &failed.json()["status"]), (Some(1), &json!("error")));
    assert_eq!(failed.json()["cwd"], json!(project));
    cli(&bridge, &["run", "x", "--cwd", "missing"]).await.assert_one_error(&["missing"]);

    // `status` does not wait for a slow Harness's defaults.
    let status = eventually("Harness's defaults", async || {
        Some(cli(&bridge, &["status", "--json"]).await.json()).filter(|status| !status["model"].is_null())
    })
    .await;
    assert_eq!((&status["harness"]["state"], &status["url"]), (&json!("ready"), &json!(bridge.url())));
    assert!(["provider", "model", "preset"].iter().all(|name| !text(&status[name]).is_empty()));

    let (server, harness) = (bridge.pid(), bridge.harness_pid().unwrap());
    assert_eq!(cli(&bridge, &["stop"]).await.code, Some(0));
    assert!(!is_running(harness));
    eventually("the server's exit", async || (!is_running(server)).then_some(())).await;
    assert_eq!(cli(&bridge, &["status"]).await.code, Some(1));
}

#[tokio::test]
async fn racing_calls_share_one_server_in_a_deep_folder_with_no_port() {
    let scratch = Scratch::new();
    let settings = json!({"stateDir": scratch.root().join("deep".repeat(30)), "http": false});
    let bridge = without_harness(&scratch).settings(settings).prepare();

    let call = || cli(&bridge, &["call", "echo", r#"{"text":"hi"}"#]);
    let replies = tokio::join!(call(), call(), call(), call());
    let status = cli(&bridge, &["status", "--json"]).await;
    let stopped = cli(&bridge, &["stop", "--json"]).await;

    for ran in <[_; 4]>::from(replies) {
        assert_eq!((ran.code, ran.json(), &*ran.stderr), (Some(0), json!({"text": "hi"}), ""));
    }
    assert!(status.json()["running"] == true && status.json().get("url").is_none(), "{status:?}");
    assert_eq!(stopped.json(), json!({"stopped": true}));
    let log = fs::read_to_string(bridge.state_dir().join("server.log")).unwrap();
    assert!(
        log.matches("listening").count() == 1 && !log.contains("already") && !log.contains('\x1b'),
        "{log}"
    );
}

#[tokio::test]
async fn call_shows_the_settings_without_their_secrets() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).settings(json!({"authToken": "hunter2", "model": "m"})).prepare();
    let shown = cli(&bridge, &["call", "config_get"]).await;
    assert_eq!((&shown.json()["authToken"], &shown.json()["maxAgents"]), (&json!("***"), &json!(8)));
    assert_eq!(cli(&bridge, &["call", "status_get"]).await.json()["model"], "m");
}

#[tokio::test]
async fn call_exits_with_1_for_an_unknown_tool_or_bad_json() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).prepare();
    let unknown = cli(&bridge, &["call", "nothing"]).await;
    assert_eq!((unknown.code, &unknown.json()["code"]), (Some(1), &json!("unknown-tool")));
    cli(&bridge, &["call", "echo", "{oops"]).await.assert_one_error(&["JSON object"]);
}

#[tokio::test]
async fn a_closed_pipe_is_no_failure() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).start().await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = bridge.cli(["status"]).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
    let closed = closed.wait_with_output().await.unwrap();
    assert!(closed.status.success() && closed.stderr.is_empty(), "{closed:?}");
}

#[tokio::test]
async fn a_command_notices_settings_that_changed_since_the_server_started() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).settings(json!({"authToken": "hunter2"})).start().await;
    assert_eq!(cli(&bridge, &["status"]).await.stderr, "");
    let settings = fs::read_to_string(bridge.config_path()).unwrap();
    fs::write(bridge.config_path(), settings.replace("hunter2", "hunter3")).unwrap();
    assert!(cli(&bridge, &["status"]).await.stderr.contains("the settings have changed"));
}
