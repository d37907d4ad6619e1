//! What operators rely on: health, metrics, the audit record, logs, a graceful stop, settings and help.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use bridge_testkit::{Bridge, Remote, Scratch, Step, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    shell::{cli, finish, without_harness},
    world::{bridge, done, respond, settled, submit, task},
};

async fn get(bridge: &Bridge, path: &str, token: Option<String>) -> (u16, String) {
    let mut request =
        reqwest::Client::builder().no_proxy().build().unwrap().get(bridge.url().replace("/mcp", path));
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    let reply = request.send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

#[tokio::test]
async fn decisions_are_audited_and_counted_whatever_the_log_level() {
    let scratch = Scratch::new();
    let builder = || bridge(&scratch).env("RUST_LOG", "error");
    let (bridge, app) = (builder().start().await, scratch.project("app"));
    let escalating = |name, more| task(&app, [Step::escalated_bash(format!("echo {name}"))], more);
    let web_ui = Remote::connect(&bridge.harness_link().await).await;
    let mut events = web_ui.open("$events", json!({}));
    let client = events.next().await["clientId"].take();

    let asked = bridge.call("agent_run", escalating("first", json!({}))).await;
    let event = events.find(|item| item["type"] == "waterfall").await["eventId"].take();
    let yes =
        json!({"clientId": client, "eventId": event, "outcome": {"kind": "result", "value": "allowed-once"}});
    web_ui.call("$events/result", yes).await;
    bridge
        .call("task_result", json!({"taskId": asked["taskId"], "waitMs": 60_000, "onApproval": "wait"}))
        .await;
    for (name, outcome) in [("second", "allowed-once"), ("third", "rejected")] {
        respond(&bridge, &bridge.call("agent_run", escalating(name, json!({}))).await, outcome).await;
    }
    bridge.call("set_policy", json!({"sessionId": asked["sessionId"], "mode": "read-only"})).await;

    assert_eq!(
        get(&bridge, "/healthz", None).await,
        (200, json!({"status": "ok", "harness": "ready"}).to_string())
    );
    assert_eq!(get(&bridge, "/metrics", None).await.0, 401);
    let (_, metrics) = get(&bridge, "/metrics", Some(bridge.token())).await;
    for line in [
        r#"tasks{status="done"} 3"#,
        r#"tool_call_seconds_count{tool="agent_run"} 3"#,
        "harness_up 1",
        "pending_requests 0",
    ] {
        assert!(metrics.contains(&format!("\ndsh_bridge_{line}\n")), "{line}: {metrics}");
    }

    let mut bridge = bridge;
    bridge.stop().await;
    let bridge = builder().settings(json!({"approvalTimeoutMs": 200})).start().await;
    done(&bridge, escalating("fourth", json!({"onApproval": "wait"}))).await;

    let file = bridge.state_dir().join("audit.log");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let audit = fs::read_to_string(file).unwrap();
    for (subject, field, value, by) in [
        ("echo first", "outcome", "allowed-once", "elsewhere"),
        ("echo second", "outcome", "allowed-once", "caller"),
        ("echo third", "outcome", "rejected", "caller"),
        ("echo fourth", "outcome", "rejected", "timeout or settings"),
        ("set_policy", "to", "read-only", "set_policy"),
    ] {
        let lines = audit.lines().filter(|line| line.contains(subject));
        let found: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(
            matches!(&found[..], [one] if one[field] == value && one["by"] == by && one["timestamp"].is_string()),
            "{subject}: {audit}"
        );
    }
}

#[tokio::test]
async fn a_stop_answers_a_wait_and_the_next_start_rotates_logs_and_goes_on() {
    let scratch = Scratch::new();
    let mut bridge = bridge(&scratch).start().await;
    let held = task(&scratch.project("app"), [Step::say("Late.").after_gate("held")], json!({}));
    let stop = async {
        eventually("the model's request", async || scratch.model().agent_requests().pop()).await;
        bridge_testkit::signal(bridge.pid(), Signal::TERM).unwrap();
    };
    let (waited, ()) = tokio::join!(bridge.call("agent_run", held), stop);
    assert_eq!(waited["status"], "running", "{waited}");
    assert!(bridge.stop().await.success());

    let (full, state) = ((8 << 20) + 1, bridge.state_dir().to_owned());
    let logs = ["server.log", "audit.log", "harness/dsh.log"].map(|name| state.join(name));
    for log in &logs {
        fs::File::options().create(true).append(true).open(log).unwrap().set_len(full).unwrap();
    }
    scratch.model().open_gate("held");
    bridge.restart().await;
    assert_eq!(settled(&bridge, &waited["taskId"]).await["status"], "done");
    for log in &logs {
        assert!(log.metadata().unwrap().len() < full, "{log:?}");
    }
    for log in &logs[..2] {
        assert!(log.with_added_extension("1").metadata().unwrap().len() >= full, "{log:?}");
    }
}

#[tokio::test]
async fn the_plugins_block_starts_the_bridge_as_it_is_pasted() {
    let scratch = Scratch::new();
    let block = format!(
        "http: true\nhost: 127.0.0.1\nport: 0  # any\nauthToken: ''\nworkspaceRoots: ['{}']\nenableFsWrite: true\n\
         defaultSandbox: workspace-write\napprovalsBridge: web\napprovalTimeoutMs: 120000\nprovider: ''\nmodel: ''\n\
         preset: ''\nmaxAgents: 3\nmaxQueue: 100\ntaskTtlMs: 600000",
        scratch.projects().display()
    );
    let block: String = block.lines().map(|line| format!("        {line}\n")).collect();
    let dsh = bridge_testkit::install::harness();
    let path = format!("{}:{}", dsh.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let state = scratch.home().join(".local/state/hermes-dsh-bridge");
    for frame in ["      config:\n", ""] {
        let mut bridge = bridge(&scratch).settings(json!({"stateDir": state})).env("PATH", &path).prepare();
        fs::write(bridge.config_path(), format!("{frame}{block}")).unwrap();
        bridge.restart().await;
        assert_eq!(bridge.call("config_get", json!({})).await["maxAgents"], 3);
        assert_eq!(get(&bridge, "/metrics", Some(String::new())).await.0, 401);
        let id = submit(&bridge, task(&scratch.project("app"), [], json!({}))).await;
        assert_eq!(settled(&bridge, &id).await["status"], "done");
        bridge.stop().await;
    }
}

#[tokio::test]
async fn each_shell_has_completions() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).prepare();
    for shell in ["bash", "zsh", "fish"] {
        let ran = cli(&bridge, &["completions", shell]).await;
        assert!(ran.code == Some(0) && ran.stdout.contains("doctor"), "{ran:?}");
    }
}

