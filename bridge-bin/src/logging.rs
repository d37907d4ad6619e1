//! The server's log on standard error, and keeping log files bounded.

use std::{
    fs::{self, File},
    io::{self, stderr},
    path::{Path, PathBuf},
    time::Duration,
};

use bridge_api::{ErrorCode, Failure};
use bridge_cli::{state::LOG, wants_colour};
use bridge_tasks::AUDIT_LOG;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// Targets match by prefix, so this is the bridge's own crates and no library.
const DEFAULT: &str = "hermes_dsh_bridge=info,bridge_=info";
const MAX_LOG_BYTES: u64 = 8 << 20;
const TRIM_EVERY: Duration = Duration::from_secs(30);

pub fn start() -> Result<(), Failure> {
    let wanted = std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty());
    let wanted = wanted.as_deref().unwrap_or(DEFAULT);
    // rmcp logs whole requests, so it stays off unless asked for by name.
    let filter: Targets = format!("rmcp=off,{wanted}").parse().map_err(|error| {
        Failure::new(
            ErrorCode::InvalidSettings,
            "invalid RUST_LOG",
            wanted,
            error,
            "use a level, such as debug",
        )
    })?;
    let lines = fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let lines = if wants_colour(stderr()) { lines } else { lines.with_ansi(false) };
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();
    Ok(())
}

/// Rotates the logs now, while nothing is served and Harness has not started, and then for as long as the
/// server runs.
pub fn keep_bounded(state_dir: &Path, harness_dir: &Path) {
    let logs = [state_dir.join(LOG), state_dir.join(AUDIT_LOG), harness_dir.join(bridge_harness::LOG_FILE)];
    rotate_all(&logs);
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(TRIM_EVERY).await;
            let logs = logs.clone();
            bridge_tasks::blocking(move || rotate_all(&logs)).await;
        }
    });
}

fn rotate_all(logs: &[PathBuf]) {
    for log in logs {
        if let Err(error) = rotate(log)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(%error, ?log, "cannot rotate a log");
        }
    }
}

/// Copies and truncates, since other processes hold these files open, for appending.
fn rotate(log: &Path) -> io::Result<()> {
    if log.metadata()?.len() > MAX_LOG_BYTES {
        // The audit log's writer takes this lock too, so none of its lines falls between the two steps.
        let file = File::options().write(true).open(log)?;
        file.lock()?;
        fs::copy(log, log.with_added_extension("1"))?;
        file.set_len(0)?;
    }
    Ok(())
}
