//! The agent of a session, and what it has started.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Result;
use crate::SessionId;

/// Gives a session's agent work, and stops it.
#[async_trait]
pub trait Agents: Send + Sync {
    /// Sends a prompt, once: Harness can run a repeated `request_id` twice.
    ///
    /// Unlike other calls, it fails at once while there is no connection. A Harness that has restarted may have
    /// lost the session's newest events, so follow the session again first.
    async fn prompt(
        &self,
        session: &SessionId,
        request_id: &str,
        text: &str,
        delivery: Delivery,
    ) -> Result<()>;

    /// Takes a waiting message back. Returns false if it no longer waits.
    async fn withdraw(&self, session: &SessionId, item_id: &str) -> Result<bool>;

    /// Stops the session's running turn, if there is one.
    async fn cancel(&self, session: &SessionId) -> Result<()>;

    /// The session's background commands that still run.
    async fn jobs(&self, session: &SessionId) -> Result<Vec<Job>>;

    /// Stops a background command. Harness then starts a turn to tell the agent.
    async fn kill_job(&self, session: &SessionId, job_id: &str) -> Result<()>;

    /// The session's sub-agents that are at work, or that wait for sub-agents of their own.
    async fn busy_subagents(&self, session: &SessionId) -> Result<Vec<SessionId>>;

    /// Stops a sub-agent, and those that it started. Harness then starts a turn to tell the parent.
    async fn interrupt_subagent(&self, parent: &SessionId, child: &SessionId) -> Result<()>;
}

/// When the agent gets a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// In a turn of its own.
    NewTurn,
    /// At the next step of the running turn. With none running, it starts one.
    Steer,
}

/// A background command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// Harness's id for it.
    pub id: String,
    /// Its command line.
    pub command: String,
}
