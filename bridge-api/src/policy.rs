//! The tier of a session, as callers see it.

use std::path::PathBuf;

use bridge_core::{SandboxMode, SessionId};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// The tier of a session, or of a new task.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// The session, if one was asked about.
    pub session_id: Option<SessionId>,
    /// Its tier; `None` if that is one that this version does not know.
    pub sandbox_mode: Option<SandboxMode>,
    /// Where the tier comes from.
    pub source: PolicySource,
    /// The folder that the tier is about.
    pub workspace_root: PathBuf,
    /// Harness's name for when the agent may ask to leave its sandbox.
    pub approval_policy: String,
    /// The widest tier that the bridge allows.
    pub max_sandbox: SandboxMode,
}

/// Where a tier comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PolicySource {
    /// The session began with it.
    Default,
    /// It was set later.
    Override,
}
