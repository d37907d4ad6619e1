//! `examples/hermes_dsh_mcp.py`.

use bridge_testkit::{Scratch, Step, eventually, script};
use serde_json::json;

use crate::{
    shell::finish,
    world::{bridge, respond},
};

const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/hermes_dsh_mcp.py");

#[tokio::test]
async fn it_lists_calls_and_runs_through_an_approval() {
    let scratch = Scratch::new();
    let state = scratch.home().join(".local/state/hermes-dsh-bridge");
    let bridge = bridge(&scratch).settings(json!({"stateDir": state})).start().await;
    // With an empty variable, the token comes from the file.
    let client = async |token: &str, args: &[&str]| {
        let mut command = tokio::process::Command::from(scratch.command("python3"));
        command.arg(CLIENT).args(args).env("DSH_MCP_URL", bridge.url()).env("DSH_MCP_TOKEN", token);
        finish(command.kill_on_drop(true)).await
    };

    for token in ["", &bridge.token()] {
        let listed = client(token, &["list"]).await;
        assert!(listed.stdout.lines().count() >= 25, "{listed:?}");
        let ran = client(token, &["run", "回复:安装成功"]).await;
        assert!(ran.code == Some(0) && ran.json()["stats"].is_object(), "{ran:?}");
    }
    assert_eq!(client("", &["call", "echo", r#"{"text":"汉"}"#]).await.json(), json!({"text": "汉"}));
    client("wrong", &["list"]).await.assert_one_error(&["401"]);
    for failing in [&["call", "nothing"][..], &["call", "echo"], &["run", &script([Step::http_error(400)])]] {
        let ran = client("", failing).await;
        assert!(ran.code == Some(1) && !ran.stderr.contains("Traceback"), "{ran:?}");
    }

    let made = scratch.root().join("made");
    let steps = script([Step::escalated_bash(format!("touch {}", made.display())), Step::say("Made.")]);
    let allow = async {
        let listed = async || bridge.call("approval_list", json!({})).await["approvals"].get(0).cloned();
        respond(&bridge, &json!({"pending": [eventually("an approval", listed).await]}), "allowed-once").await
    };
    let args = ["run", &steps];
    let (ran, _) = tokio::join!(client("", &args), allow);
    assert!(ran.json()["assistantText"] == "Made." && made.exists(), "{ran:?}");
}
