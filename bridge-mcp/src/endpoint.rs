//! One HTTP request: access, then stateless MCP.

use std::{convert::Infallible, sync::Arc};

use bridge_api::{
    ErrorCode, Failure,
    tools::{HarnessStatus, Health},
};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited, combinators::UnsyncBoxBody};
use hyper::body::{Body, Incoming};
use rmcp::{
    model::{RequestId, ServerJsonRpcMessage, ServerResult},
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::Semaphore;

use crate::{
    Access, Bridge,
    body::{self, MAX_BODY_BYTES},
    call::CALLER_PATH_HEADER,
    json_limits, keep_alive, metrics,
    refusal::Refusal,
    registry::{self, Registry},
    slots::Slot,
    tools,
};

/// Where MCP is served.
pub const PATH: &str = "/mcp";

const HEALTH_PATH: &str = "/healthz";
const METRICS_PATH: &str = "/metrics";

type HttpResponse = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub(crate) struct Endpoint {
    registry: Arc<Registry<Bridge>>,
    mcp: StreamableHttpService<Arc<Registry<Bridge>>, NeverSessionManager>,
    /// The memory that large bodies share, with a permit for each byte.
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

    /// `peer_refused` is why the process at the other end is refused, if it is.
    /// `access` is `None` on the private socket, which its file mode guards.
    pub(crate) async fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
        slot: Arc<Slot>,
        peer_refused: Option<&Failure>,
        access: Option<&Access>,
    ) -> HttpResponse {
        if request.uri().path() == HEALTH_PATH {
            let harness = HarnessStatus::from(self.registry.state.harness.status()).state;
            return json_response(&Health { status: "ok".into(), harness });
        }
        if let Some(failure) = peer_refused {
            let response = refuse(Refusal { status: StatusCode::FORBIDDEN, failure: failure.clone() });
            // A client that is cut off while it still sends never reads the reason.
            let mut body = Limited::new(request.into_body(), MAX_BODY_BYTES);
            while let Some(Ok(_)) = body.frame().await {}
            return response;
        }
        self.serve(request, slot, access).await.unwrap_or_else(refuse)
    }

    async fn serve(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        slot: Arc<Slot>,
        access: Option<&Access>,
    ) -> Result<HttpResponse, Refusal> {
        admit(&request, access)?;
        if request.uri().path() == METRICS_PATH {
            let text = metrics::render(&self.registry.state, &self.registry.times).await;
            return Ok(response(metrics::CONTENT_TYPE, text));
        }
        if access.is_some() {
            request.headers_mut().remove(CALLER_PATH_HEADER);
        }
        // Every reply is JSON, but rmcp insists that the client takes event streams too.
        let accept = HeaderValue::from_static("application/json, text/event-stream");
        request.headers_mut().insert(header::ACCEPT, accept);
        let (head, body) = request.into_parts();
        let (body, _room) = body::read(body, &self.room).await?;
        if let Err(failure) = json_limits::check(&body) {
            return tool_error(&body, &failure)
                .ok_or(Refusal { status: StatusCode::PAYLOAD_TOO_LARGE, failure });
        }
        let in_call = slot.begin_call();
        let (endpoint, request) = (self.clone(), Request::from_parts(head, Full::new(body)));
        let response = keep_alive::padded(Box::pin(async move { endpoint.mcp.handle(request).await })).await;
        // A long call goes on while its body is sent, so the body keeps the connection from being evicted.
        Ok(response.map(|body| body.inspect_frame(move |_| _ = &in_call).boxed_unsync()))
    }
}

fn admit(request: &Request<Incoming>, access: Option<&Access>) -> Result<(), Refusal> {
    if let Some(access) = access {
        access.check(request.headers())?;
    }
    let path = request.uri().path();
    if path.trim_end_matches('/') != PATH && path != METRICS_PATH {
        let failure = Failure::new(
            ErrorCode::NotFound,
            "unknown path",
            path,
            "nothing is served there",
            "use /mcp, /healthz or /metrics",
        );
        return Err(Refusal { status: StatusCode::NOT_FOUND, failure });
    }
    let size = request.body().size_hint().lower();
    if size > MAX_BODY_BYTES as u64 {
        return Err(body::too_large(size));
    }
    Ok(())
}

/// `failure` as a tool's result, if `body` is a tool call. On an HTTP error Hermes would hang.
fn tool_error(body: &[u8], failure: &Failure) -> Option<HttpResponse> {
    // Each type of id is tried by itself, since `RequestId` would first build whatever stands there.
    let id = match tool_call_id::<i64>(body) {
        Some(number) => RequestId::Number(number),
        None => RequestId::String(tool_call_id::<String>(body)?.into()),
    };
    let result = ServerResult::CallToolResult(registry::malformed_call(failure));
    Some(json_response(&ServerJsonRpcMessage::response(result, id)))
}

/// Reads only the id and the method, and skips all else without building it.
fn tool_call_id<Id: DeserializeOwned>(body: &[u8]) -> Option<Id> {
    #[derive(Deserialize)]
    struct Head<Id> {
        id: Id,
        method: String,
    }
    let Head { id, method } = serde_json::from_slice(body).ok()?;
    (method == "tools/call").then_some(id)
}

fn response(content_type: &'static str, body: String) -> HttpResponse {
    let mut response = Response::new(Full::from(body).boxed_unsync());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn json_response(body: &impl Serialize) -> HttpResponse {
    response("application/json", serde_json::to_string(body).unwrap_or_default())
}

fn refuse(Refusal { status, failure }: Refusal) -> HttpResponse {
    // Hermes shows nothing of a refusal, so the log is where its user finds the cause.
    tracing::warn!("refused a request: {}", failure.error.escape_debug());
    let mut response = json_response(&failure);
    *response.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
