//! The HTTP endpoint and the conventions of all tools.

use bridge_testkit::{Bridge, Scratch};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::{
    shell::without_harness,
    world::{assert_failure, text},
};

const PING: &str = r#"{"jsonrpc":"2.0","id":"a","method":"ping"}"#;

fn post(bridge: &Bridge, body: impl Into<reqwest::Body>) -> RequestBuilder {
    let client = Client::builder().no_proxy().build().unwrap();
    client.post(bridge.url()).header("content-type", "application/json").body(body)
}

async fn send(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

#[tokio::test]
async fn the_port_needs_the_token_and_a_known_host_and_origin() {
    let scratch = Scratch::new();
    let allowed = json!({"allowedHosts": ["bridge.test"], "allowedOrigins": ["https://app.test"]});
    let bridge = without_harness(&scratch).settings(allowed).start().await;
    let token = bridge.token();
    let ping = || post(&bridge, PING);
    let with = |name, value| ping().bearer_auth(&token).header(name, value);

    for (request, expected, code, words) in [
        (ping(), 401, "unauthorized", "missing"),
        (ping().bearer_auth(&token[1..]), 401, "unauthorized", "authToken"),
        (with("host", "other.test"), 403, "host-not-allowed", "allowedHosts"),
        (with("origin", "https://other.test"), 403, "origin-not-allowed", "allowedOrigins"),
    ] {
        let (status, reply) = send(request).await;
        assert_eq!(status, expected, "{reply}");
        assert_failure(&reply, code, words);
    }
    for (name, value) in [
        ("host", "bridge.test"),
        ("origin", "https://app.test"),
        ("origin", "http://localhost:3000"),
        ("accept", "application/json"),
        ("mcp-session-id", "from-before-a-restart"),
    ] {
        let pong = json!({"jsonrpc": "2.0", "id": "a", "result": {}});
        assert_eq!(send(with(name, value)).await, (200, pong), "{name}: {value}");
    }
    assert!(!bridge.log().contains(&token[1..]));
}

#[tokio::test]
async fn a_malformed_call_is_explained() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).start().await;

    let (_, reply) = send(post(&bridge, "{oops").bearer_auth(bridge.token())).await;
    assert_eq!(reply["error"]["code"], -32700, "{reply}");

    for (tool, arguments, words) in [
        (
            "agent_run",
            json!({"task": "x", "waitMs": "abc"}),
            "waitMs (got \\\"abc\\\"; pass a value of type integer",
        ),
        ("agent_run", json!({"task": "x", "sandbox_mode": "read-only"}), "the nearest is sandbox"),
        ("agent_run", json!({}), "missing argument: task"),
        ("agent_runs", json!({}), "the nearest is agent_run"),
    ] {
        let error = bridge.call_error(tool, arguments).await;
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_reading_tool_lists_the_arguments_that_it_ignored() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).start().await;
    let echoed = bridge.call("echo", json!({"text": "你好", "loud": true})).await;
    assert_eq!(echoed, json!({"text": "你好", "ignored": ["loud"]}));
}

#[tokio::test]
async fn arguments_stay_out_of_the_log_at_any_level() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).env("RUST_LOG", "trace").start().await;
    assert_eq!(bridge.call("echo", json!({"text": "private 你好"})).await["text"], "private 你好");
    assert!(bridge.log().contains("listening") && !bridge.log().contains("private 你好"));
}

#[tokio::test]
async fn an_argument_past_its_limit_gets_a_tool_result() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).start().await;
    // It is past rmcp's own limit of 4 MiB too.
    let long = "x".repeat(5 << 20);
    let refused = bridge.call("agent_run", json!({"task": "x", "context": long})).await;
    assert_failure(&refused, "too-large", "context");
}

#[tokio::test]
async fn a_reply_that_is_too_long_is_cut_and_marked() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).start().await;
    let cut = bridge.call("echo", json!({"text": "x".repeat(5 << 20)})).await;
    assert!(cut["truncated"] == true && text(&cut["text"]).len() < 30_000);
}

#[tokio::test]
async fn only_the_tools_that_act_lack_the_read_only_hint() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).start().await;
    let listed = bridge.rpc("tools/list", json!({})).await;
    let tools = listed["tools"].as_array().unwrap().iter();
    let acting = tools.filter(|tool| tool["annotations"]["readOnlyHint"] != true);
    let expected = "agent_run task_inbox task_cancel task_retry task_steer task_apply task_undo approval_respond question_respond \
        set_policy preset_set rename_session attach_session";
    assert_eq!(acting.map(|tool| &tool["name"]).collect::<Vec<_>>(), expected.split(' ').collect::<Vec<_>>());
}

#[tokio::test]
async fn a_body_past_the_limit_is_refused_unread() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).start().await;
    let address = reqwest::Url::parse(&bridge.url()).unwrap().authority().to_owned();
    let mut stream = tokio::net::TcpStream::connect(&address).await.unwrap();
    let (token, size) = (bridge.token(), (32 << 20) + 1);
    let head = format!("Host: {address}\r\nAuthorization: Bearer {token}\r\nContent-Length: {size}");
    stream.write_all(format!("POST /mcp HTTP/1.1\r\n{head}\r\n\r\n").as_bytes()).await.unwrap();
    let mut response = String::new();
    bridge_testkit::within("the refusal", stream.read_to_string(&mut response)).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 413") && response.contains("32 MiB"), "{response}");
}
