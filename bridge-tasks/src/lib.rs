//! The durable task queue: every run of Harness goes through here.
//!
//! [`Tasks`] accepts a [`TaskRequest`], commits it to SQLite and runs it when the scheduler lets it. What
//! a task has done is never stored twice: it is read back from its session's events, so a dropped socket,
//! a Harness crash and a restart of the bridge are all recovered from in one way.

mod account;
mod answers;
mod board;
mod bounds;
mod changes;
mod failures;
mod offshoots;
mod policy;
mod pool;
mod prompt;
mod record;
mod refusals;
mod relay;
mod report;
mod request;
mod runner;
mod sandboxes;
mod schedule;
mod shared;
mod store;
mod strays;
mod tasks;
mod turns;
mod upkeep;
mod verdict;
mod waits;
mod webhooks;

use std::{path::PathBuf, time::Duration};

use bridge_core::SandboxMode;

pub use answers::Answered;
pub use bridge_api::{
    Activity, AgentSummary as Account, ApprovalsMode, Background, ChangedFile, Check, LocalTime, OnApproval,
    Pending, PendingId, Progress, Refused, RefusedKind, Report, Status, Task, TaskRequest, ToolCall, Until,
};
pub use changes::Moved;
pub use failures::{history_failure, jail_failure, sandbox_failure};
pub use pool::{choose_model, choose_preset};
pub use shared::{blocking, promptly};
pub use tasks::{Load, Tasks};
pub use waits::{Listing, Wait, Waited};
pub use webhooks::{EventType, Webhook};

/// The `tracing` target of each decision on an approval or question, and of each change of tier.
pub const AUDIT: &str = "audit";

/// The settings that bind tasks.
#[derive(Clone)]
pub struct Settings {
    /// The real path of the folder for `tasks.db`, snapshots and worktrees.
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
