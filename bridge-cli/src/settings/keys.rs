//! The keys of the settings file, and their defaults. Their doc comments are the reference of the settings.

use std::{
    num::{IntErrorKind, NonZeroU64, NonZeroUsize, ParseIntError},
    path::PathBuf,
    str::FromStr,
};

use bridge_api::ApprovalsMode;
use bridge_core::{Prices, SandboxMode};
use bridge_mcp::{AllowedHost, AllowedOrigin};
use bridge_sandbox::Host;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    secrets::{AuthToken, SecretUrl},
    webhook::Webhook,
};

/// The settings file. Serializing it hides the secrets.
#[derive(Clone, Hash, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// The address to listen on.
    pub host: String,
    /// 0 picks a free one.
    #[serde(deserialize_with = "number")]
    pub port: u16,
    /// With false, only `stdio` and the command line can reach the bridge.
    pub http: bool,
    /// The bearer token. By default it is generated, and kept in the file `token` in the state folder.
    #[schemars(with = "String")]
    pub auth_token: AuthToken,
    /// `Host` values to accept besides loopback.
    #[serde(deserialize_with = "null_as_default")]
    #[schemars(with = "Vec<String>")]
    pub allowed_hosts: Vec<AllowedHost>,
    /// `Origin` values to accept besides loopback.
    #[serde(deserialize_with = "null_as_default")]
    #[schemars(with = "Vec<String>")]
    pub allowed_origins: Vec<AllowedOrigin>,
    /// If set, tasks and the file tools work only inside these folders. The first is the default folder.
    #[serde(deserialize_with = "null_as_default")]
    pub workspace_roots: Vec<PathBuf>,
    /// Offer `fs_write`.
    pub enable_fs_write: bool,
    /// More names for the file tools to hide and refuse.
    #[serde(deserialize_with = "null_as_default")]
    pub deny_globs: Vec<String>,
    /// The tier of a task that names none. By default `workspace-write`, or a lower `maxSandbox`.
    pub default_sandbox: Option<SandboxMode>,
    /// The widest tier. It binds tasks, `set_policy`, continued sessions and escalations.
    pub max_sandbox: SandboxMode,
    /// `web` relays the requests of every session, `builtin` those of the bridge's tasks, and `off` refuses the tasks' at once.
    pub approvals_bridge: ApprovalsMode,
    /// When a task's unanswered approval is rejected.
    #[serde(deserialize_with = "number")]
    pub approval_timeout_ms: NonZeroU64,
    /// When a task's unanswered question is declined.
    #[serde(deserialize_with = "number")]
    pub question_timeout_ms: NonZeroU64,
    /// By default Harness's own.
    #[serde(deserialize_with = "empty_as_unset")]
    pub provider: Option<String>,
    /// `provider/model`, or a model id. By default Harness's own.
    #[serde(deserialize_with = "empty_as_unset")]
    pub model: Option<String>,
    /// By default Harness's own. `preset_set` overrides it.
    #[serde(deserialize_with = "empty_as_unset")]
    pub preset: Option<String>,
    /// A session whose context has more tokens is not reused unasked.
    #[serde(deserialize_with = "number")]
    pub max_reused_tokens: u64,
    /// What a million tokens cost.
    #[serde(deserialize_with = "null_as_default")]
    pub prices: Prices,
    /// How many tasks run at once.
    #[serde(deserialize_with = "number")]
    pub max_agents: NonZeroUsize,
    /// How many tasks may be unfinished.
    #[serde(deserialize_with = "number")]
    pub max_queue: NonZeroUsize,
    /// How long a task is kept after its end, or its last apply or undo. One with an unapplied worktree stays.
    #[serde(deserialize_with = "number")]
    pub task_ttl_ms: NonZeroU64,
    /// The default wait of `agent_run` and `task_wait`, at most an hour.
    #[serde(deserialize_with = "number")]
    pub wait_ms: u64,
    /// The time budget of a task that names none.
    #[serde(deserialize_with = "number")]
    pub task_timeout_ms: NonZeroU64,
    /// How long each check may run.
    #[serde(deserialize_with = "number")]
    pub check_timeout_ms: NonZeroU64,
    /// Receivers of signed events. See [Hermes](HERMES.md#waking-hermes).
    #[serde(deserialize_with = "null_as_default")]
    pub webhooks: Vec<Webhook>,
    /// By default `~/.local/state/hermes-dsh-bridge`.
    pub state_dir: Option<PathBuf>,
    /// Which Harness to use, and how to start it.
    #[serde(deserialize_with = "null_as_default")]
    pub harness: HarnessSettings,
    /// What every task's sandbox lets in.
    #[serde(deserialize_with = "null_as_default")]
    pub agent: AgentSettings,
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
            approval_timeout_ms: const { minutes(10) },
            question_timeout_ms: const { minutes(10) },
            provider: None,
            model: None,
            preset: None,
            max_reused_tokens: 64_000,
            prices: Prices::default(),
            max_agents: const { NonZeroUsize::new(8).unwrap() },
            max_queue: const { NonZeroUsize::new(1000).unwrap() },
            task_ttl_ms: const { minutes(30 * 24 * 60) },
            wait_ms: 50_000,
            task_timeout_ms: const { minutes(2 * 60) },
            check_timeout_ms: const { minutes(10) },
            webhooks: Vec::new(),
            state_dir: None,
            harness: HarnessSettings::default(),
            agent: AgentSettings::default(),
        }
    }
}

