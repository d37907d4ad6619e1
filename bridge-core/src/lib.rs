//! The vocabulary that the bridge's crates share. Nothing here does I/O.
//!
//! - [`SessionId`], [`TaskId`] and [`SandboxMode`] are parsed once, at the edge.
//! - [`Event`] is one row of a session, from a socket or a file. Its decoder keeps only what is
//!   known to be visible, so nothing built on it can leak a model's reasoning.
//! - [`Counters`] are Harness's raw figures, and [`Stats`] what users are shown.
//! - [`Harness`] is all that the task queue knows about a running `dsh`.
//! - [`Failure`] is an outcome that a caller is told about, with its cause and the next step.
//!
//! ```
//! use bridge_core::{Event, EventKind};
//!
//! let event = Event::decode(br#"{"type":"turn/start","seq":4,"time":1000,"data":{"turn":1}}"#)?;
//! assert_eq!(event.kind, EventKind::TurnStart { turn: 1 });
//! # Ok::<(), bridge_core::DecodeError>(())
//! ```

mod decode;
mod error_code;
mod event;
mod failure;
pub mod harness;
mod ids;
mod sandbox;
mod stats;
pub mod text;
pub mod tool_call;

pub use decode::DecodeError;
pub use error_code::ErrorCode;
pub use event::{
    ApprovalOutcome, Event, EventKind, InboxItem, InboxQueue, Source, SourceKind, StepId, TurnEnd, TurnError,
    Usage,
};
pub use failure::Failure;
pub use harness::{Harness, HarnessError};
pub use ids::{ModelId, SessionId, TaskId};
pub use sandbox::SandboxMode;
pub use stats::{Counters, Stats};
