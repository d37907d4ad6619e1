//! The bridge's MCP tools, and the HTTP transport that serves them.
//!
//! A tool is a request type of [`bridge_api::tools`] and an async handler in `tools/`. What all tools share is
//! done once: `schema` derives a flat schema from the request, `arguments` checks a call against it, and
//! `reply` turns the handler's result into one bounded block of JSON.
//!
//! [`Server`] accepts connections on TCP, where [`Access`] guards each request, and on a private socket.
//! On both, `peer` refuses the agent's own processes.
//!
//! All handlers share one thread. Whatever touches a file system, even a single `stat`, goes to a blocking
//! thread, since a mount can hang.

mod access;
mod arguments;
mod body;
mod bridge;
mod call;
mod caller;
mod endpoint;
mod json_limits;
mod keep_alive;
mod metrics;
mod page;
mod peer;
mod refusal;
mod registry;
mod reply;
mod schema;
mod server;
mod slots;
mod tool;
mod tools;

pub use access::{Access, AllowedHost, AllowedOrigin};
pub use arguments::nearest;
pub use body::MAX_BODY_BYTES;
pub use bridge::Bridge;
pub use call::CALLER_PATH_HEADER;
pub use endpoint::PATH;
pub use peer::Lineage;
pub use schema::of as schema_of;
pub use server::Server;
pub use tools::listing;
