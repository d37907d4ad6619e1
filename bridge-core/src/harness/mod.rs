//! What can be asked of a running Harness, free of its wire format.
//!
//! There is one trait for each role, so that a caller, or a fake in a test, needs only the roles that it uses.
//!
//! Every async call first waits while Harness is starting or the connection is being restored. If Harness
//! cannot be had, the call fails with [`HarnessError::Unavailable`], and the next one tries afresh.

mod agents;
mod catalog;
mod error;
mod process;
mod requests;
mod sessions;
mod unavailable;
mod wording;

pub use agents::{Agents, Delivery, Job};
pub use catalog::{Catalog, Models, Preset, Presets};
pub use error::{HarnessError, Result};
pub use process::{AgentNeeds, HarnessMode, HarnessState, HarnessStatus, Process};
pub use requests::{Answer, Ask, Choice, Question, Reply, Request, RequestEvent, Requests};
pub use sessions::{Following, SessionState, Sessions};
pub use unavailable::{Instance, Unavailable};
pub use wording::{Warning, Wording};

/// A whole Harness, managed or attached. Whatever has all five roles is one.
pub trait Harness: Catalog + Sessions + Agents + Requests + Process {}

impl<T: Catalog + Sessions + Agents + Requests + Process> Harness for T {}
