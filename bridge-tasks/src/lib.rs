//! The durable task queue: every run of Harness goes through here.
//!
//! [`Tasks`] accepts a [`TaskRequest`], commits it to SQLite and runs it when the scheduler lets it. What
//! a task has done is never stored twice: it is read back from its session's events, so a dropped socket,
//! a Harness crash and a restart of the bridge are all recovered from in one way.

mod account;
mod board;
mod pool;
mod prompt;
mod record;
mod report;
mod request;
mod runner;
mod schedule;
mod store;
mod strays;
mod task;
mod tasks;
mod turns;
mod verdict;

use std::path::PathBuf;

use bridge_core::SandboxMode;

pub use account::Account;
pub use report::{Report, ToolCall};
pub use request::TaskRequest;
pub use task::{Status, Task};
pub use tasks::{Load, Tasks};

/// The settings that bind tasks.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The SQLite file.
    pub database: PathBuf,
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
}
