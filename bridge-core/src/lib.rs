#![doc = include_str!("../README.md")]

mod cost;
mod decode;
mod digest;
mod error_code;
mod event;
mod figures;
pub mod files;
pub mod harness;
mod ids;
mod sandbox;
mod stats;
pub mod text;
pub mod tool_call;

pub use cost::{Cost, Price, Prices, Spend};
pub use decode::DecodeError;
pub use digest::{Call, Digest};
pub use error_code::ErrorCode;
pub use event::{
    ApprovalOutcome, Event, EventKind, InboxItem, InboxQueue, Source, SourceKind, StepId, TurnEnd, TurnError,
    Usage,
};
pub use figures::Figures;
pub use harness::{Harness, HarnessError};
pub use ids::{ModelId, SessionId, TaskId};
pub use sandbox::SandboxMode;
pub use stats::{Counters, Stats, Subagents, Totals};
