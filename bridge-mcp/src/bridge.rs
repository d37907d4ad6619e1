//! What the tools work on.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bridge_core::Harness;
use bridge_sessions::History;
use bridge_tasks::Tasks;
use serde_json::Value;

/// What the tools work on.
pub struct Bridge {
    /// The task queue.
    pub tasks: Tasks,
    /// The Harness that runs the tasks.
    pub harness: Arc<dyn Harness>,
    /// Harness's sessions on disk.
    pub history: Arc<History>,
    /// Whether `fs_write` is offered.
    pub may_write_files: bool,
    /// When the server started.
    pub started: Instant,
    /// How long `agent_run` and `task_wait` block if the call does not say.
    pub default_wait: Duration,
    /// The reply of `config_get`, with the secrets already hidden.
    pub shown_settings: Value,
}
