//! Tools for tiers and presets.

use bridge_core::{SandboxMode, SessionId, harness::Preset};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// Asks for the tier of a session, or of new tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyGet {
    pub session_id: Option<SessionId>,
}

/// Changes a session's tier.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SetPolicy {
    pub session_id: SessionId,
    pub mode: SandboxMode,
}

/// The tier that a session now has.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetPolicyReply {
    pub ok: bool,
    pub session_id: SessionId,
    pub sandbox_mode: SandboxMode,
}

/// Asks for Harness's presets.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PresetList {}

/// Harness's presets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PresetListReply {
    /// The one that new tasks get.
    pub default: String,
    pub presets: Vec<Preset>,
}

/// Asks for the preset of a session, or of new tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PresetGet {
    pub session_id: Option<SessionId>,
}

/// A preset, and who chose it.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PresetGetReply {
    pub preset: Option<String>,
    /// `session`, `preset_set`, `settings` or `harness`.
    pub source: String,
}

/// Sets the preset of new tasks, or of a blank session.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PresetSet {
    pub preset_id: String,
    pub scope: Option<PresetScope>,
    pub session_id: Option<SessionId>,
}

/// What a preset is set for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(description = "")]
pub enum PresetScope {
    NewDefault,
    Session,
}

/// The preset that was set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PresetSetReply {
    pub ok: bool,
    pub scope: PresetScope,
    pub preset: String,
}
