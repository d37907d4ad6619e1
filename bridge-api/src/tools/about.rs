//! Tools about the bridge itself.

use std::collections::BTreeSet;

use bridge_core::harness::{HarnessMode, HarnessState};
use bridge_core::{SandboxMode, harness};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::ApprovalsMode;

/// The request of `echo`, and its reply.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Echo {
    pub text: String,
}

/// Asks for the settings. The reply has the keys of the settings file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ConfigGet {}

/// Asks how the server and Harness are doing.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StatusGet {}

/// How the server and Harness are doing.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerStatus {
    pub version: String,
    pub uptime_sec: u64,
    /// The provider of a task that names no model.
    pub provider: Option<String>,
    /// The model of a task that names none.
    pub model: Option<String>,
    /// The preset of a task that names none.
    pub preset: Option<String>,
    /// `None` while Harness cannot be asked.
    pub has_api_key: Option<bool>,
    /// The providers that have a key.
    pub providers: Option<BTreeSet<String>>,
    /// Tasks that have an agent.
    pub agents_live: usize,
    /// Tasks that have not ended.
    pub queue_active: usize,
    /// The worktrees of ended tasks, if there are any. They stay until they are applied or discarded.
    pub unapplied_worktrees: Option<UnappliedWorktrees>,
    pub sandbox_policy: SandboxPolicy,
    pub harness: HarnessStatus,
}

/// How many worktrees wait for an apply or a discard, and which has waited longest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnappliedWorktrees {
    pub count: usize,
    pub oldest: bridge_core::TaskId,
    pub oldest_hours: u64,
}

/// The default tier, and how requests to leave it are handled.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SandboxPolicy {
    pub default_mode: SandboxMode,
    pub bridge: ApprovalsMode,
    pub pending_approvals: usize,
}

/// How the bridge stands with Harness.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HarnessStatus {
    pub state: HarnessState,
    pub version: Option<String>,
    pub mode: HarnessMode,
    pub pid: Option<u32>,
    /// Why it is down.
    pub error: Option<String>,
    /// Why it is another program, or runs on another home, than the user's own.
    pub warning: Option<String>,
}

impl From<harness::HarnessStatus> for HarnessStatus {
    fn from(status: harness::HarnessStatus) -> Self {
        Self {
            state: status.state,
            version: status.version,
            mode: status.mode,
            pid: status.pid,
            error: status.error,
            warning: status.warning,
        }
    }
}

/// The reply of `/healthz`. It needs no token, so it says no more than this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Health {
    /// Always `ok`: the bridge is healthy even while Harness is down.
    pub status: String,
    pub harness: HarnessState,
}
