//! One sandbox for all that a coding agent does in a task: one view of the files, one environment, one
//! `/tmp` and one loopback, for its commands, its file tools and its checks. Linux only.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use bridge_core::SandboxMode;
//! use bridge_sandbox::{Host, JailRules, Sandboxes, Settings, Task};
//!
//! fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
//!     if let Some(code) = bridge_sandbox::run_helper() {
//!         return Ok(code);
//!     }
//!     let settings = Settings {
//!         program: std::env::current_exe()?,
//!         jail: JailRules { home: "/home/me".into(), secret: vec!["/srv/state".into()], ..JailRules::default() },
//!         env: std::env::vars().collect(),
//!         hosts: vec![Host::DEVELOPMENT],
//!         ..Settings::default()
//!     };
//!     let task = Task { folder: "/home/me/app".into(), ..Task::default() };
//!     let jail = settings.jail.build()?;
//!     let sandbox = Sandboxes::new("/srv/state".into(), settings, jail)?.create("t1", &task)?;
//!     let check = sandbox.start_check("npm ci && npm test", &task.folder, SandboxMode::WorkspaceWrite)?;
//!     println!("{}", check.wait(Duration::from_secs(600))?.output);
//!     sandbox.forget()?;
//!     Ok(std::process::ExitCode::SUCCESS)
//! }
//! ```
//!
//! # The parts
//!
//! ```text
//! owner, plugin, `enter` ──socket──▶ keeper ──▶ bubblewrap ──▶ first process ──▶ commands
//!                                     └─ proxy, git guard
//! ```
//!
//! - The **policy** is plain data, drawn up once for a task.
//! - The **keeper** is a process outside the sandbox. It starts a tier when it is first needed, is its
//!   proxy, and disarms what the agent leaves in git folders. Any client starts a keeper that is missing.
//! - Each tier has a **first process**, which starts its commands and does its file work.
//! - **`enter`** stands in for a command, so that a program can start one in the sandbox like any other.

mod channel;
mod check;
mod dispatch;
mod enter;
mod error;
mod git_guard;
mod helper;
mod init;
mod keeper;
mod late_mount;
mod layout;
mod links;
mod low_ports;
mod plan;
mod policy;
mod processes;
mod protocol;
mod readable;
mod sandbox;
mod sandboxes;
mod settings;
mod tool_settings;

pub use check::{Check, CheckGuard, Ran};
pub use dispatch::run_helper;
pub use error::Error;
pub use policy::{Host, JailRules};
pub use protocol::{Background, Findings, RefusedHost};
pub use sandbox::Sandbox;
pub use sandboxes::Sandboxes;
pub use settings::{Settings, Task};
