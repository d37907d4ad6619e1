//! Performs what the state machine asks for. Nothing here decides anything.

mod dispatch;
mod finish;
mod landing;
mod steps;
mod subagents;

pub use self::{dispatch::dispatch, finish::Finisher, steps::Services};
