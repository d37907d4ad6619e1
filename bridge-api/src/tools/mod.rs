//! The request and the reply of every tool. [`ToolRequest`] ties them to the tool's name.
//!
//! A reply's fields are sent in the order in which they are declared, and one that is `None` is left out.
//!
//! ```
//! use bridge_api::tools::{Echo, ToolRequest};
//!
//! assert_eq!(Echo::NAME, "echo");
//! let reply: <Echo as ToolRequest>::Reply = serde_json::from_str(r#"{"text":"hi"}"#)?;
//! assert_eq!(reply.text, "hi");
//! # Ok::<(), serde_json::Error>(())
//! ```

#![expect(
    missing_docs,
    reason = "the docs of a request's fields are sent to the model, so each must earn its room"
)]

mod about;
mod approvals;
mod changes;
mod files;
mod harness;
mod names;
mod notices;
mod page;
mod policy;
mod session_log;
mod sessions;
mod tasks;

pub use self::{
    about::*, approvals::*, changes::*, files::*, harness::*, names::*, notices::*, page::*, policy::*,
    session_log::*, sessions::*, tasks::*,
};
