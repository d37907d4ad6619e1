//! Harness as a running program.

use std::path::PathBuf;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Result;

/// Reports on the Harness process, and restarts it.
#[async_trait]
pub trait Process: Send + Sync {
    /// Its state now. Never waits.
    fn status(&self) -> HarnessStatus;

    /// What a sandbox must know of this Harness.
    async fn agent_needs(&self) -> Result<AgentNeeds>;

    /// How many agents it holds in memory, if [`recycle`](Self::recycle) can free them. Never waits.
    fn loaded_agents(&self) -> Option<usize>;

    /// Restarts it, unless a turn is running. Returns whether it did.
    async fn recycle(&self) -> Result<bool>;
}

/// The state of Harness and of the connection to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HarnessStatus {
    /// Whether it can be used.
    pub state: HarnessState,
    /// Its version, once known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Who started it.
    pub mode: HarnessMode,
    /// Its process. When attached, that is whoever listens on its port, if on this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// Why it is down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Why it is another program, or runs on another home, than the user's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// Whether Harness can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HarnessState {
    /// The makers' package is being installed.
    Installing,
    /// It is being started, or connected to.
    Starting,
    /// It takes calls.
    Ready,
    /// The last attempt failed, or it was stopped.
    Down,
}

/// Who started Harness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HarnessMode {
    /// This program.
    Managed,
    /// Someone else.
    Attached,
}

/// What a sandbox must know of the Harness whose agents work in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AgentNeeds {
    /// What Harness runs and reads for every agent: its runtime, and the user's skills and instructions.
    pub files: Vec<PathBuf>,
    /// Harness's own port, which no agent may reach.
    pub port: Option<u16>,
}
