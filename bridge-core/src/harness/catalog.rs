//! What Harness offers: presets, models and tools.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Result;
use crate::ModelId;

/// Lists what a session can be given.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// The agent presets.
    async fn presets(&self) -> Result<Presets>;

    /// The models that can be selected.
    async fn models(&self) -> Result<Models>;

    /// The names of the tools that an agent with this preset has.
    async fn tool_names(&self, preset: &str) -> Result<Vec<String>>;
}

/// Harness's agent presets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Presets {
    /// The id of the one that a new session gets.
    pub default: String,
    /// All of them.
    pub presets: Vec<Preset>,
}

/// A set of tools and instructions for the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preset {
    /// What a task names.
    pub id: String,
    /// Its display name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

/// Harness's models.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Models {
    /// The one that a new session gets.
    pub default: ModelId,
    /// Those that can be selected. Empty when no provider has an API key.
    pub available: Vec<ModelId>,
}
