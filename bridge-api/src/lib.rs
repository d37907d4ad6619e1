//! The typed requests, replies and task events that the server and its clients share.
//!
//! Each type's JSON is the contract with callers, and its doc comments are what a model reads in the tool list.
//! Nothing here knows how a task is stored, or how a call travels.

mod event;
mod failure;
mod harness_failure;
mod pending;
mod policy;
mod report;
mod request;
mod task;
mod time;
pub mod tools;

pub use bridge_core::ErrorCode;
pub use event::{
    Actor, AuditEntry, Decision, DecisionOutcome, EndedTask, Event, EventType, TaskHeading, TierChange,
};
pub use failure::Failure;
pub use harness_failure::HARNESS_WORDING;
pub use pending::{ApprovalsMode, Pending, PendingId};
pub use policy::{Policy, PolicySource};
pub use report::{
    AgentSummary, Background, ChangedFile, Check, Conflict, Refused, RefusedKind, Report, ToolCall,
};
pub use request::{Detail, Isolation, Land, OnApproval, TaskRequest, Until};
pub use task::{Activity, ChangeState, Progress, Status, Task};
pub use time::{Elapsed, LocalTime};
