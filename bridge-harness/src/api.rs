//! Harness's HTTP side: the login, and the unary calls.

use std::time::Duration;

use bridge_core::{HarnessError, harness::Result};
use bytes::Bytes;
use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{CONTENT_TYPE, COOKIE, SET_COOKIE},
};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    login_url::LoginUrl,
    wire::{self, CALL_LIMIT, RemoteError},
};

const DIAL_LIMIT: Duration = Duration::from_secs(3);
/// Node closes an idle connection after 5 s, and a call sent at that moment would be lost.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

/// Makes unary calls. It uses no proxy and follows no redirect.
pub(crate) struct Api {
    http: Client<HttpConnector, Full<Bytes>>,
    origin: String,
    pub cookie: HeaderValue,
    /// Cancelled once the connection is of no more use.
    pub lost: CancellationToken,
}

/// Why no connection was made.
pub(crate) enum OpenError {
    /// Harness took neither the token nor the cookie.
    Denied,
    Unreachable(String),
    /// It has this version.
    TooOld(String),
    PluginMissing,
    /// The plugin cannot confine it, for this reason.
    PluginFaulty(String),
}

impl OpenError {
    /// What it means that a login was answered with `status`.
    pub fn from_status(status: StatusCode) -> Self {
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Self::Denied,
            status => Self::Unreachable(format!("it answers {status}, which `dsh web` would not")),
        }
    }

    pub fn unreachable(error: impl std::error::Error) -> Self {
        Self::Unreachable(wire::root_cause(&error))
    }
}

/// How a unary call went.
pub(crate) enum Sent<T> {
    Done(Result<T>),
    /// It never reached Harness's handler, so it is safe to send again.
    Undelivered(String),
}

impl Api {
    /// Trades the link's token for a cookie, or else uses the `stored` one of an earlier login.
    pub async fn log_in(
        link: &LoginUrl,
        stored: Option<HeaderValue>,
    ) -> std::result::Result<Self, OpenError> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(DIAL_LIMIT));
        let http = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(KEEP_ALIVE)
            .build(connector);
        let uri = link.reveal().parse().map_err(OpenError::unreachable)?;
        let reply = http.get(uri).await.map_err(OpenError::unreachable)?;
        let fresh = reply.headers().get_all(SET_COOKIE).iter().find_map(|header| {
            header.to_str().ok()?.split(';').next().filter(|pair| pair.starts_with("dsh-auth"))?.parse().ok()
        });
        let mut cookie: HeaderValue =
            fresh.or(stored).ok_or_else(|| OpenError::from_status(reply.status()))?;
        cookie.set_sensitive(true);
        Ok(Self { http, origin: link.to_string(), cookie, lost: CancellationToken::new() })
    }

    pub async fn call<T: DeserializeOwned>(&self, method: &str, args: &Value) -> Result<T> {
        match self.send(method, args).await {
            Sent::Done(result) => result,
            Sent::Undelivered(cause) => Err(HarnessError::Disconnected(cause)),
        }
    }

    pub async fn send<T: DeserializeOwned>(&self, method: &str, args: &Value) -> Sent<T> {
        let sent = timeout(CALL_LIMIT, self.post(method, args)).await;
        sent.unwrap_or_else(|_| Sent::Done(Err(HarnessError::Disconnected("operation timed out".into()))))
    }

    async fn post<T: DeserializeOwned>(&self, method: &str, args: &Value) -> Sent<T> {
        let body =
            json!({"type": "client-request", "rpcId": "1", "method": method, "payload": {"args": args}});
        let request = Request::post(format!("{}/api/{method}", self.origin))
            .header(COOKIE, &self.cookie)
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string().into());
        let request = match request {
            Ok(request) => request,
            Err(error) => return Sent::Done(Err(disconnected(error))),
        };
        let cause = match self.http.request(request).await {
            Ok(reply) if reply.status() == StatusCode::UNAUTHORIZED => "the login has lapsed".into(),
            Ok(reply) => return Sent::Done(read(method, args, reply).await),
            Err(error) if error.is_connect() => wire::root_cause(&error),
            Err(error) => return Sent::Done(Err(disconnected(error))),
        };
        self.lost.cancel();
        Sent::Undelivered(cause)
    }
}

async fn read<T: DeserializeOwned>(method: &str, args: &Value, reply: Response<Incoming>) -> Result<T> {
    #[derive(Deserialize)]
    struct Reply<'a> {
        #[serde(borrow)]
        result: CallResult<'a>,
    }
    #[derive(Deserialize)]
    struct CallResult<'a> {
        ok: bool,
        #[serde(borrow)]
        value: Option<&'a RawValue>,
        #[serde(default)]
        error: RemoteError,
    }
    let status = reply.status();
    if !status.is_success() {
        return Err(wire::refused(method, &format!("http/{}", status.as_u16()), status.to_string()));
    }
    let body = reply.into_body().collect().await.map_err(disconnected)?.to_bytes();
    let text = String::from_utf8_lossy(&body);
    match wire::parse::<Reply>(method, &text)?.result {
        CallResult { ok: true, value, .. } => wire::parse(method, value.map_or("null", RawValue::get)),
        CallResult { error, .. } => Err(error.into_error(method, wire::session_in(args))),
    }
}

fn disconnected(error: impl std::error::Error) -> HarnessError {
    HarnessError::Disconnected(wire::root_cause(&error))
}
