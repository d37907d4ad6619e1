//! Joining a Harness that someone else runs.

use std::path::PathBuf;

use async_trait::async_trait;
use bridge_core::harness::{HarnessStatus, Instance, Unavailable};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    api::OpenError,
    blocking::blocking,
    connection::{Connection, Opened},
    listener,
    login_url::LoginUrl,
    plugin::{self, Plugin},
    source::Source,
    state_dir, version,
};

const COOKIE_FILE: &str = "cookie.json";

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
    async fn find_running(&mut self) -> Option<u32> {
        let address = LoginUrl::parse(&self.link).ok()?.address()?;
        blocking(move || listener::pid_at(&[address])).await
    }

    async fn connect(&mut self, status: &Mutex<HarnessStatus>) -> Result<Opened, Unavailable> {
        let link = LoginUrl::parse(&self.link)?;
        let origin = link.to_string();
        let (plugin, file) = (self.plugin.clone(), self.state_dir.join(COOKIE_FILE));
        let stored = blocking(move || plugin.write().map(|_| state_dir::read_json::<Login>(&file))).await?;
        let cookie =
            stored.filter(|login| login.origin == origin).and_then(|login| login.cookie.parse().ok());
        let opened = Connection::open(&link, cookie, &self.plugin).await;
        // The pid is needed even if the login failed, since its agents can still reach this process.
        let pid = blocking(move || listener::pid_at(&link.resolve())).await;
        status.lock().pid = pid;
        let opened = opened.map_err(|error| self.explain(error, origin.clone()))?;
        let cookie = String::from_utf8_lossy(opened.connection.api.cookie.as_bytes()).into_owned();
        let file = self.state_dir.join(COOKIE_FILE);
        blocking(move || state_dir::write_json(&file, &Login { origin, cookie })).await?;
        Ok(opened)
    }
}

impl Attached {
    fn explain(&self, error: OpenError, origin: String) -> Unavailable {
        let start_command = self.plugin.start_command();
        match error {
            OpenError::Denied => Unavailable::LoginRefused(origin),
            OpenError::Unreachable(cause) => Unavailable::Unreachable { origin, start_command, cause },
            OpenError::PluginMissing => Unavailable::PluginMissing { origin, start_command },
            OpenError::TooOld(version) => {
                version::too_old(Instance::Attached { origin, start_command }, version)
            }
            OpenError::PluginFaulty(fault) => {
                plugin::cannot_confine(Instance::Attached { origin, start_command }, fault)
            }
        }
    }
}
