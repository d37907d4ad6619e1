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
async fn bad_calls_are_explained_and_service_goes_on() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).env("RUST_LOG", "trace").start().await;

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
    let unknown = bridge.call("task_result", json!({"taskId": "none", "waitMs": "20"})).await;
    assert_failure(&unknown, "task-not-found", "none");
    let echoed = bridge.call("echo", json!({"text": "private 你好", "loud": true})).await;
    assert_eq!(echoed, json!({"text": "private 你好", "ignored": ["loud"]}));
    assert!(!bridge.log().contains("private 你好"));

    // Past rmcp's own limit of 4 MiB, a field's limit still gets a tool result.
    let long = "x".repeat(5 << 20);
    let refused = bridge.call("agent_run", json!({"task": "x", "context": long})).await;
    assert!(refused["code"].is_string() && refused.get("taskId").is_none(), "{refused}");
    let cut = bridge.call("echo", json!({"text": long})).await;
    assert!(cut["truncated"] == true && text(&cut["text"]).len() < 30_000);

    let listed = bridge.rpc("tools/list", json!({})).await;
    let tools = listed["tools"].as_array().unwrap().iter();
    let acting = tools.filter(|tool| tool["annotations"]["readOnlyHint"] != true);
    let expected = "agent_run task_inbox task_cancel task_steer task_apply task_undo approval_respond question_respond set_policy preset_set \
        rename_session attach_session";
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
