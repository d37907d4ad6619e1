//! One login to one Harness process: its unary calls and its socket.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use bridge_core::{HarnessError, harness::Result};
use http::HeaderValue;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite;

use crate::{
    api::{Api, OpenError},
    loaded_agents::LoadedAgents,
    login_url::LoginUrl,
    plugin::{Greeting, Plugin},
    socket::{self, Pump, Socket},
    tool_names::ToolNames,
    version::{self, Version},
    wire,
};

const LOGIN_LIMIT: Duration = Duration::from_secs(15);
/// A Harness that is starting takes logins a moment before all of its calls exist.
const BOOT_LAG: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    pub link: LoginUrl,
    pub api: Api,
    pub socket: Socket,
    /// Our name on `$events`.
    pub client_id: String,
    pub version: Version,
    pub agents: LoadedAgents,
    pub tool_names: ToolNames,
    /// What this Harness runs and reads for every agent.
    pub agent_files: Vec<PathBuf>,
    /// Set if its Harness is to be replaced once the connection ends.
    pub retired: AtomicBool,
}

/// A connection, and the pump that must run for it to work.
pub(crate) struct Opened {
    pub connection: Arc<Connection>,
    pub pump: Pump,
}

impl Connection {
    /// Logs in by the link's token, or else by the cookie of an earlier login.
    pub async fn open(
        link: &LoginUrl,
        stored_cookie: Option<HeaderValue>,
        plugin: &Plugin,
    ) -> std::result::Result<Opened, OpenError> {
        let attempt = async || {
            let opened = timeout(LOGIN_LIMIT, Self::open_once(link, stored_cookie.clone(), plugin)).await;
            opened.unwrap_or_else(|_| Err(OpenError::Unreachable("it does not answer".into())))
        };
        match attempt().await {
            Err(OpenError::TooOld(_) | OpenError::PluginMissing) => sleep(BOOT_LAG).await,
            opened => return opened,
        }
        attempt().await
    }

    async fn open_once(
        link: &LoginUrl,
        stored_cookie: Option<HeaderValue>,
        plugin: &Plugin,
    ) -> std::result::Result<Opened, OpenError> {
        let api = Api::log_in(link, stored_cookie).await?;
        let (socket, mut pump) =
            socket::connect(link, api.cookie.clone()).await.map_err(|error| match error {
                tungstenite::Error::Http(reply) => OpenError::from_status(reply.status()),
                error => OpenError::unreachable(error),
            })?;
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Ready {
            client_id: String,
        }
        let unusable = |error: HarnessError| OpenError::Unreachable(error.to_string());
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
        let connection = Self {
            link: link.clone(),
            api,
            socket,
            client_id,
            version,
            agents: LoadedAgents::default(),
            tool_names: ToolNames::default(),
            agent_files,
            retired: AtomicBool::new(false),
        };
        Ok(Opened { connection: Arc::new(connection), pump })
    }

    /// Answers a request that came on `$events`.
    pub async fn answer(&self, event_id: &str, outcome: Value) -> Result<()> {
        let args = json!({"clientId": self.client_id, "eventId": event_id, "outcome": outcome});
        let answered = self.api.call::<serde::de::IgnoredAny>("$events/result", &args).await;
        answered.map(drop).map_err(|error| self.version.explain(error))
    }
}
