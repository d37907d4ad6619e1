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
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader, Stdin},
    sync::Notify,
};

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

struct Relay<'a> {
    config: &'a Config,
    idle: Cell<Option<IdleConnection>>,
    /// The calls under way, by the JSON text of their ids.
    calls: RefCell<HashMap<String, AbortHandle>>,
}

pub async fn execute(config: &Config) -> CommandResult {
    Client::starting(config).await?;
    let relay = Relay { config, idle: Cell::default(), calls: RefCell::default() };
    let input_ended = Notify::new();
    let lines = stream::unfold(BufReader::new(tokio::io::stdin()), async |mut input| {
        let line = next_line(&mut input).await;
        if line.is_none() {
            input_ended.notify_one();
        }
        Some((line?, input))
    });
    let drain_timeout = async {
        input_ended.notified().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        () = lines.for_each_concurrent(None, |line| relay.handle(line)) => {}
        () = drain_timeout => {}
    }
    Ok(ExitCode::SUCCESS)
}

impl Relay<'_> {
    async fn handle(&self, line: Vec<u8>) {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if line.is_empty() {
            return;
        }
        if line.len() > bridge_mcp::MAX_BODY_BYTES {
            return write_error(&Value::Null, PARSE_ERROR, "the message is over 32 MiB");
        }
        let message = match serde_json::from_slice::<Value>(line) {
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
                if let Some(call) = self.calls.borrow().get(&message["params"]["requestId"].to_string()) {
                    call.abort();
                }
            }
            _ => {
                let id = message["id"].to_string();
                let (call, handle) = abortable(self.forward(&message));
                self.calls.borrow_mut().insert(id.clone(), handle);
                if let Ok(Err(error)) = call.await {
                    write_failure(&message, error);
                }
                self.calls.borrow_mut().remove(&id);
            }
        }
    }

    /// Sends a message to the server, and writes its reply.
    async fn forward(&self, message: &Value) -> Result<(), Box<dyn Error>> {
        let mut connection = self.connection().await?;
        let response = connection.post(protocol_headers(message)?, message.to_string()).await?;
        let content_type = response.headers().get(http::header::CONTENT_TYPE);
        if content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            return write_events(message, response.into_body()).await;
        }
        let status = response.status();
        let body = response.collect().await?.to_bytes();
        // After a refusal, the server may close the connection.
        if status.is_success() {
            self.idle.set(Some(IdleConnection { connection, since: Instant::now() }));
        }
        write_answer(message, status, &body)
    }

    async fn connection(&self) -> Result<Connection, Box<dyn Error>> {
        if let Some(IdleConnection { mut connection, since }) = self.idle.take()
            && since.elapsed() < REUSE_FOR
            && connection.is_open().await
        {
            return Ok(connection);
        }
        detach::ensure_server(self.config).await?;
        Connection::open(self.config.state_dir()).await
    }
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

/// Answers `message`, which the server has not answered.
fn write_failure(message: &Value, error: Box<dyn Error>) {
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

/// Writes the progress messages of an event stream, and the answer that ends it.
async fn write_events(message: &Value, mut body: Incoming) -> Result<(), Box<dyn Error>> {
    let mut unread = Vec::new();
    while let Some(frame) = body.frame().await {
        unread.extend(frame?.into_data().unwrap_or_default());
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            let line: Vec<_> = unread.drain(..=end).collect();
            if let Some(Ok(event)) = line.strip_prefix(b"data:").map(serde_json::from_slice::<Value>) {
                write(&event);
                if event.get("method").is_none() {
                    return Ok(());
                }
            }
        }
    }
    unanswered(message)
}

fn write_answer(message: &Value, status: StatusCode, body: &[u8]) -> Result<(), Box<dyn Error>> {
    if body.is_empty() && status.is_success() {
        return unanswered(message);
    }
    match serde_json::from_slice::<Value>(body) {
        Ok(mut answer) if answer.get("jsonrpc").is_some() => {
            // A refusal may lack the id, and its caller would wait for ever.
            answer["id"] = message["id"].clone();
            write(&answer);
            Ok(())
        }
        Ok(refusal) => Err(serde_json::from_value::<Failure>(refusal)?.into()),
        Err(_) => {
            let (why, fix) = (String::from_utf8_lossy(body), "correct the message");
            Err(Failure::new(ErrorCode::InvalidRequest, "request refused", status, why, fix).into())
        }
    }
}

/// Only a request needs an answer.
fn unanswered(message: &Value) -> Result<(), Box<dyn Error>> {
    let is_request = message.get("method").is_some() && message.get("id").is_some();
    if is_request { Err("the reply ended with no answer".into()) } else { Ok(()) }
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
