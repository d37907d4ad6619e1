//! The server's log, on standard error.

use std::io::{IsTerminal, stderr};

use bridge_core::Failure;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// Targets match by prefix, so this is the bridge's own crates and no library.
const DEFAULT: &str = "hermes_dsh_bridge=info,bridge_=info";

pub fn start() -> Result<(), Failure> {
    let wanted = std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty());
    let wanted = wanted.as_deref().unwrap_or(DEFAULT);
    // rmcp logs whole requests, so it stays off unless it is asked for by name.
    let filter: Targets = format!("rmcp=off,{wanted}").parse().map_err(|error| {
        Failure::new("invalid-settings", "invalid RUST_LOG", wanted, error, "use a level, such as debug")
    })?;
    let lines = fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let lines = if stderr().is_terminal() { lines } else { lines.with_ansi(false) };
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}
