#![doc = include_str!("../README.md")]

mod machine;
mod types;

pub use machine::{Approvals, CONFIRM_WITHIN};
pub use types::{Answer, Effect, Kind, Millis, Receipt, Refusal, Request};
