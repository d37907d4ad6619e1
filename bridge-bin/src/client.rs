//! Calls tools over the server's private socket.

use std::{
    error::Error,
    io::{ErrorKind, Read},
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
    time::{Duration, Instant},
};

use bridge_core::{ErrorCode, Failure};
use bridge_mcp::CALLER_PATH_HEADER;
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

use crate::{
    detach, output,
    settings::Config,
    socket,
    state::{Fingerprint, LOG, StateDir},
};

pub const INSTALLING: &str = "Installing DeepSeek Harness. This happens once, and can take a few minutes.";
const NO_REPLY: ErrorCode = ErrorCode::NoReply;
/// How long a server may be away before a wait gives up.
const RESTART_PATIENCE: Duration = Duration::from_secs(600);
const CROWDED_PAUSE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

pub struct Client<'a> {
    state: StateDir<'a>,
    /// Sent with each call, for the tasks that it starts.
    path: Option<HeaderValue>,
}

impl<'a> Client<'a> {
    /// A client of the running server, if there is one.
    pub async fn of_running(config: &'a Config) -> Option<Self> {
        socket::connect(config.state_dir()).await.ok().map(|_| Self::new(config))
    }

    /// A client of the running server, or else of one that it starts.
    pub async fn starting(config: &'a Config) -> Result<Self, Failure> {
        detach::ensure_server(config).await.map(|()| Self::new(config))
    }

    fn new(config: &'a Config) -> Self {
        let state = StateDir(config.state_dir());
        let own = Fingerprint::of(&config.settings);
        if let Some(change) = state.record().and_then(|record| record.fingerprint.change(&own)) {
            output::note(&format!(
                "note: {change} changed since the server started; to apply that, run \
                 `hermes-dsh-bridge stop` and start it again"
            ));
        }
        Self { state, path: None }
    }

    /// Gives its tasks this process's `PATH`, so that they find the tools that the user's shell does.
    pub fn with_own_path(self) -> Self {
        let path = std::env::var("PATH").ok().and_then(|path| HeaderValue::from_bytes(path.as_bytes()).ok());
        Self { path, ..self }
    }

    /// The tool's reply, or its failure. A task that failed is a reply: it has more than `error` and `code`.
    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value, Failure> {
        let reply = self.reply(tool, arguments).await?;
        match serde_json::from_value(reply.clone()) {
            Ok(failure) if reply.get("status").or(reply.get("receipt")).is_none() => Err(failure),
            _ => Ok(reply),
        }
    }

    /// The tool's whole reply, even if it tells of a failure.
    pub async fn reply(&self, tool: &str, arguments: Value) -> Result<Value, Failure> {
        self.exchange(tool, arguments).await.map_err(|error| {
            let fix = format!("it may have stopped, see {}", self.state.0.join(LOG).display());
            Failure::new(NO_REPLY, "no reply from the server", tool, error, fix)
        })
    }

    /// The reply of `status_get`, once Harness is ready or down.
    pub async fn settled_status(&self) -> Result<Value, Failure> {
        let mut told = false;
        loop {
            let status = self.call("status_get", json!({})).await?;
            match status["harness"]["state"].as_str() {
                Some("installing") if !std::mem::replace(&mut told, true) => output::note(INSTALLING),
                Some("installing" | "starting") => tokio::time::sleep(POLL).await,
                _ => return Ok(status),
            }
        }
    }

    /// A call that is safe to repeat, and so outlasts a restart. It starts no server, which would undo `stop`.
    pub async fn read(&self, tool: &str, arguments: Value) -> Result<Value, Failure> {
        let mut lost_at = None;
        loop {
            match self.call(tool, arguments.clone()).await {
                Err(failure) if failure.code == NO_REPLY => {
                    let lost_at = lost_at.get_or_insert_with(|| {
                        output::note(
                            "note: the server has gone; tasks are kept, and this waits for its return",
                        );
                        Instant::now()
                    });
                    if lost_at.elapsed() > RESTART_PATIENCE {
                        return Err(failure);
                    }
                    tokio::time::sleep(POLL).await;
                }
                // Its caller would ask again at once, and the server is already crowded.
                Ok(reply) if reply.get("notWaited").is_some() => {
                    tokio::time::sleep(CROWDED_PAUSE).await;
                    return Ok(reply);
                }
                reply => return reply,
            }
        }
    }

    /// A task, with its result at the top level. The needs of other tasks are left to their own callers.
    pub async fn task(&self, id: &Value, wait_ms: u64) -> Result<Value, Failure> {
        let arguments = json!({"taskId": id, "waitMs": wait_ms, "attention": false});
        self.read("task_result", arguments).await.map(bridge_mcp::lift_result)
    }

    async fn exchange(&self, tool: &str, arguments: Value) -> Result<Value, Box<dyn Error>> {
        let params = json!({"name": tool, "arguments": arguments});
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let mut request = request(&message)?;
        request
            .headers_mut()
            .extend(self.path.clone().map(|path| (HeaderName::from_static(CALLER_PATH_HEADER), path)));
        let mut connection = connect(self.state.0).await?;
        let body = connection.sender.send_request(request).await?.collect().await?.to_bytes();
        let message: Value = serde_json::from_slice(&body)?;
        // A refusal by the server itself is a failure in the same form as a tool's.
        if message["code"].is_string() {
            return Ok(message);
        }
        let text = message["result"]["content"][0]["text"].as_str().ok_or_else(|| message.to_string())?;
        Ok(serde_json::from_str(text)?)
    }
}

/// It carries one call at a time.
pub struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Asked directly, since the sender hears of a close only later.
    socket: UnixStream,
}

impl Connection {
    /// Whether it can take another call.
    pub async fn is_open(&mut self) -> bool {
        self.sender.ready().await.is_ok()
            && self.socket.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

/// Connects to the server of a state folder.
pub async fn connect(state_dir: &Path) -> Result<Connection, Box<dyn Error>> {
    let stream = socket::connect(state_dir).await?;
    let socket = stream.as_fd().try_clone_to_owned()?.into();
    let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(Connection { sender, socket })
}

/// Sends one JSON-RPC message.
pub async fn post(
    connection: &mut Connection,
    message: &Value,
) -> Result<Response<Incoming>, Box<dyn Error>> {
    Ok(connection.sender.send_request(request(message)?).await?)
}

fn request(message: &Value) -> http::Result<Request<Full<Bytes>>> {
    let mut request = Request::post(bridge_mcp::PATH)
        .header(header::HOST, "localhost")
        .header(header::CONTENT_TYPE, "application/json");
    // The newest protocol has no handshake, and wants what each message says of itself in its headers too.
    let params = &message["params"];
    if let Some(version) = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str() {
        let named = [
            ("mcp-protocol-version", Some(version)),
            ("mcp-method", message["method"].as_str()),
            ("mcp-name", params["name"].as_str()),
        ];
        request = named
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .fold(request, |request, (name, value)| request.header(name, value));
    }
    request.body(message.to_string().into())
}
