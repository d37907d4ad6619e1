//! The official MCP conformance suite and client SDKs.

use std::{fs, os::unix::fs::symlink};

use bridge_testkit::{Scratch, Step, install};
use serde_json::json;
use tokio::process::Command;

use crate::{
    shell::{finish, without_harness},
    world::{bridge, task},
};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/official_clients");

/// Node looks for packages beside a script, so the script is copied next to a link to them.
fn node(scratch: &Scratch, package: &str, script: &str) -> Command {
    let folder = tempfile::tempdir_in(scratch.root()).unwrap().keep();
    symlink(install::npm(&format!("@modelcontextprotocol/{package}")), folder.join("node_modules")).unwrap();
    fs::copy(format!("{SCRIPTS}/{script}"), folder.join(script)).unwrap();
    let mut command = Command::from(scratch.command(install::node()));
    command.current_dir(folder).arg(script);
    command
}

#[tokio::test]
async fn the_conformance_scenarios_that_apply_pass() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).start().await;
    for (scenario, checks) in
        [("server-initialize", 1), ("ping", 1), ("tools-list", 1), ("dns-rebinding-protection", 2)]
    {
        let mut suite = node(&scratch, "conformance@0.1.16", "conformance.mjs");
        let ran = finish(suite.args([&bridge.url(), &bridge.token(), scenario]).kill_on_drop(true)).await;
        let passed = format!("Passed: {checks}/{checks}, 0 failed");
        assert!(ran.code == Some(0) && ran.stdout.contains(&passed), "{scenario}: {ran:?}");
    }
}

#[tokio::test]
async fn each_sdk_runs_a_task_with_an_approval_over_http_and_stdio() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let python = install::python_tools("mcp", &["mcp==2.4.1"]).join("python");
    let listed = bridge.rpc("tools/list", json!({})).await;
    let tools = Vec::from_iter(listed["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]));
    let http =
        json!({"url": bridge.url(), "headers": {"Authorization": format!("Bearer {}", bridge.token())}});
    let stdio = json!({
        "command": env!("CARGO_BIN_EXE_hermes-dsh-bridge"),
        "args": ["stdio", "--config", bridge.config_path()],
    });

    for (transport, server) in [("http", http), ("stdio", stdio)] {
        let mut clients = [
            Command::from(scratch.command(&python)),
            node(&scratch, "sdk@1.32.3", "client.mjs"),
            node(&scratch, "client@2.6.0", "client.mjs"),
        ];
        let firsts = [&format!("{SCRIPTS}/client.py"), "1", "2"];
        for (index, (client, first)) in clients.iter_mut().zip(firsts).enumerate() {
            let made = scratch.root().join(format!("made-{transport}-{index}"));
            let steps = [Step::escalated_bash(format!("touch {}", made.display())), Step::say("做好了。")];
            let order = task(&app, steps, json!({}));
            client.args([first, &server.to_string(), &order.to_string()]);
            let ran = finish(client.kill_on_drop(true)).await;
            let seen = ran.json();
            assert!(ran.code == Some(0) && seen["tools"] == json!(tools), "{ran:?}");
            assert_eq!(seen["answered"]["receipt"], "accepted", "{seen}");
            assert!(seen["answered"].to_string().contains(r#""assistantText":"做好了。""#), "{seen}");
            assert!(made.exists(), "{client:?}");
        }
    }
}
