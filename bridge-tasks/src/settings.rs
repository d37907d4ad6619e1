//! The settings that bind tasks.

use std::{path::PathBuf, time::Duration};

use bridge_api::{ApprovalsMode, EventType};
use bridge_core::{Prices, SandboxMode};

/// The settings that bind tasks.
#[derive(Clone)]
pub struct Settings {
    /// The real path of the folder for `tasks.db`, the audit log, snapshots and worktrees.
    pub state_dir: PathBuf,
    /// The tier of a task that names none.
    pub default_sandbox: SandboxMode,
    /// The widest tier that any task may have.
    pub max_sandbox: SandboxMode,
    /// Where a model is looked for first.
    pub provider: Option<String>,
    /// The model of a task that names none; else Harness's default.
    pub model: Option<String>,
    /// The preset of a task that names none; else Harness's default.
    pub preset: Option<String>,
    /// How many tasks may run at once.
    pub max_agents: usize,
    /// How many tasks may be unfinished.
    pub max_queue: usize,
    /// How many idle agents a managed Harness may hold before it is restarted.
    pub max_idle_agents: usize,
    /// The largest context, in tokens, with which a session is reused unasked.
    pub max_reused_tokens: u64,
    /// What tokens cost.
    pub prices: Prices,
    /// The time budget of a task that names none.
    pub task_timeout: Duration,
    /// How long a finished task is kept.
    pub task_ttl: Duration,
    /// Whose approvals and questions are relayed.
    pub approvals: ApprovalsMode,
    /// When a task's unanswered approval is rejected.
    pub approval_timeout: Duration,
    /// When a task's unanswered question is declined.
    pub question_timeout: Duration,
    /// How long each check may run.
    pub check_timeout: Duration,
    /// Who is told of events.
    pub webhooks: Vec<Webhook>,
}

/// A receiver of signed events.
#[derive(Clone)]
pub struct Webhook {
    /// Where they are posted.
    pub url: String,
    /// The key that signs them.
    pub secret: String,
    /// Which it gets.
    pub events: Vec<EventType>,
}
