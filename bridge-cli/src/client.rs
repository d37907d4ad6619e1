//! The typed client: calls tools over the server's private socket.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use bridge_api::{
    ErrorCode, Failure,
    tools::{Notices, ServerStatus, StatusGet, TaskReply, TaskResult, ToolRequest},
};
use bridge_core::TaskId;
use bridge_core::harness::HarnessState;
use bridge_mcp::CALLER_PATH_HEADER;
use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    connection::Connection,
    detach, output,
    settings::Config,
    socket,
    state::{Fingerprint, LOG, StateDir},
};

pub const INSTALLING: &str = "Installing DeepSeek Harness. This happens once, and can take a few minutes.";
/// How long a server may be away before a wait gives up.
const RESTART_TIMEOUT: Duration = Duration::from_secs(600);
/// The pause after a call that the server had no room to let wait.
const CROWDED_PAUSE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

pub struct Client<'a> {
    state: StateDir<'a>,
    /// Sent with each call.
    headers: HeaderMap,
}

/// What the server sends back for a tool call.
#[derive(Deserialize)]
#[serde(untagged)]
enum Response {
    Answered { result: ToolResult },
    Refused(Failure),
}

#[derive(Deserialize)]
struct ToolResult {
    content: [TextBlock; 1],
}

#[derive(Deserialize)]
struct TextBlock {
    text: String,
}

impl<'a> Client<'a> {
    /// A client of the running server, if there is one.
    pub async fn of_running(config: &'a Config) -> Option<Self> {
        socket::connect(config.state_dir()).await.ok().map(|_| Self::new(config))
    }

    /// A client of the running server, or else of one that it starts.
    pub async fn starting(config: &'a Config) -> Result<Self, Failure> {
        detach::ensure_server(config).await?;
        Ok(Self::new(config))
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
        Self { state, headers: HeaderMap::new() }
    }

    /// Gives its tasks this process's `PATH`, so that they find the tools that the user's shell does.
    pub fn with_own_path(mut self) -> Self {
        if let Ok(path) = std::env::var("PATH")
            && let Ok(path) = HeaderValue::from_bytes(path.as_bytes())
        {
            self.headers.insert(CALLER_PATH_HEADER, path);
        }
        self
    }

    /// The tool's reply, or its failure. A task that failed is a reply.
    pub async fn call<R: ToolRequest>(&self, request: R) -> Result<R::Reply, Failure> {
        parse_reply::<R>(&self.call_by_name(R::NAME, &request).await?)
    }

    /// For a call that is safe to repeat. It starts no server, which would undo `stop`.
    pub async fn call_across_restarts<R: ToolRequest>(&self, request: R) -> Result<R::Reply, Failure> {
        let mut lost_at = None;
        let text = loop {
            match self.call_by_name(R::NAME, &request).await {
                Err(failure) if failure.code == ErrorCode::NoReply => {
                    if lost_at.is_none() {
                        output::note(
                            "note: the server has gone; tasks are kept, and this waits for its return",
                        );
                    }
                    if lost_at.get_or_insert_with(Instant::now).elapsed() > RESTART_TIMEOUT {
                        return Err(failure);
                    }
                    tokio::time::sleep(POLL).await;
                }
                result => break result?,
            }
        };
        // The caller would ask again at once, and the server is already crowded.
        if serde_json::from_str::<Notices>(&text).is_ok_and(|notices| notices.not_waited.is_some()) {
            tokio::time::sleep(CROWDED_PAUSE).await;
        }
        parse_reply::<R>(&text)
    }

    /// The JSON text of any tool's reply, even if it tells of a failure.
    pub async fn call_by_name(&self, tool: &str, arguments: &impl Serialize) -> Result<String, Failure> {
        match self.exchange(tool, arguments).await {
            Ok(Response::Answered { result: ToolResult { content: [block] } }) => Ok(block.text),
            Ok(Response::Refused(failure)) => Err(failure),
            Err(error) => {
                let fix = format!("it may have stopped, see {}", self.state.0.join(LOG).display());
                Err(Failure::new(ErrorCode::NoReply, "no reply from the server", tool, error, fix))
            }
        }
    }

    /// The server's status, once Harness is ready or down.
    pub async fn settled_status(&self) -> Result<ServerStatus, Failure> {
        let mut told = false;
        loop {
            let status = self.call(StatusGet {}).await?;
            match status.harness.state {
                HarnessState::Ready | HarnessState::Down => return Ok(status),
                HarnessState::Installing if !told => {
                    output::note(INSTALLING);
                    told = true;
                }
                HarnessState::Installing | HarnessState::Starting => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// A task, after waiting up to `wait` for its end. The needs of other tasks are left to their own callers.
    pub async fn task(&self, id: &TaskId, wait: Duration) -> Result<TaskReply, Failure> {
        let wait_ms = Some(wait.as_millis() as u64);
        let request = TaskResult {
            task_id: id.clone(),
            wait_ms,
            on_approval: None,
            detail: Some(bridge_api::Detail::Full),
            attention: Some(false),
        };
        self.call_across_restarts(request).await
    }

    async fn exchange(&self, tool: &str, arguments: &impl Serialize) -> Result<Response, Box<dyn Error>> {
        let params = json!({"name": tool, "arguments": serde_json::to_value(arguments)?});
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let mut connection = Connection::open(self.state.0).await?;
        let body =
            connection.post(self.headers.clone(), message.to_string()).await?.collect().await?.to_bytes();
        serde_json::from_slice(&body).map_err(|_| String::from_utf8_lossy(&body).into())
    }
}

fn parse_reply<R: ToolRequest>(text: &str) -> Result<R::Reply, Failure> {
    serde_json::from_str(text)
        .map_err(|error| serde_json::from_str(text).unwrap_or_else(|_| unexpected_reply(R::NAME, error)))
}

/// The server has answered with something that this version cannot read.
pub fn unexpected_reply(tool: &str, why: impl std::fmt::Display) -> Failure {
    let fix = "the server may be of another version, so run `hermes-dsh-bridge stop` and try again";
    Failure::new(ErrorCode::Internal, "unexpected reply", tool, why, fix)
}
