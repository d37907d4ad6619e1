//! Tools that ask or change Harness itself.

use std::path::PathBuf;

use bridge_core::SessionId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Asks which tools an agent has.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct HarnessListTools {
    /// Default: that of new tasks.
    pub preset: Option<String>,
}

/// The names of the tools that an agent with a preset has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentTools {
    pub tools: Vec<String>,
    pub preset: String,
}

/// Sets a session's title.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RenameSession {
    pub session_id: SessionId,
    pub title: String,
}

/// A session's title, as Harness stored it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RenameReply {
    pub ok: bool,
    pub session_id: SessionId,
    pub title: String,
}

/// Files a session under a workspace of Harness's Web UI.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttachSession {
    pub session_id: SessionId,
    /// Default: the session's folder.
    pub path: Option<PathBuf>,
}

/// The workspace that a session is now in.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttachReply {
    pub session_id: SessionId,
    pub workspace_id: String,
    pub workspace_path: PathBuf,
    pub attached: bool,
}
