//! No secret of the bridge gets to where another program or user could read it.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bridge_testkit::{Bridge, BridgeBuilder, Scratch, Step, eventually};
use serde_json::json;

use crate::world::{done, respond, task, text};

const TOKEN: &str = "bearer-7c1f0e5a9b3d4f6e8a2c7c1f0e5a9b3d";
const SIGNING: &str = "signing-3e9d1b7f5a0c2e4d";

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The command lines of a process and of all its descendants.
fn command_lines(pid: &str) -> String {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String = threads.map(|thread| read(thread.path().join("children"))).collect();
    read(format!("/proc/{pid}/cmdline")) + &children.split_whitespace().map(command_lines).collect::<String>()
}

#[tokio::test]
async fn no_secret_is_in_a_command_line_an_environment_a_reply_a_log_or_an_open_file() {
    let scratch = Scratch::new();
    let (app, state) = (scratch.project("app"), scratch.root().join("state"));
    fs::create_dir(&state).unwrap();
    let for_commands = format!("PLAIN=inherited\nKEPT_COPY={TOKEN}\n");
    scratch.sh(
        &scratch.home(),
        &format!("mkdir -p .config/hermes-dsh-bridge; printf '{for_commands}' > $_/harness.env"),
    );
    let receiver = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hook = json!({"url": format!("http://{}/", receiver.local_addr().unwrap()), "secret": SIGNING});
    let mut first = crate::shell::without_harness(&scratch).start().await;
    first.stop().await;
    fs::write(state.join("token"), TOKEN).unwrap();
    let exporting = |builder: BridgeBuilder| {
        let builder = builder.env("RUST_LOG", "trace").env("PLAIN", "inherited").env("COPY", TOKEN);
        builder
            .env("HEADER", format!("Bearer {TOKEN}"))
            .env("HOOK", SIGNING)
            .settings(json!({"webhooks": [hook]}))
    };
    let line = format!(r#"umask 0; exec '{}' "$@""#, env!("CARGO_BIN_EXE_hermes-dsh-bridge"));
    let bridge = exporting(Bridge::builder(scratch.executable("open-umask", &line), &scratch)).start().await;
    let link = bridge.harness_link().await;
    let secrets = [TOKEN, SIGNING, link.split_once("token=").unwrap().1];
    let assert_clean = |place: &str, content: &str| {
        assert!(!content.is_empty(), "{place} is empty");
        assert_eq!(secrets.map(|secret| content.contains(secret)), [false; 3], "{place}");
    };

    let steps = [Step::escalated_bash("env > agent.env"), Step::say("Over.")];
    let check = "env > check.env; until test -e go; do sleep 0.05; done";
    let asked = bridge.call("agent_run", task(&app, steps, json!({"checks": [check]}))).await;
    for tool in ["status_get", "config_get", "approval_list", "task_list", "session_list", "policy_get"] {
        assert_clean(tool, &bridge.call(tool, json!({})).await.to_string());
    }
    let harness = bridge.harness_pid().unwrap().to_string();
    let (ended, ()) = tokio::join!(respond(&bridge, &asked, "allowed-once"), async {
        eventually("the check", async || app.join("check.env").exists().then_some(())).await;
        let lines = command_lines(&bridge.pid().to_string()) + &command_lines(&harness);
        assert_clean("command lines", &lines);
        fs::write(app.join("go"), "").unwrap();
    });
    assert_eq!(ended["task"]["status"], "done", "{ended}");
    drop(bridge_testkit::within("a webhook", receiver.accept()).await.unwrap());
    assert_clean("replies", &format!("{asked}{ended}"));
    for path in [app.join("agent.env"), app.join("check.env"), format!("/proc/{harness}/environ").into()] {
        assert!(read(&path).contains("PLAIN=inherited"), "{path:?}");
        assert_clean(&path.to_string_lossy(), &read(&path));
    }
    assert_clean("the log", &bridge.log());
    assert_clean("the audit log", &read(state.join("audit.log")));
    let mut holders = files_under(&state);
    holders.retain(|path| secrets.iter().any(|secret| read(path).contains(secret)));
    assert!(holders.len() >= 2, "the token and the link are stored: {holders:?}");
    for path in holders {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
    }

    // Only when attached is the link known early enough to be exported.
    let other = crate::world::bridge(&scratch).settings(json!({"stateDir": scratch.root().join("other")}));
    let (attached, dsh) = other.env("RUST_LOG", "trace").attached().await;
    scratch
        .sh(&scratch.home(), &format!("echo 'LINK={}' >> .config/hermes-dsh-bridge/harness.env", dsh.link()));
    let attached = attached.start().await;
    let order = task(&scratch.project("second"), [], json!({"checks": ["env | grep -e ^LINK -e PLAIN"]}));
    assert_eq!(text(&done(&attached, order).await["checks"][0]["output"]).trim(), "PLAIN=inherited");
    for shown in [attached.call("config_get", json!({})).await.to_string(), attached.log()] {
        assert!(!shown.is_empty() && !shown.contains(dsh.link().split_once("token=").unwrap().1), "{shown}");
    }
}
