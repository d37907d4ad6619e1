//! One HTTP request: access, then stateless MCP.

use std::{convert::Infallible, sync::Arc};

use bridge_core::Failure;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited, combinators::UnsyncBoxBody};
use hyper::body::{Body, Incoming};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde_json::json;

use crate::{Access, Bridge, keep_alive, metrics, registry::Registry, tools};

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
            mcp: StreamableHttpService::new(move || Ok(registry.clone()), Arc::default(), config),
        }
    }

    /// `barred` is why the connection's peer is refused, if it is.
    /// `access` is `None` on the private socket, which its file mode guards.
    pub(crate) async fn handle(
        self: Arc<Self>,
        mut request: Request<Incoming>,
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
            // Hermes shows nothing of a refusal, so the log is where its user finds the cause.
            tracing::warn!("refused a request: {}", failure.error.escape_debug());
            if barred.is_some() {
                // A client that is cut off while it still sends never reads the reason.
                let mut body = Limited::new(request.into_body(), MAX_BODY_BYTES);
                while let Some(Ok(_)) = body.frame().await {}
            }
            return refusal(status, &failure);
        }
        if request.uri().path() == METRICS_PATH {
            return plain(metrics::CONTENT_TYPE, metrics::render(bridge, &self.registry.times));
        }
        // Every reply is JSON, but rmcp insists that the client takes event streams too.
        let accept = HeaderValue::from_static("application/json, text/event-stream");
        request.headers_mut().insert(header::ACCEPT, accept);
        keep_alive::padded(Box::pin(async move { self.mcp.handle(request).await })).await
    }
}

fn admit(request: &Request<Incoming>, access: Option<&Access>) -> Result<(), (StatusCode, Failure)> {
    access.map_or(Ok(()), |access| access.check(request.headers()))?;
    let path = request.uri().path();
    if path.trim_end_matches('/') != PATH && path != METRICS_PATH {
        let failure = Failure::new(
            "not-found",
            "unknown path",
            path,
            "nothing is served there",
            "use /mcp, /healthz or /metrics",
        );
        return Err((StatusCode::NOT_FOUND, failure));
    }
    let size = request.body().size_hint().lower();
    if size > MAX_BODY_BYTES as u64 {
        let size = format_args!("{size} bytes");
        let failure =
            Failure::new("too-large", "request too large", size, "the limit is 32 MiB", "send less");
        return Err((StatusCode::PAYLOAD_TOO_LARGE, failure));
    }
    Ok(())
}

fn plain(content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(Full::from(body).boxed_unsync());
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

fn refusal(status: StatusCode, failure: &Failure) -> Reply {
    let mut reply = plain(JSON, json!(failure).to_string());
    *reply.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        reply.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    reply
}
