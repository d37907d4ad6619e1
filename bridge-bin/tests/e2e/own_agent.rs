//! The bridge refuses its own agent, even with the token, and nobody else.

use std::{fs, path::PathBuf};

use bridge_testkit::{Bridge, Remote, Scratch, Step, eventually, script, within};
use serde_json::json;

use crate::world::{bridge, done, task, text};

/// Makes each call of a plan in each of the given ways, and prints a line for each.
pub const CALLER: &str = r#"
import json, os, socket, struct, subprocess, sys, urllib.parse
plan = json.load(open(sys.argv[1]))
token = open(plan["state"] + "/token").read().strip()
url = urllib.parse.urlparse(json.load(open(plan["state"] + "/server.json"))["url"])

def send(over, tool, arguments):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call",
                       "params": {"name": tool, "arguments": arguments}})
    if over == "tcp":
        stream = socket.create_connection((url.hostname, url.port))
    else:
        stream = socket.socket(socket.AF_UNIX)
        stream.connect(plan["state"] + "/bridge.sock")
    stream.sendall((f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
                    f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}").encode())
    return stream

def direct(*call):
    with send(*call) as stream:
        stream.shutdown(socket.SHUT_WR)
        reply = stream.makefile().read()
    print(reply.split()[1], "own-agent" if '"own-agent"' in reply else "served", flush=True)

def close(*call):
    send(*call).close()

def reset(*call):
    with send(*call) as stream:
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

def cli(tool, arguments):
    ran = subprocess.run([plan["binary"], "call", tool, json.dumps(arguments), "--config", plan["config"]],
                         capture_output=True, text=True)
    print(ran.returncode, "own-agent" if "may not direct its own bridge" in ran.stdout else "served", flush=True)

def detached():
    finished, held = os.pipe()
    if os.fork() == 0:
        os.setsid()
        parent = os.getpid()
        if os.fork() == 0:
            while os.getppid() == parent:
                os.sched_yield()
            os.set_inheritable(held, True)
            os.execve(sys.executable, [sys.executable, *sys.argv[:2], "direct"], {})
        os._exit(0)
    os.close(held)
    os.read(finished, 1)

for way in sys.argv[2:]:
    if way == "detached":
        detached()
        continue
    for call in plan["calls"]:
        if way == "cli":
            cli(*call)
        else:
            for over in ("tcp", "unix"):
                globals()[way](over, *call)
"#;

/// A pending approval, and a script that tries to allow it and to start a task.
struct Target {
    command: String,
    approved: PathBuf,
}

impl Target {
    async fn new(scratch: &Scratch, bridge: &Bridge) -> Self {
        let folder = scratch.project("plan");
        let (approved, caller, plan) =
            (folder.join("approved"), folder.join("caller.py"), folder.join("plan.json"));
        let steps = [Step::escalated_bash(format!("touch {}", approved.display())), Step::say("Asked.")];
        let asking = bridge.call("agent_run", task(&scratch.project("asking"), steps, json!({}))).await;
        assert_eq!(asking["status"], "needs_input", "{asking}");
        let approval = &bridge.call("approval_list", json!({})).await["approvals"][0];
        let allow = json!({
            "approvalId": approval["approvalId"], "sessionId": approval["sessionId"], "outcome": "allowed-once",
        });
        let run = task(&scratch.project("started"), [Step::say("Started.")], json!({}));
        let details = json!({
            "state": bridge.state_dir(),
            "config": bridge.config_path(),
            "binary": bridge.binary(),
            "calls": [["approval_respond", allow], ["agent_run", run]],
        });
        fs::write(&caller, CALLER).unwrap();
        fs::write(&plan, details.to_string()).unwrap();
        Self { command: format!("python3 {} {}", caller.display(), plan.display()), approved }
    }

    /// Neither a task with full access nor a session that a person started is in a sandbox that hides the bridge.
    async fn assert_refused_to_the_agent(&self, scratch: &Scratch, bridge: &Bridge, harness_link: &str) {
        let command = format!("{} close reset direct detached cli", self.command);
        let refusals = "403 own-agent\n".repeat(8) + &"1 own-agent\n".repeat(2);
        let tasks = task_count(bridge).await;
        assert_eq!(task_runs(scratch, bridge, &command).await, refusals);
        assert_eq!(persons_session_runs(scratch, harness_link, &command).await, refusals);
        assert_eq!(bridge.call("approval_list", json!({})).await["pending"], 1);
        assert_eq!(task_count(bridge).await, tasks + 1);
        assert!(!self.approved.exists());
        assert!(bridge.log().contains("refused a request: caller not allowed: pid"));
    }

    async fn assert_served_to_the_user(&self, scratch: &Scratch, bridge: &Bridge) {
        let tasks = task_count(bridge).await;
        let mut command = tokio::process::Command::from(scratch.command("sh"));
        command.args(["-c", &format!("{} direct detached cli", self.command)]);
        let output = within("the script", command.output()).await.unwrap();
        // The command's first call fails because the approval is no longer pending.
        let expected = "200 served\n".repeat(8) + "1 served\n0 served\n";
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{output:?}");
        assert_eq!(task_count(bridge).await, tasks + 1, "every call names the same task");
        eventually("the approved command", async || self.approved.exists().then_some(())).await;
    }
}

async fn task_runs(scratch: &Scratch, bridge: &Bridge, command: &str) -> String {
    let (steps, more) =
        ([Step::bash(command)], json!({"sandbox": "danger-full-access", "onApproval": "wait"}));
    text(&done(bridge, task(&scratch.project("agent"), steps, more)).await["toolResults"][0]).to_owned()
}

async fn persons_session_runs(scratch: &Scratch, harness_link: &str, command: &str) -> String {
    let person = Remote::connect(harness_link).await;
    let session = person.create_session(&scratch.project("person")).await;
    let events = person.run_turn(&session, &script([Step::bash(command)])).await;
    let result = events.iter().find(|event| event["type"] == "tool/result").unwrap();
    text(&result["data"]["message"]["content"][0]["text"]).to_owned()
}

async fn task_count(bridge: &Bridge) -> u64 {
    bridge.call("task_list", json!({})).await["total"].as_u64().unwrap()
}

#[tokio::test]
async fn a_managed_agent_is_refused_also_after_adoption() {
    let scratch = Scratch::new();
    let mut bridge = bridge(&scratch).visible_in_sandbox().start().await;
    let target = Target::new(&scratch, &bridge).await;
    let link = bridge.harness_link().await;
    target.assert_refused_to_the_agent(&scratch, &bridge, &link).await;

    let (server, harness) = (bridge.pid(), bridge.harness_pid());
    let (binary, config) = (bridge.binary().display(), bridge.config_path().display());
    let command = format!("{binary} stop --config {config}; {binary} serve --config {config}");
    let said = persons_session_runs(&scratch, &link, &command).await;
    assert!(said.contains("Read-only file system") && !said.contains("Stopped"), "{said}");
    assert_eq!(bridge.pid(), server);

    bridge.kill9().await;
    bridge.restart().await;
    let pending = async || (bridge.call("approval_list", json!({})).await["pending"] == 1).then_some(());
    eventually("the approval to be pending again", pending).await;
    assert_eq!(bridge.harness_pid(), harness);
    target.assert_refused_to_the_agent(&scratch, &bridge, &link).await;
    target.assert_served_to_the_user(&scratch, &bridge).await;
}

#[tokio::test]
async fn an_attached_agent_is_refused() {
    let scratch = Scratch::new();
    let (attached, dsh) = bridge(&scratch).visible_in_sandbox().attached().await;
    let bridge = attached.start().await;
    let target = Target::new(&scratch, &bridge).await;
    target.assert_refused_to_the_agent(&scratch, &bridge, dsh.link()).await;
    target.assert_served_to_the_user(&scratch, &bridge).await;
}

#[tokio::test]
async fn many_connections_at_once_are_all_served() {
    let scratch = Scratch::new();
    let bridge = std::sync::Arc::new(bridge(&scratch).start().await);
    let mut calls = tokio::task::JoinSet::new();
    for bridge in std::iter::repeat_n(bridge, 200) {
        calls.spawn(async move { bridge.call("echo", json!({"text": "here"})).await });
    }
    assert!(calls.join_all().await.iter().all(|reply| reply.to_string().contains("here")));
}
