//! Keeps slow work from holding up the one async thread, or a caller.

use std::time::Duration;

use bridge_api::{ErrorCode, Failure};

/// Harness can take minutes to install, and no caller should wait for that.
const HARNESS_CALL_LIMIT: Duration = Duration::from_secs(30);

/// Runs work that can block, such as any use of a path, off the async thread.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error)))
}

/// Bounds a call to Harness that a caller waits for.
pub async fn with_harness_timeout<T>(
    call: impl Future<Output = bridge_core::harness::Result<T>>,
) -> Result<T, Failure> {
    let late = |_| {
        Failure::new(
            ErrorCode::HarnessStarting,
            "no answer from",
            "Harness",
            "it is not ready",
            "try again soon",
        )
    };
    Ok(tokio::time::timeout(HARNESS_CALL_LIMIT, call).await.map_err(late)??)
}
