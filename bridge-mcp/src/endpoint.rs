//! One HTTP request: access, then stateless MCP.

mod body;
pub(crate) mod shape;

use std::{convert::Infallible, sync::Arc};

use bridge_core::{ErrorCode, Failure};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited, combinators::UnsyncBoxBody};
use hyper::body::{Body, Incoming};
use rmcp::model::{CallToolResult, ContentBlock};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{Access, Bridge, keep_alive, metrics, registry::Registry, server::seats::Seat, tools};

/// Where MCP is served.
pub const PATH: &str = "/mcp";

const JSON: &str = "application/json";
const HEALTH_PATH: &str = "/healthz";
const METRICS_PATH: &str = "/metrics";
/// The largest request.
pub const MAX_BODY_BYTES: usize = 32 << 20;

pub(crate) type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub(crate) struct Endpoint {
    registry: Arc<Registry<Bridge>>,
    mcp: StreamableHttpService<Arc<Registry<Bridge>>, NeverSessionManager>,
    /// In bytes, for large bodies.
    room: Semaphore,
}

impl Endpoint {
    pub(crate) fn new(bridge: Bridge) -> Self {
        let registry = Arc::new(Registry {
            tools: tools::all(bridge.may_write_files),
            state: Arc::new(bridge),
            times: Default::default(),
        });
        // `Access` checks hosts and origins instead: its refusals name the setting to change.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(MAX_BODY_BYTES)
            .disable_allowed_hosts()
            .disable_allowed_origins();
        Self {
            registry: registry.clone(),
            room: Semaphore::new(body::MAX_HELD_BYTES),
            mcp: StreamableHttpService::new(move || Ok(registry.clone()), Arc::default(), config),
        }
    }

    /// `barred` is why the connection's peer is refused, if it is.
    /// `access` is `None` on the private socket, which its file mode guards.
    pub(crate) async fn handle(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        seat: Arc<Seat>,
        barred: Option<&Failure>,
        access: Option<&Access>,
    ) -> Reply {
        let bridge = &self.registry.state;
        // It needs no token, so it says no more than this. The bridge is healthy while Harness is down.
        if request.uri().path() == HEALTH_PATH {
            return plain(
                JSON,
                json!({"status": "ok", "harness": bridge.harness.status().state}).to_string(),
            );
        }
        let admitted = match barred {
            Some(failure) => Err((StatusCode::FORBIDDEN, failure.clone())),
            None => admit(&request, access),
        };
        if let Err((status, failure)) = admitted {
            let reply = refusal(status, &failure);
            if barred.is_some() {
                // A client that is cut off while it still sends never reads the reason.
                let mut body = Limited::new(request.into_body(), MAX_BODY_BYTES);
                while let Some(Ok(_)) = body.frame().await {}
            }
            return reply;
        }
        if request.uri().path() == METRICS_PATH {
            return plain(metrics::CONTENT_TYPE, metrics::render(bridge, &self.registry.times));
        }
        if access.is_some() {
            request.headers_mut().remove(crate::call::CALLER_PATH_HEADER);
        }
        // Every reply is JSON, but rmcp insists that the client takes event streams too.
        let accept = HeaderValue::from_static("application/json, text/event-stream");
        request.headers_mut().insert(header::ACCEPT, accept);
        let (head, body) = request.into_parts();
        let (body, _room) = match body::read(body, &self.room).await {
            Ok(read) => read,
            Err((status, failure)) => return refusal(status, &failure),
        };
        if let Err(failure) = shape::check(&body) {
            return tool_error(&body, &failure)
                .unwrap_or_else(|| refusal(StatusCode::PAYLOAD_TOO_LARGE, &failure));
        }
        let (endpoint, busy, request) =
            (self.clone(), seat.busy(), Request::from_parts(head, Full::new(body)));
        let reply = keep_alive::padded(Box::pin(async move { endpoint.mcp.handle(request).await })).await;
        // A long call goes on in its reply's body.
        reply.map(|body| body.inspect_frame(move |_| _ = &busy).boxed_unsync())
    }
}

fn admit(request: &Request<Incoming>, access: Option<&Access>) -> Result<(), (StatusCode, Failure)> {
    access.map_or(Ok(()), |access| access.check(request.headers()))?;
    let path = request.uri().path();
    if path.trim_end_matches('/') != PATH && path != METRICS_PATH {
        let failure = Failure::new(
            ErrorCode::NotFound,
            "unknown path",
            path,
            "nothing is served there",
            "use /mcp, /healthz or /metrics",
        );
        return Err((StatusCode::NOT_FOUND, failure));
    }
    let size = request.body().size_hint().lower();
    if size > MAX_BODY_BYTES as u64 {
        return Err(body::too_large(size));
    }
    Ok(())
}

/// `failure` as a tool's result, if `body` is a tool call. On an HTTP error Hermes would hang.
fn tool_error(body: &[u8], failure: &Failure) -> Option<Reply> {
    /// Reading it skips all else without building it.
    #[derive(serde::Deserialize)]
    struct Head<Id> {
        id: Id,
        method: String,
    }
    fn call_id<Id: serde::de::DeserializeOwned + Into<Value>>(body: &[u8]) -> Option<Value> {
        let Head::<Id> { id, method } = serde_json::from_slice(body).ok()?;
        (method == "tools/call").then(|| id.into())
    }
    let id = call_id::<i64>(body).or_else(|| call_id::<String>(body))?;
    let result = CallToolResult::error(vec![ContentBlock::text(json!(failure).to_string())]);
    Some(plain(JSON, json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string()))
}

fn plain(content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(Full::from(body).boxed_unsync());
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

fn refusal(status: StatusCode, failure: &Failure) -> Reply {
    // Hermes shows nothing of a refusal, so the log is where its user finds the cause.
    tracing::warn!("refused a request: {}", failure.error.escape_debug());
    let mut reply = plain(JSON, json!(failure).to_string());
    *reply.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        reply.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    reply
}
