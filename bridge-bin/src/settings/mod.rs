//! The settings: their keys and defaults.

mod load;
mod places;
mod secrets;
mod webhook;

use std::{
    num::{IntErrorKind, NonZeroU64, NonZeroUsize, ParseIntError},
    path::PathBuf,
    str::FromStr,
};

use bridge_core::SandboxMode;
use bridge_mcp::{AllowedHost, AllowedOrigin};
use bridge_tasks::ApprovalsMode;
use serde::{Deserialize, Deserializer, Serialize};

pub use load::Config;
pub use secrets::{AuthToken, Link};

/// The settings file. Serializing it hides the secrets.
#[derive(Clone, Hash, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub host: String,
    #[serde(deserialize_with = "number")]
    pub port: u16,
    pub http: bool,
    pub auth_token: AuthToken,
    #[serde(deserialize_with = "null_as_default")]
    pub allowed_hosts: Vec<AllowedHost>,
    #[serde(deserialize_with = "null_as_default")]
    pub allowed_origins: Vec<AllowedOrigin>,
    #[serde(deserialize_with = "null_as_default")]
    pub workspace_roots: Vec<PathBuf>,
    pub enable_fs_write: bool,
    #[serde(deserialize_with = "null_as_default")]
    pub deny_globs: Vec<String>,
    pub default_sandbox: Option<SandboxMode>,
    pub max_sandbox: SandboxMode,
    pub approvals_bridge: ApprovalsMode,
    #[serde(deserialize_with = "number")]
    pub approval_timeout_ms: NonZeroU64,
    #[serde(deserialize_with = "number")]
    pub question_timeout_ms: NonZeroU64,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub preset: Option<String>,
    #[serde(deserialize_with = "number")]
    pub max_agents: NonZeroUsize,
    #[serde(deserialize_with = "number")]
    pub max_queue: NonZeroUsize,
    #[serde(deserialize_with = "number")]
    pub task_ttl_ms: NonZeroU64,
    #[serde(deserialize_with = "number")]
    pub wait_ms: u64,
    #[serde(deserialize_with = "number")]
    pub task_timeout_ms: NonZeroU64,
    #[serde(deserialize_with = "number")]
    pub check_timeout_ms: NonZeroU64,
    #[serde(deserialize_with = "null_as_default")]
    pub webhooks: Vec<webhook::Webhook>,
    pub state_dir: Option<PathBuf>,
    #[serde(deserialize_with = "null_as_default")]
    pub harness: HarnessSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 8090,
            http: true,
            auth_token: AuthToken::default(),
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            workspace_roots: Vec::new(),
            enable_fs_write: false,
            deny_globs: Vec::new(),
            default_sandbox: None,
            max_sandbox: SandboxMode::DangerFullAccess,
            approvals_bridge: ApprovalsMode::Web,
            approval_timeout_ms: const { minutes(2) },
            question_timeout_ms: const { minutes(10) },
            provider: None,
            model: None,
            preset: None,
            max_agents: const { NonZeroUsize::new(8).unwrap() },
            max_queue: const { NonZeroUsize::new(1000).unwrap() },
            task_ttl_ms: const { minutes(30 * 24 * 60) },
            wait_ms: 50_000,
            task_timeout_ms: const { minutes(2 * 60) },
            check_timeout_ms: const { minutes(10) },
            webhooks: Vec::new(),
            state_dir: None,
            harness: HarnessSettings::default(),
        }
    }
}

const fn minutes(count: u64) -> NonZeroU64 {
    NonZeroU64::MIN.saturating_add(count * 60_000 - 1)
}

impl Settings {
    /// The tier of a task that names none. Unless it is set, it follows a lower ceiling down.
    pub fn default_sandbox(&self) -> SandboxMode {
        self.default_sandbox.unwrap_or(SandboxMode::WorkspaceWrite.min(self.max_sandbox))
    }
}

#[derive(Clone, Hash, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HarnessSettings {
    pub command: Option<PathBuf>,
    pub home: Option<PathBuf>,
    #[serde(deserialize_with = "null_as_default")]
    pub args: Vec<String>,
    pub url: Option<Link>,
    pub install: bool,
    #[serde(deserialize_with = "number")]
    pub max_idle_agents: NonZeroUsize,
}

impl Default for HarnessSettings {
    fn default() -> Self {
        Self {
            command: None,
            home: None,
            args: Vec::new(),
            url: None,
            install: true,
            max_idle_agents: const { NonZeroUsize::new(200).unwrap() },
        }
    }
}

/// A section or list whose lines are all commented out is null.
fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    value: D,
) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}

/// People and generators quote numbers.
fn number<'de, D: serde::Deserializer<'de>, T: FromStr<Err = ParseIntError>>(
    value: D,
) -> Result<T, D::Error> {
    String::deserialize(value)?.trim().replace('_', "").parse().map_err(|error: ParseIntError| {
        serde::de::Error::custom(match error.kind() {
            IntErrorKind::Zero => "it must be at least 1",
            IntErrorKind::PosOverflow => "it is too large",
            _ => "it must be a whole number, with no unit",
        })
    })
}
