#![doc = include_str!("../README.md")]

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
mod output_tail;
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