#[tokio::test]
async fn the_main_commands_have_examples_in_their_help() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).prepare();
    for command in ["run", "search", "wait", "call"] {
        let ran = cli(&bridge, &[command, "--help"]).await;
        assert!(ran.stdout.contains(&format!("Examples:\n  hermes-dsh-bridge {command} ")), "{ran:?}");
    }
}

#[tokio::test]
async fn every_command_is_quiet_on_a_closed_pipe() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).start().await;
    let commands = "--help,completions zsh,reference,doctor,status,tasks,approvals,sessions,search x,log x,diff x,wait x,\
                    cancel x,approve x,reject x,run x --cwd gone,call status_get,setup hermes --print,setup systemd --print,stdio,stop";
    for command in commands.split(',') {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut closed = bridge.cli(command.split(' '));
        let closed = closed.arg("--json").stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        let closed = bridge_testkit::within(command, closed.wait_with_output()).await.unwrap();
        assert!(
            matches!(closed.status.code(), Some(0 | 1)) && closed.stderr.is_empty(),
            "{command}: {closed:?}"
        );
    }
}

#[tokio::test]
async fn the_log_on_a_terminal_heeds_no_color() {
    // Runs the server on a terminal until its first line, and prints that.
    const FIRST_LINE: &str = "import os, pty, subprocess, sys
ours, theirs = pty.openpty()
server = subprocess.Popen(sys.argv[1:], stderr=theirs)
print(os.fdopen(ours).readline())
server.terminate()
server.wait()";
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).prepare();
    for (name, value) in [("NO_COLOR", "1"), ("TERM", "dumb")] {
        let mut python = tokio::process::Command::from(scratch.command("python3"));
        python.args(["-c", FIRST_LINE, env!("CARGO_BIN_EXE_hermes-dsh-bridge"), "serve", "--config"]);
        let ran = finish(python.arg(bridge.config_path()).env(name, value)).await;
        assert!(ran.stdout.contains("INFO") && !ran.stdout.contains('\x1b'), "{ran:?}");
    }
}
