//! `stdio`: MCP on standard input and output, relayed message by message to the one server.
//!
//! The relay holds no state, so any number can run, tasks outlive it, and it outlives a restart of the server.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    error::Error,
    io::Write,
    process::ExitCode,
    time::{Duration, Instant},
};

use bridge_api::{ErrorCode, Failure};
use futures::{
    StreamExt,
    future::{AbortHandle, abortable},
    stream,
};
use http::HeaderMap;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Stdin};

use crate::{client::Client, connection::Connection, detach, exit::CommandResult, settings::Config};

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const INTERNAL_ERROR: i32 = -32603;
/// How long calls may go on once the input has ended. Their tasks go on anyway.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Well below the server's idle timeout, so that no call meets a closing connection.
const REUSE_FOR: Duration = Duration::from_secs(60);

/// The last call's connection. It is reused, since a new one costs the server a look at who is calling.
struct IdleConnection {
    connection: Connection,
    since: Instant,
}

type Spare = Cell<Option<IdleConnection>>;

pub async fn execute(config: &Config) -> CommandResult {
    Client::starting(config).await?;
    let ended = tokio::sync::Notify::new();
    let lines = stream::unfold(BufReader::new(tokio::io::stdin()), async |mut input| {
        let line = next_line(&mut input).await;
        if line.is_none() {
            ended.notify_one();
        }
        Some((line?, input))
    });
    let calls = RefCell::new(HashMap::<String, AbortHandle>::new());
    let spare = Spare::default();
    let relay_one = async |line: Vec<u8>| {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let message = match serde_json::from_slice::<Value>(line) {
            _ if line.is_empty() => return,
            _ if line.len() > bridge_mcp::MAX_BODY_BYTES => {
                return write_error(&Value::Null, PARSE_ERROR, "the message is over 32 MiB");
            }
            Ok(message) if message.is_object() => message,
            Ok(_) => return write_error(&Value::Null, INVALID_REQUEST, "send one JSON object on each line"),
            Err(error) => {
                return write_error(&Value::Null, PARSE_ERROR, &format!("the message is not JSON: {error}"));
            }
        };
        match message["method"].as_str() {
            // A client's heartbeat must not start a server that the user has stopped.
            Some("ping") if message.get("id").is_some() => {
                write(&json!({"jsonrpc": "2.0", "id": message["id"], "result": {}}))
            }
            Some("notifications/cancelled") => {
                if let Some(call) = calls.borrow().get(&message["params"]["requestId"].to_string()) {
                    call.abort();
                }
            }
            _ => {
                let (call, handle) = abortable(relay(config, &spare, &message));
                calls.borrow_mut().insert(message["id"].to_string(), handle);
                let _ = call.await;
                calls.borrow_mut().remove(&message["id"].to_string());
            }
        }
    };
    tokio::select! {
        () = lines.for_each_concurrent(None, relay_one) => {}
        () = async { ended.notified().await; tokio::time::sleep(DRAIN_TIMEOUT).await } => {}
    }
    Ok(ExitCode::SUCCESS)
}

/// Of a line that is too long, only enough is kept to tell so.
async fn next_line(input: &mut BufReader<Stdin>) -> Option<Vec<u8>> {
    let (mut line, mut rest) = (Vec::new(), Vec::new());
    (&mut *input)
        .take(bridge_mcp::MAX_BODY_BYTES as u64 + 8)
        .read_until(b'\n', &mut line)
        .await
        .ok()
        .filter(|size| *size > 0)?;
    while !line.ends_with(b"\n") && !rest.ends_with(b"\n") {
        rest.clear();
        if (&mut *input).take(1 << 20).read_until(b'\n', &mut rest).await.ok()? == 0 {
            break;
        }
    }
    Some(line)
}