const fn minutes(count: u64) -> NonZeroU64 {
    match NonZeroU64::new(count * 60_000) {
        Some(millis) => millis,
        None => panic!("a time limit must not be zero"),
    }
}

impl Settings {
    /// The tier of a task that names none. Unless it is set, it follows a lower ceiling down.
    pub fn default_sandbox(&self) -> SandboxMode {
        self.default_sandbox.unwrap_or(SandboxMode::WorkspaceWrite.min(self.max_sandbox))
    }
}

/// The section `harness`.
#[derive(Clone, Hash, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HarnessSettings {
    /// By default the `dsh` on `PATH`. It must be 0.2.1 or later.
    pub command: Option<PathBuf>,
    /// By default `$DSH_HOME`, else `~/.dsh`. One that a [0.1.x uses](COMPATIBILITY.md#the-home-of-an-older-harness) is only read.
    pub home: Option<PathBuf>,
    /// More arguments for `dsh web`. Put no secret here.
    #[serde(deserialize_with = "null_as_default")]
    pub args: Vec<String>,
    /// Attach to a running Harness, by the link that `dsh web` prints. It needs the [patch](COMPATIBILITY.md#attaching).
    #[schemars(with = "Option<String>")]
    pub url: Option<SecretUrl>,
    /// With no `dsh` found, or one that is too old, install the makers' package 0.2.1rc2 under the state folder.
    pub install: bool,
    /// With this many idle agents, a managed Harness is restarted at the next moment when no task runs. That ends the agents' background jobs.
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

/// The section `agent`.
#[derive(Clone, Hash, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    /// More paths that every task may read. They may name a credential file. Protected folders stay closed.
    #[serde(deserialize_with = "null_as_default")]
    pub read: Vec<PathBuf>,
    /// More paths that every task may write, except at `read-only`.
    #[serde(deserialize_with = "null_as_default")]
    pub write: Vec<PathBuf>,
    /// Unix sockets of this machine that every task may connect to.
    #[serde(deserialize_with = "null_as_default")]
    pub sockets: Vec<PathBuf>,
    /// The [hosts](SANDBOX.md#the-network) that every task may reach. `[]` is no network.
    #[serde(deserialize_with = "null_as_default")]
    #[schemars(with = "Vec<String>")]
    pub hosts: Vec<Host>,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self { read: Vec::new(), write: Vec::new(), sockets: Vec::new(), hosts: vec![Host::DEVELOPMENT] }
    }
}

/// A section or list whose lines are all commented out is null.
fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    value: D,
) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}

/// The Node plugin writes a name that is not set as `''`.
fn empty_as_unset<'de, D: Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(value)?.filter(|name| !name.trim().is_empty()))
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
