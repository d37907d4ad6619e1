//! The `stdio` relay.

use std::process::Stdio;

use bridge_testkit::{Bridge, Scratch, Step, signal, within};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use crate::{
    shell::{cli, without_harness},
    world::{bridge, submit, task, text},
};

struct Relay {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Relay {
    fn start(bridge: &Bridge) -> Self {
        let mut child = bridge.cli(["stdio"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    async fn send(&mut self, line: impl std::fmt::Display) {
        let (input, line) = (self.child.stdin.as_mut().unwrap(), format!("{line}\n"));
        within("the relay to read", input.write_all(line.as_bytes())).await.unwrap();
    }

    async fn next(&mut self) -> Option<Value> {
        let line = within("the relay's output", self.output.next_line()).await.unwrap();
        line.map(|line| serde_json::from_str(&line).unwrap())
    }

    /// The next message that is not progress.
    async fn reply(&mut self) -> Value {
        loop {
            let message = self.next().await.unwrap();
            if message["method"] != "notifications/progress" {
                return message;
            }
        }
    }

    async fn ask(&mut self, line: impl std::fmt::Display) -> Value {
        self.send(line).await;
        self.reply().await
    }

    /// Ends the input, and checks that no other reply comes.
    async fn end(mut self) {
        self.child.stdin = None;
        while let Some(message) = self.next().await {
            assert_eq!(message["method"], "notifications/progress", "{message}");
        }
        assert!(self.child.wait().await.unwrap().success());
    }
}

fn call(id: u32, tool: &str, arguments: Value) -> Value {
    let mut message = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool}});
    message["params"]["arguments"] = arguments;
    message
}

fn echo(id: u32) -> Value {
    call(id, "echo", json!({"text": "hi"}))
}

#[track_caller]
fn assert_reply(reply: &Value, id: u32, words: &str) {
    assert!(
        reply["id"] == id && reply["result"]["content"][0]["text"].to_string().contains(words),
        "{reply}"
    );
}

#[tokio::test]
async fn relays_share_one_server() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).prepare();
    let mut relays = [(); 3].map(|()| Relay::start(&bridge));
    for relay in &mut relays {
        assert_reply(&relay.ask(echo(1)).await, 1, "hi");
    }
    let log = std::fs::read_to_string(bridge.state_dir().join("server.log")).unwrap();
    assert_eq!(log.matches("listening").count(), 1, "{log}");

    for relay in relays {
        relay.end().await;
    }
}

#[tokio::test]
async fn a_relay_answers_bad_input_and_goes_on() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).prepare();
    let mut relay = Relay::start(&bridge);
    assert_eq!(relay.ask("{oops").await["error"]["code"], -32700);
    assert!(text(&relay.ask("x".repeat(34 << 20)).await["error"]["message"]).contains("32 MiB"));
    assert_eq!(relay.ask("[]").await["error"]["code"], -32600);
    for odd in [json!({"id": 2, "method": "tools/list"}), json!({"jsonrpc": "2.0", "id": 2, "method": "no"})]
    {
        let reply = relay.ask(odd).await;
        assert!(reply["id"] == 2 && reply["error"].is_object(), "{reply}");
    }
    assert_reply(&relay.ask(echo(3)).await, 3, "hi");
    relay.end().await;
}

#[tokio::test]
async fn a_relay_speaks_the_protocol_that_has_no_handshake() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).prepare();
    let mut relay = Relay::start(&bridge);
    let mut newest = echo(3);
    newest["params"]["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    assert_reply(&relay.ask(&newest).await, 3, "hi");

    relay.end().await;
}

#[tokio::test]
async fn a_relay_starts_the_server_again_after_a_stop() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).prepare();
    let mut relay = Relay::start(&bridge);
    assert_reply(&relay.ask(echo(3)).await, 3, "hi");

    // Both calls find no server, and one of them starts it.
    assert_eq!(cli(&bridge, &["stop"]).await.code, Some(0));
    let mut replies = [relay.ask(format!("{}\n{}", echo(4), echo(5))).await, relay.reply().await];
    replies.sort_by_key(|reply| reply["id"].as_u64());
    assert_reply(&replies[0], 4, "hi");
    assert_reply(&replies[1], 5, "hi");
    relay.end().await;
}

#[tokio::test]
async fn a_long_wait_blocks_nothing_and_ends_on_cancel_crash_or_end_of_input() {
    let scratch = Scratch::new();
    let mut bridge = bridge(&scratch).start().await;
    let held = task(&scratch.project("app"), [Step::say("Late.").after_gate("never")], json!({}));
    let task_id = submit(&bridge, held).await;
    let wait = |id| {
        let mut wait = call(id, "task_result", json!({"taskId": task_id, "waitMs": 200_000}));
        wait["params"]["_meta"] = json!({"progressToken": id});
        wait
    };
    let mut relay = Relay::start(&bridge);
    relay.send(wait(1)).await;
    assert_reply(&relay.ask(echo(2)).await, 2, "hi");
    assert_eq!(relay.next().await.unwrap()["params"]["progressToken"], 1);
    relay
        .send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}))
        .await;

    relay.send(wait(3)).await;
    while relay.next().await.unwrap()["params"]["progressToken"] != 3 {}
    bridge.kill9().await;
    assert_reply(&relay.reply().await, 3, "no-reply");

    relay.send(wait(4)).await;
    assert_eq!(relay.next().await.unwrap()["params"]["progressToken"], 4);
    relay.end().await;
}

#[tokio::test]
async fn a_call_that_meets_the_last_servers_connection_goes_to_the_next() {
    let scratch = Scratch::new();
    let mut bridge = without_harness(&scratch).start().await;
    let mut relay = Relay::start(&bridge);
    let pid = relay.child.id().unwrap();
    assert_reply(&relay.ask(echo(0)).await, 0, "hi");
    for id in 1..=8 {
        // So that it learns of the close and the call together.
        signal(pid, Signal::STOP).unwrap();
        bridge.kill9().await;
        bridge.restart().await;
        relay.send(echo(id)).await;
        signal(pid, Signal::CONT).unwrap();
        assert_reply(&relay.reply().await, id, r#"\"hi\""#);
    }
    relay.end().await;
}

#[tokio::test]
async fn a_relay_starts_the_new_server_after_an_upgrade() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).visible_in_sandbox().prepare();
    let mut relay = Relay::start(&bridge);
    assert_reply(&relay.ask(echo(1)).await, 1, "hi");
    scratch.copy_program(env!("CARGO_BIN_EXE_hermes-dsh-bridge").as_ref());
    assert_eq!(cli(&bridge, &["stop"]).await.code, Some(0));
    assert_reply(&relay.ask(echo(2)).await, 2, "hi");
    relay.end().await;
}
