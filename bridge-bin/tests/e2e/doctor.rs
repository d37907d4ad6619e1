//! `doctor`: a healthy chain, and each fault with its fix.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt, path::Path};

use bridge_testkit::{Bridge, BridgeBuilder, Remote, Scratch, eventually};
use serde_json::{Value, json};

use crate::{
    shell::{Ran, cli, without_harness},
    world::{bridge, text},
};

const KEY: &str = "DEEPSEEK_API_KEY";

fn write(path: &Path, content: &str, mode: u32) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// Checks one line of the report, and that the exit status is 1 just if a line says `failed`.
async fn assert_finds(bridge: &Bridge, check: &str, result: &str, words: &str) -> Option<i32> {
    assert_found(&cli(bridge, &["doctor", "--json"]).await, check, result, words)
}

fn assert_found(ran: &Ran, check: &str, result: &str, words: &str) -> Option<i32> {
    let checks = ran.json()["checks"].as_array().unwrap().clone();
    let found = checks.iter().find(|row| row["check"] == check).unwrap();
    assert!(found["result"] == result && text(&found["detail"]).contains(words), "{words}: {ran:?}");
    assert_eq!(ran.code, Some(checks.iter().any(|row| row["result"] == "failed").into()), "{ran:?}");
    ran.code
}

async fn harness_is(bridge: &Bridge, state: &str) {
    let reached =
        async || (bridge.call("status_get", json!({})).await["harness"]["state"] == state).then_some(());
    eventually(state, reached).await;
}

#[tokio::test]
async fn a_chain_is_healthy_once_a_key_is_entered_and_doctor_starts_nothing() {
    let scratch = Scratch::new();
    let mut bridge = bridge(&scratch).env_remove(KEY).prepare();
    assert_finds(&bridge, "api-key", "failed", "setup hermes").await;
    assert!(!bridge.state_dir().exists() && fs::read_dir(scratch.dsh_home()).unwrap().next().is_none());

    bridge.restart().await;
    harness_is(&bridge, "ready").await;
    // The server does not wait for a slow Harness, and `doctor` then looks only at what is stored.
    let ran = eventually("doctor to hear from Harness", async || {
        Some(cli(&bridge, &["doctor", "--json"]).await).filter(|ran| !ran.stdout.contains("set or stored"))
    })
    .await;
    assert_found(&ran, "api-key", "failed", "the running Harness has none; run");
    let web_ui = Remote::connect(&bridge.harness_link().await).await;
    web_ui.call("credentials/set", json!({"ref": KEY, "value": "scripted"})).await;
    let entry = json!({"mcp_servers": {"dsh": {"command": env!("CARGO_BIN_EXE_hermes-dsh-bridge")}}});
    write(&scratch.home().join(".hermes/config.yaml"), &entry.to_string(), 0o600);
    for running in [true, false] {
        let ran = cli(&bridge, &["doctor"]).await;
        assert_eq!(
            (ran.code, ran.stdout.lines().filter(|line| line.starts_with("ok ")).count()),
            (Some(0), 10),
            "{ran:?}"
        );
        assert_eq!(ran.stdout.contains("no server runs"), !running, "{ran:?}");
        if running {
            bridge.stop().await;
        }
    }
    assert_eq!(cli(&bridge, &["status"]).await.code, Some(1));
}

