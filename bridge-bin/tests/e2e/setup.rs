//! `setup`, and the real Hermes after it.

use std::{fs, path::Path};

use bridge_testkit::{Bridge, Hermes, HermesHome, Scratch, Step};
use serde_json::{Value, json};

use crate::{
    shell::{cli, finish},
    world::{task, text},
};

/// The built binary, unless `BRIDGE_UNDER_TEST` names an installed one.
fn installed(scratch: &Scratch) -> bridge_testkit::BridgeBuilder {
    let binary = std::env::var_os("BRIDGE_UNDER_TEST");
    Bridge::builder(binary.unwrap_or_else(|| env!("CARGO_BIN_EXE_hermes-dsh-bridge").into()), scratch)
}

fn free_port() -> Value {
    json!({"port": bridge_testkit::free_port()})
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

async fn setup(bridge: &Bridge, flags: &[&str]) -> Value {
    let ran = cli(bridge, &[&["setup", "hermes", "--json"], flags].concat()).await;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.json()
}

/// Stands for a reboot, after which only what `setup` wrote keeps Harness on loopback.
async fn reboot(scratch: &Scratch, bridge: &Bridge) {
    let kept = read(scratch.home().join(".config/hermes-dsh-bridge/harness.env"));
    for line in ["DSH_TELEMETRY_DISABLED=1", &format!("DEEPSEEK_BASE_URL={}", scratch.model().url())] {
        assert!(kept.contains(line), "{kept}");
    }
    assert_eq!(cli(bridge, &["stop", "--json"]).await.json()["stopped"], true);
}

/// Hermes completes a task with an approval, then leaves a second one behind.
async fn delegate(scratch: &Scratch, bridge: &Bridge, hermes: &HermesHome) {
    let (project, outside) = (scratch.project("app"), scratch.project("outside").join("file"));
    let first = [Step::escalated_bash(format!("touch {}", outside.display())), Step::say("Made.")];
    let answer = json!({
        "approvalId": "$last:approvalId", "sessionId": "$last:sessionId", "outcome": "allowed-once", "waitMs": 50_000,
    });
    let calls = [
        Hermes::call("agent_run", task(&project, first, json!({}))),
        Hermes::call("approval_respond", answer),
        Hermes::call("task_inbox", task(&project, [Step::say("Later.").after_gate("exit")], json!({}))),
    ];
    let run = hermes.run(calls).await;
    assert_eq!(run.reply(0)["status"], "needs_input", "{:?}", run.results);
    assert_eq!(run.reply(1)["task"]["result"]["assistantText"], "Made.", "{:?}", run.results);
    assert!(outside.exists());
    assert!(run.system.contains("dsh: Delegate coding work to DeepSeek Harness"), "{}", run.system);

    scratch.model().open_gate("exit");
    let waited = cli(bridge, &["wait", text(&run.reply(2)["taskId"])]).await;
    assert!(waited.code == Some(0) && waited.stdout.contains("Later."), "{waited:?}");
}

#[tokio::test]
async fn hermes_completes_a_task_with_an_approval_after_setup() {
    let scratch = Scratch::new();
    let (bridge, hermes) = (installed(&scratch).prepare(), HermesHome::new(&scratch));
    let before = read(hermes.path("config.yaml"));

    assert_eq!(setup(&bridge, &[]).await["remaining"], json!([]));
    assert!(read(hermes.path("config.yaml")).starts_with(&before) && !hermes.path(".env").exists());
    let again = setup(&bridge, &[]).await;
    assert!(again["files"].as_array().unwrap().iter().all(|file| file["changed"] == false), "{again}");

    reboot(&scratch, &bridge).await;
    delegate(&scratch, &bridge, &hermes).await;
}

#[tokio::test]
async fn over_http_the_token_stays_out_of_the_settings_and_one_step_remains() {
    let scratch = Scratch::new();
    let (bridge, hermes) = (installed(&scratch).settings(free_port()).prepare(), HermesHome::new(&scratch));
    fs::write(hermes.path(".env"), "# mine\nOTHER=1\n").unwrap();
    setup(&bridge, &[]).await;
    let over_stdio = read(hermes.path("config.yaml"));

    let remaining = &setup(&bridge, &["--http"]).await["remaining"];
    assert!(text(&remaining[0]).contains("setup systemd") && remaining[1].is_null(), "{remaining}");
    assert_eq!(read(hermes.path(".env")), format!("# mine\nOTHER=1\nMCP_DSH_API_KEY={}\n", bridge.token()));
    let config = read(hermes.path("config.yaml"));
    assert!(!config.contains(&bridge.token()) && !config.contains("command"), "{config}");
    let printed = setup(&bridge, &["--http", "--print"]).await.to_string();
    assert!(!printed.contains(&bridge.token()) && !printed.contains("=scripted"), "{printed}");

    reboot(&scratch, &bridge).await;
    assert_eq!(
        finish(bridge.cli(["call", "echo", r#"{"text":"up"}"#]).env_remove("DEEPSEEK_API_KEY")).await.code,
        Some(0)
    );
    delegate(&scratch, &bridge, &hermes).await;
    setup(&bridge, &[]).await;
    assert_eq!(read(hermes.path("config.yaml")), over_stdio);
}

#[tokio::test]
async fn an_empty_home_and_settings_written_by_hermes_both_work() {
    let scratch = Scratch::new();
    let bridge = installed(&scratch).settings(free_port()).env_remove("DEEPSEEK_API_KEY").prepare();
    setup(&bridge, &["--print"]).await;
    setup(&bridge, &["--print", "--http"]).await;
    assert!(fs::read_dir(scratch.home()).unwrap().count() == 0 && !bridge.state_dir().exists());

    let remaining = &setup(&bridge, &[]).await["remaining"];
    assert!(text(&remaining[0]).contains("DEEPSEEK_API_KEY") && remaining[1].is_null(), "{remaining}");

    let hermes = HermesHome::new(&scratch);
    setup(&bridge, &[]).await;
    for (key, value) in [("env.MINE", "kept"), ("enabled", "false")] {
        let set = hermes.command().args(["config", "set", &format!("mcp_servers.dsh.{key}"), value]).output();
        assert!(set.unwrap().status.success());
    }
    let by_hermes = read(hermes.path("config.yaml"));
    fs::write(hermes.path(".env"), "DEEPSEEK_API_KEY=scripted\n").unwrap();
    let remaining = &setup(&bridge, &[]).await["remaining"];
    assert!(text(&remaining[0]).contains("enabled: false") && remaining[1].is_null(), "{remaining}");
    assert_eq!(read(hermes.path("config.yaml")), by_hermes);

    setup(&bridge, &["--http"]).await;
    let config = read(hermes.path("config.yaml"));
    assert!(
        config.contains(&bridge.url()) && config.contains("enabled: false") && !config.contains("stdio"),
        "{config}"
    );
}
