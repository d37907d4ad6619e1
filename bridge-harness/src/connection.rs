//! One login to one Harness process: its unary calls and its socket.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use bridge_core::{HarnessError, harness::Result};
use reqwest::{
    Client, StatusCode,
    header::{COOKIE, HeaderValue, SET_COOKIE},
    redirect,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite;
use tokio_util::sync::CancellationToken;

use crate::{
    agents::Agents,
    link::Link,
    plugin::{Greeting, Plugin},
    socket::{self, Pump, Socket},
    tool_names::ToolNames,
    version::{self, Version},
    wire::{self, RemoteError},
};

/// The longest wait for a reply. Loading a large session is the slowest call.
pub(crate) const CALL_LIMIT: Duration = Duration::from_secs(120);
const DIAL_LIMIT: Duration = Duration::from_secs(3);
const LOGIN_LIMIT: Duration = Duration::from_secs(15);
/// A Harness that is starting takes logins a moment before all of its calls exist.
const BOOT_LAG: Duration = Duration::from_secs(1);
/// Node closes an idle connection after 5 s, and a call sent at that moment would be lost.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

pub(crate) struct Connection {
    pub link: Link,
    pub api: Api,
    pub socket: Socket,
    /// Our name on `$events`.
    pub client_id: String,
    pub version: Version,
    pub agents: Agents,
    pub tool_names: ToolNames,
    /// What this Harness runs and reads for every agent.
    pub agent_files: Vec<PathBuf>,
    /// Set if its Harness is to be replaced once the connection ends.
    pub retired: AtomicBool,
}

/// A connection, and the pump that must run for it to work.
pub(crate) type Opened = (Arc<Connection>, Pump);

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

/// Makes unary calls.
pub(crate) struct Api {
    http: Client,
    origin: String,
    pub cookie: HeaderValue,
    /// Cancelled once the connection is of no more use.
    pub lost: CancellationToken,
}

/// How a unary call went.
pub(crate) enum Sent<T> {
    Done(Result<T>),
    /// It never reached Harness's handler, so it is safe to send again.
    Undelivered(String),
}

impl Connection {
    /// Logs in by the link's token, or else by the cookie of an earlier login.
    pub async fn open(
        link: &Link,
        kept: Option<HeaderValue>,
        plugin: &Plugin,
    ) -> std::result::Result<Opened, OpenError> {
        let attempt = async || {
            let opened = timeout(LOGIN_LIMIT, Self::log_in(link, kept.clone(), plugin)).await;
            opened.unwrap_or_else(|_| Err(OpenError::Unreachable("it does not answer".into())))
        };
        match attempt().await {
            Err(OpenError::TooOld(_) | OpenError::PluginMissing) => sleep(BOOT_LAG).await,
            opened => return opened,
        }
        attempt().await
    }

    async fn log_in(
        link: &Link,
        kept: Option<HeaderValue>,
        plugin: &Plugin,
    ) -> std::result::Result<Opened, OpenError> {
        let http = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .tcp_nodelay(true)
            .connect_timeout(DIAL_LIMIT)
            .pool_idle_timeout(KEEP_ALIVE)
            .timeout(CALL_LIMIT)
            .build()
            .map_err(|error| OpenError::Unreachable(cause(error)))?;
        let reply = http.get(link.reveal()).send().await.map_err(cause).map_err(OpenError::Unreachable)?;
        let fresh = reply.headers().get_all(SET_COOKIE).iter().find_map(|header| {
            header.to_str().ok()?.split(';').next().filter(|pair| pair.starts_with("dsh-auth"))?.parse().ok()
        });
        let mut cookie: HeaderValue = fresh.or(kept).ok_or_else(|| turned_away(reply.status()))?;
        cookie.set_sensitive(true);

        let (socket, mut pump) =
            socket::connect(link, cookie.clone()).await.map_err(|error| match error {
                tungstenite::Error::Http(reply) => turned_away(reply.status()),
                error => OpenError::Unreachable(wire::root_cause(&error)),
            })?;
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Ready {
            client_id: String,
        }
        let unusable = |error: HarnessError| OpenError::Unreachable(error.to_string());
        let api = Api { http, origin: link.to_string(), cookie, lost: CancellationToken::new() };
        let version = Version::detect(&api).await.map_err(unusable)?;
        if let Some(name) = version.name().filter(|name| version::is_too_old(name)) {
            return Err(OpenError::TooOld(name));
        }
        let unusable = |error| unusable(version.explain(error));
        let agent_files = match plugin.greet(&api).await.map_err(unusable)? {
            Greeting::Ready(files) => files,
            Greeting::Missing => return Err(OpenError::PluginMissing),
            Greeting::Faulty(fault) => return Err(OpenError::PluginFaulty(fault)),
        };
        let ready = pump.next_event().await.map_err(HarnessError::Disconnected).map_err(unusable)?;
        let Ready { client_id } = wire::parse("$events", ready.get()).map_err(unusable)?;
        let (agents, tool_names, retired) = Default::default();
        Ok((
            Arc::new(Self {
                link: link.clone(),
                api,
                socket,
                client_id,
                version,
                agents,
                tool_names,
                agent_files,
                retired,
            }),
            pump,
        ))
    }

    /// Gives the outcome of a request on `$events`.
    pub async fn settle(&self, event_id: &str, outcome: Value) -> Result<()> {
        let args = json!({"clientId": self.client_id, "eventId": event_id, "outcome": outcome});
        let settled = self.api.call::<serde::de::IgnoredAny>("$events/result", &args).await;
        settled.map(drop).map_err(|error| self.version.explain(error))
    }
}

impl Api {
    pub async fn call<T: DeserializeOwned>(&self, method: &str, args: &Value) -> Result<T> {
        match self.send(method, args).await {
            Sent::Done(result) => result,
            Sent::Undelivered(cause) => Err(HarnessError::Disconnected(cause)),
        }
    }

    pub async fn send<T: DeserializeOwned>(&self, method: &str, args: &Value) -> Sent<T> {
        let body =
            json!({"type": "client-request", "rpcId": "1", "method": method, "payload": {"args": args}});
        let request = self.http.post(format!("{}/api/{method}", self.origin));
        let undelivered = match request.header(COOKIE, &self.cookie).json(&body).send().await {
            Ok(reply) if reply.status() == StatusCode::UNAUTHORIZED => "the login has lapsed".into(),
            Ok(reply) => return Sent::Done(read(method, args, reply).await),
            Err(error) if error.is_connect() => cause(error),
            Err(error) => return Sent::Done(Err(HarnessError::Disconnected(cause(error)))),
        };
        self.lost.cancel();
        Sent::Undelivered(undelivered)
    }
}

async fn read<T: DeserializeOwned>(method: &str, args: &Value, reply: reqwest::Response) -> Result<T> {
    #[derive(Deserialize)]
    struct Reply<'a> {
        #[serde(borrow)]
        result: Outcome<'a>,
    }
    #[derive(Deserialize)]
    struct Outcome<'a> {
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
    let text = reply.text().await.map_err(|error| HarnessError::Disconnected(cause(error)))?;
    match wire::parse::<Reply>(method, &text)?.result {
        Outcome { ok: true, value, .. } => wire::parse(method, value.map_or("null", RawValue::get)),
        Outcome { error, .. } => Err(error.of(method, wire::session_in(args))),
    }
}

fn turned_away(status: StatusCode) -> OpenError {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => OpenError::Denied,
        status => OpenError::Unreachable(format!("it answers {status}, which `dsh web` would not")),
    }
}

/// The URL is left out, since the login's holds the token.
fn cause(error: reqwest::Error) -> String {
    wire::root_cause(&error.without_url())
}