#[tokio::test]
async fn each_fault_comes_with_its_fix() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().port();
    // Bound but not listening, so that it refuses and no other program can take it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let attached = |port| json!({"harness": {"url": format!("http://127.0.0.1:{port}/?token=t")}});
    let entry = |entry: Value| json!({"mcp_servers": {"dsh": entry}}).to_string();
    let url = format!("http://localhost:{taken}/mcp");
    let over_http =
        |token| entry(json!({"url": url, "headers": {"Authorization": format!("Bearer {token}")}}));
    let (none, port, no_dsh) = (json!({}), json!({"port": taken}), json!({"harness": {"command": null}}));
    let (hermes, no_file) = ("home/.hermes/config.yaml", ("unused", "", 0o600));
    let credentials = "dsh/.credentials.yaml";

    // The settings, a file (with mode 0o700, a script), whether PATH is empty, and the finding.
    #[rustfmt::skip]
    let cases = [
        (&json!({"prot": 1}), no_file, false, "settings", "failed", "nearest known key is port"),
        (&json!({"denyGlobs": ["["]}), no_file, false, "settings", "failed", "["),
        (&port, no_file, false, "port", "failed", "choose another port"),
        (&json!({"port": taken, "http": false}), no_file, false, "port", "ok", "not used"),
        (&none, ("state/token", "t", 0o644), false, "token", "failed", "chmod 600"),
        (&none, ("state/token/folder", "", 0o600), false, "token", "failed", "delete it"),
        (&none, ("bin/dsh", "", 0o600), false, "harness", "failed", "correct harness.command"),
        (&none, ("bin/dsh", "exit 1", 0o700), false, "harness", "failed", "reinstall it"),
        (&none, ("bin/dsh", "echo 0.2.10", 0o700), false, "harness", "warning", "use 0.2.1"),
        (&none, ("bin/dsh", "echo 0.1.5-rc.1", 0o700), false, "harness", "warning", "is version 0.1.5-rc.1"),
        (&attached(closed.local_addr().unwrap().port()), no_file, false, "harness", "failed", "start `dsh web --patch /"),
        (&attached(taken), no_file, false, "harness", "ok", "state/harness/patch.yml"),
        (&no_dsh, no_file, true, "harness", "failed", "install python3"),
        (&json!({"harness": {"command": null, "install": false}}), no_file, true, "harness", "failed", "harness.install"),
        (&none, no_file, false, "api-key", "warning", "only in this shell"),
        (&none, (credentials, "# DEEPSEEK_API_KEY: old\n", 0o600), false, "api-key", "warning", "setup hermes"),
        (&none, ("home/.config/hermes-dsh-bridge/harness.env", "DEEPSEEK_API_KEY=k", 0o600), false, "api-key", "ok", "stored"),
        (&none, no_file, true, "sandbox", "failed", "install bubblewrap"),
        (&none, no_file, true, "git", "failed", "install it"),
        (&none, ("dsh/sessions", "", 0o600), false, "sessions", "failed", "harness.home"),
        (&none, no_file, false, "hermes", "warning", "setup hermes"),
        (&none, (hermes, "a: [", 0o600), false, "hermes", "failed", "correct it"),
        (&none, (hermes, "", 0o600), false, "hermes", "failed", "no entry dsh; run"),
        (&none, (hermes, &entry(json!({"command": "sh", "enabled": false})), 0o600), false, "hermes", "failed", "remove `enabled"),
        (&none, (hermes, &entry(json!({"command": "./gone"})), 0o600), false, "hermes", "failed", "gone; run"),
        (&none, (hermes, &over_http("t"), 0o600), false, "hermes", "failed", "another address than the server; run"),
        (&port, (hermes, &over_http("old"), 0o600), false, "hermes", "failed", "wrong token; run"),
        (&json!({"host": "localhost", "port": taken, "authToken": "t"}), (hermes, &over_http("t"), 0o600), false, "hermes", "failed", "setup systemd"),
    ];
    for (settings, (file, content, mode), empty_path, check, result, words) in cases {
        let scratch = Scratch::new();
        let mut builder = with_stand_in(&scratch, "echo 0.2.1").settings(settings.clone());
        if mode == 0o700 {
            scratch.executable(file, content);
        } else {
            write(&scratch.root().join(file), content, mode);
        }
        if empty_path {
            builder = builder.env("PATH", scratch.projects());
        }
        let code = assert_finds(&builder.prepare(), check, result, words).await;
        assert_eq!(code, Some((result == "failed").into()), "{words}");
    }
}

/// A script in Harness's place, for the faults that the real one does not have.
fn with_stand_in(scratch: &Scratch, body: &str) -> BridgeBuilder {
    let program = scratch.executable("bin/dsh", body);
    bridge(scratch).settings(json!({"harness": {"command": program}}))
}

#[tokio::test]
async fn a_running_server_tells_its_own_faults() {
    let scratch = Scratch::new();
    let starting = with_stand_in(&scratch, "exec sleep 600").start().await;
    assert_finds(&starting, "harness", "warning", "try again soon").await;

    let scratch = Scratch::new();
    write(&scratch.dsh_home().join("sessions/--app--/session-a/session.v4.jsonl.zstd"), "not a log", 0o600);
    let down = without_harness(&scratch).start().await;
    harness_is(&down, "down").await;
    assert_finds(&down, "harness", "failed", "correct harness.command").await;
    assert_finds(&down, "sessions", "warning", "upgrade the bridge").await;

    // The server's own address counts, whatever the settings name.
    let headers = json!({"Authorization": format!("Bearer {}", down.token())});
    let entry = json!({"mcp_servers": {"dsh": {"url": down.url(), "headers": headers}}});
    write(&scratch.home().join(".hermes/config.yaml"), &entry.to_string(), 0o600);
    assert_finds(&down, "hermes", "ok", "connects to").await;

    let scratch = Scratch::new();
    let no_temp = with_stand_in(&scratch, "").env("TMPDIR", scratch.root().join("gone")).prepare();
    assert_finds(&no_temp, "harness", "failed", "temporary folder").await;
}
