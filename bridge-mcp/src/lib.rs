//! The bridge's MCP tools, and the HTTP transport that serves them.
//!
//! A tool is an argument struct and an async handler in `tools/`, listed in `tools::all`. What all tools
//! share is done once: `schema` derives a flat schema from the struct, `arguments` checks a call against
//! it, and `reply` turns the outcome into one bounded block of JSON.
//!
//! [`Server`] accepts connections on TCP, where [`Access`] guards each request, and on a private socket.
//! On both, `peer` refuses the agent's own processes.

mod access;
mod arguments;
mod call;
mod endpoint;
mod keep_alive;
mod metrics;
mod page;
mod peer;
mod registry;
mod reply;
mod schema;
mod server;
mod tools;

pub use access::{Access, AllowedHost, AllowedOrigin};
pub use arguments::nearest;
pub use call::CALLER_PATH_HEADER;
pub use endpoint::{MAX_BODY_BYTES, PATH};
pub use peer::Lineage;
pub use schema::of as schema_of;
pub use server::Server;
pub use tools::{Bridge, MAX_WAIT, lift_result, listing};
