//! Joining a Harness that someone else runs.

use std::path::PathBuf;

use async_trait::async_trait;
use bridge_core::{ErrorCode, Failure, harness::HarnessStatus};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    connection::{Connection, OpenError, Opened},
    link::Link,
    listener,
    plugin::{self, Plugin},
    state_dir,
    supervisor::Source,
    version::{self, MINIMUM_VERSION},
};

/// The code of the one failure that may pass by itself.
pub(crate) const UNREACHABLE: ErrorCode = ErrorCode::HarnessUnreachable;
const OR_MANAGED: &str = "or remove harness.url to let the bridge start its own";

pub(crate) struct Attached {
    pub link: String,
    pub state_dir: PathBuf,
    pub plugin: Plugin,
}

/// A link's token dies with its process, but the cookie that it gave does not.
#[derive(Serialize, Deserialize)]
struct Login {
    origin: String,
    cookie: String,
}

#[async_trait]
impl Source for Attached {
    fn first_pid(&self) -> Option<u32> {
        listener::pid_at(&[Link::parse(&self.link).ok()?.address()?])
    }

    async fn connect(&mut self, status: &Mutex<HarnessStatus>) -> Result<Opened, Failure> {
        let link = Link::parse(&self.link)?;
        let origin = link.to_string();
        self.plugin.write()?;
        let file = self.state_dir.join("cookie.json");
        let kept = state_dir::read_json::<Login>(&file).filter(|login| login.origin == origin);
        let kept = kept.and_then(|login| login.cookie.parse().ok());
        let opened = Connection::open(&link, kept, &self.plugin).await;
        // Also if the login failed: its agents can still reach the bridge.
        let target = link.clone();
        let pid = tokio::task::spawn_blocking(move || listener::pid_at(&target.resolve())).await;
        status.lock().pid = pid.ok().flatten();
        let start = self.plugin.start_command();
        let opened = opened.map_err(|error| match error {
            OpenError::Denied => Failure::new(
                ErrorCode::HarnessLogin,
                "cannot log in to Harness",
                &link,
                "it does not accept the link, whose token is new at each of its starts",
                "set harness.url to the link that the running `dsh web` printed",
            ),
            OpenError::Unreachable(cause) => Failure::new(
                UNREACHABLE,
                "cannot reach Harness",
                &link,
                cause,
                format_args!("start `{start}` there, {OR_MANAGED}"),
            ),
            OpenError::TooOld(name) => version::too_old(
                &link,
                &name,
                format_args!("upgrade it to {MINIMUM_VERSION} and start it as `{start}`, {OR_MANAGED}"),
            ),
            OpenError::PluginFaulty(fault) => plugin::cannot_confine(&link, &fault),
            OpenError::PluginMissing => Failure::new(
                ErrorCode::PluginNeeded,
                "cannot use Harness",
                &link,
                "it lacks this bridge's plugin",
                format_args!("stop it and start it as `{start}`, {OR_MANAGED}"),
            ),
        })?;
        let cookie = String::from_utf8_lossy(opened.0.api.cookie.as_bytes()).into_owned();
        state_dir::write_json(&file, &Login { origin, cookie })?;
        Ok(opened)
    }
}
