//! Input past each limit is refused clearly, under a cap on memory, while service goes on.

use std::{fs, io::Write};

use bridge_testkit::{Bridge, BridgeBuilder, Scratch, within};
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::world::{assert_failure, bridge, submit, task, text};

const MIB: usize = 1 << 20;

/// Its Harness never gets ready, so tasks wait for it.
pub fn with_silent_harness(scratch: &Scratch) -> BridgeBuilder {
    bridge(scratch)
        .settings(json!({"harness": {"command": scratch.executable("silent/dsh", "exec sleep 100")}}))
}

/// Opens a connection and sends a request as far as `rest`, which follows the common headers.
async fn begin(bridge: &Bridge, token: &str, rest: &str) -> TcpStream {
    let address = reqwest::Url::parse(&bridge.url()).unwrap().authority().to_owned();
    let mut stream = TcpStream::connect(&address).await.unwrap();
    let head = format!("POST /mcp HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n");
    let more = "Connection: close\r\nContent-Type: application/json\r\n";
    stream.write_all([&head, more, rest].concat().as_bytes()).await.unwrap();
    stream
}

async fn response(mut stream: TcpStream) -> String {
    let mut response = String::new();
    within("a response", stream.read_to_string(&mut response)).await.unwrap();
    response
}

/// Calls `echo` with JSON that a client's own library might not build.
async fn echo_raw(bridge: &Bridge, value: &str) -> String {
    let params = format!(r#"{{"name":"echo","arguments":{{"text":"heard","more":{value}}}}}"#);
    let body = format!(r#"{{"jsonrpc":"2.0","method":"tools/call","params":{params},"id":7}}"#);
    let rest = format!("Content-Length: {}\r\n\r\n{body}", body.len());
    response(begin(bridge, &bridge.token(), &rest).await).await
}

/// A zstd frame of 4 GiB of one letter, in 128 KiB.
fn bomb() -> Vec<u8> {
    let (head, repeat, last) = ([0x28, 0xb5, 0x2f, 0xfd, 0, 0x58], [2, 0, 0x10, b'x'], [1, 0, 0]);
    [&head[..], &repeat.repeat(32 << 10), &last].concat()
}

/// A zstd frame that holds `row` as it is.
fn frame(row: &Value) -> Vec<u8> {
    let row = format!("{row}\n");
    let block = (u32::try_from(row.len()).unwrap() << 3 | 1).to_le_bytes();
    [&[0x28, 0xb5, 0x2f, 0xfd, 0, 0x58], &block[..3], row.as_bytes()].concat()
}

/// A server with little memory, and with room for 128 connections and 64 waits.
async fn capped(setup: BridgeBuilder) -> Bridge {
    let bridge = setup.start().await;
    for (resource, limit) in [(Resource::Data, 768 * MIB as u64), (Resource::Nofile, 256)] {
        let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
        prlimit(Pid::from_raw(bridge.pid().cast_signed()), resource, limit).unwrap();
    }
    bridge
}

async fn assert_still_serves(bridge: &Bridge) {
    assert_eq!(bridge.call("echo", json!({"text": "here"})).await["text"], "here");
}

#[tokio::test]
async fn a_crowd_of_connections_evicts_the_idle_and_never_a_wait() {
    let scratch = Scratch::new();
    let (bridge, app) = (capped(with_silent_harness(&scratch)).await, scratch.project("app"));
    let token = bridge.token();

    let id = submit(&bridge, task(&app, [], json!({}))).await;
    let wait = || bridge.call("task_result", json!({"taskId": id, "waitMs": 600_000}));
    let mut waits: FuturesUnordered<_> = (0..65).map(|_| wait()).collect();
    let early = waits.next().await.unwrap();
    assert!(early["taskId"] == id && text(&early["notWaited"]).contains("too many"), "{early}");

    let mut crowd = Vec::new();
    for _ in 0..150 {
        crowd
            .push(TcpStream::connect(reqwest::Url::parse(&bridge.url()).unwrap().authority()).await.unwrap());
        crowd.push(begin(&bridge, "wrong", "X-Slow: ").await);
        crowd.push(begin(&bridge, &token, "Content-Length: 30000000\r\n\r\n{").await);
    }
    assert!(echo_raw(&bridge, "0").await.contains("heard"));
    assert_eq!(response(crowd.remove(0)).await, "", "the longest idle is closed");
    bridge.call("task_cancel", json!({"taskId": id})).await;
    let ended: Vec<_> = waits.collect().await;
    assert!(ended.iter().all(|task| task["status"] == "cancelled"), "{ended:?}");
}

#[tokio::test]
async fn a_body_past_the_limit_is_refused_whether_or_not_it_names_its_length() {
    let scratch = Scratch::new();
    let bridge = capped(with_silent_harness(&scratch)).await;
    let chunk = format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{}", 64 * MIB, " ".repeat(32 * MIB + 1));
    for rest in [chunk, format!("Content-Length: {}\r\n\r\n", 32 * MIB + 1)] {
        let refused = response(begin(&bridge, &bridge.token(), &rest).await).await;
        assert!(refused.starts_with("HTTP/1.1 413") && refused.contains("32 MiB"), "{refused}");
    }
    assert_still_serves(&bridge).await;
}

#[tokio::test]
async fn json_with_too_many_values_or_levels_is_a_tool_error() {
    let scratch = Scratch::new();
    let bridge = capped(with_silent_harness(&scratch)).await;
    let tiny = format!("[{}0]", "0,".repeat(15 * MIB));
    for (value, words) in [(&tiny, "20000 values"), (&("[".repeat(MIB) + &"]".repeat(MIB)), "64 levels")] {
        let refused = echo_raw(&bridge, value).await;
        let parts = ["HTTP/1.1 200", r#""id":7"#, r#""isError":true"#, words];
        assert!(parts.iter().all(|part| refused.contains(part)), "{refused}");
    }
    assert!(bridge.call_error("task_wait", json!({"taskIds": tiny[..MIB]})).await.contains("20000 values"));
    assert_still_serves(&bridge).await;
}

#[tokio::test]
async fn large_bodies_that_arrive_together_are_all_served() {
    let scratch = Scratch::new();
    let bridge = capped(with_silent_harness(&scratch)).await;
    let large = format!("{}0", " ".repeat(8 * MIB));
    let replies = join_all((0..12).map(|_| echo_raw(&bridge, &large))).await;
    assert!(replies.iter().all(|reply| reply.contains("heard")), "{replies:?}");
}

#[tokio::test]
async fn a_search_pattern_that_is_too_large_is_refused() {
    let scratch = Scratch::new();
    let bridge = capped(with_silent_harness(&scratch)).await;
    for query in ["a".repeat(5000), r"(\w{500}){500}".into()] {
        let refused = bridge.call("session_search", json!({"query": query, "regex": true})).await;
        assert_failure(&refused, "invalid-query", "invalid query");
    }
}

#[tokio::test]
async fn a_frame_that_inflates_past_the_limit_costs_only_itself() {
    let scratch = Scratch::new();
    let (bridge, app) = (capped(with_silent_harness(&scratch)).await, scratch.project("app"));
    let folder = scratch.dsh_home().join("sessions/--app--/bomb");
    fs::create_dir_all(&folder).unwrap();
    let header = json!({"type": "session", "version": 4, "id": "bomb", "createdAt": 1, "cwd": app});
    let data = json!({"content": [{"type": "text", "text": "survivor"}], "source": {"kind": "user"}});
    let after = json!({"type": "user/message", "seq": 1, "time": 2, "data": data});
    fs::write(folder.join("session.v4.jsonl.zstd"), [frame(&header), bomb(), frame(&after)].concat())
        .unwrap();
    let log = bridge.call("session_log", json!({"sessionId": "bomb"})).await;
    assert!(log["damaged"] == 1 && log["events"].to_string().contains("survivor"), "{log}");
}

#[tokio::test]
async fn a_line_of_four_gigabytes_is_paged() {
    let scratch = Scratch::new();
    let app = scratch.project("app");
    let bridge = capped(with_silent_harness(&scratch).settings(json!({"workspaceRoots": [app]}))).await;
    // The rest of the line is a hole in the file.
    let mut line = fs::File::create(app.join("line")).unwrap();
    line.write_all("x".repeat(MIB).as_bytes()).and_then(|()| line.set_len(4 << 30)).unwrap();
    let page = bridge.call("fs_read", json!({"path": app.join("line")})).await.to_string();
    assert!(page.contains("xxxx") && page.contains("next") && page.len() <= 30_000, "{page}");
    assert_still_serves(&bridge).await;
}