async fn relay(config: &Config, spare: &Spare, message: &Value) {
    let Err(error) = exchange(config, spare, message).await else { return };
    let failure = error.downcast::<Failure>().map(|failure| *failure).unwrap_or_else(|_| {
        let fix = "tasks are kept, so look in task_list before sending one again";
        Failure::new(
            ErrorCode::NoReply,
            "no reply from",
            "the bridge's server",
            "it stopped during the call",
            fix,
        )
    });
    match message.get("id") {
        // It is sent as a result, since some errors make Hermes run the call again, and three make it drop the tools.
        Some(id) if message["method"] == "tools/call" => {
            let content = json!([{"type": "text", "text": json!(failure).to_string()}]);
            write(&json!({"jsonrpc": "2.0", "id": id, "result": {"content": content}}));
        }
        Some(id) => write_error(id, INTERNAL_ERROR, &failure.error),
        None => {}
    }
}

async fn connection(config: &Config, spare: &Spare) -> Result<Connection, Box<dyn Error>> {
    if let Some(IdleConnection { mut connection, since }) = spare.take()
        && since.elapsed() < REUSE_FOR
        && connection.is_open().await
    {
        return Ok(connection);
    }
    detach::ensure_server(config).await?;
    Connection::open(config.state_dir()).await
}

/// The newest protocol has no handshake, and wants what each message says of itself in its headers too.
fn protocol_headers(message: &Value) -> Result<HeaderMap, Box<dyn Error>> {
    let (params, mut headers) = (&message["params"], HeaderMap::new());
    let version = &params["_meta"]["io.modelcontextprotocol/protocolVersion"];
    if version.is_string() {
        for (name, value) in [
            ("mcp-protocol-version", version),
            ("mcp-method", &message["method"]),
            ("mcp-name", &params["name"]),
        ] {
            if let Some(value) = value.as_str() {
                headers.insert(name, value.try_into()?);
            }
        }
    }
    Ok(headers)
}

/// Writes the messages of the reply: one in JSON, or progress and then one in an event stream.
async fn exchange(config: &Config, spare: &Spare, message: &Value) -> Result<(), Box<dyn Error>> {
    let mut connection = connection(config, spare).await?;
    let mut reply = connection.post(protocol_headers(message)?, message.to_string()).await?;
    let is_stream = reply
        .headers()
        .get(http::header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    let mut text = Vec::new();
    while let Some(frame) = reply.frame().await {
        text.extend(frame?.into_data().unwrap_or_default());
        while is_stream && let Some(end) = text.iter().position(|byte| *byte == b'\n') {
            let line: Vec<_> = text.drain(..=end).collect();
            if let Some(Ok(event)) = line.strip_prefix(b"data:").map(serde_json::from_slice::<Value>) {
                write(&event);
                if event.get("method").is_none() {
                    return Ok(());
                }
            }
        }
    }
    // After a refusal, the server may close the connection.
    spare.set(reply.status().is_success().then(|| IdleConnection { connection, since: Instant::now() }));
    if is_stream || (text.is_empty() && reply.status().is_success()) {
        let is_request = message.get("method").and(message.get("id")).is_some();
        return if is_request { Err("the reply ended with no answer".into()) } else { Ok(()) };
    }
    match serde_json::from_slice::<Value>(&text) {
        Ok(mut answer) if answer.get("jsonrpc").is_some() => {
            // A refusal may lack the id, and its caller would wait for ever.
            answer["id"] = message["id"].clone();
            write(&answer);
        }
        Ok(refusal) => return Err(serde_json::from_value::<Failure>(refusal)?.into()),
        Err(_) => {
            let why = String::from_utf8_lossy(&text);
            return Err(Failure::new(
                ErrorCode::InvalidRequest,
                "request refused",
                reply.status(),
                why,
                "correct the message",
            )
            .into());
        }
    }
    Ok(())
}

fn write_error(id: &Value, code: i32, message: &str) {
    write(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}));
}

fn write(message: &Value) {
    // Some clients split lines at these two as well.
    let line = message.to_string().replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029") + "\n";
    if std::io::stdout().write_all(line.as_bytes()).is_err() {
        std::process::exit(0);
    }
}
