//! What managed and attached Harnesses have in common for the supervisor.

use async_trait::async_trait;
use bridge_core::harness::{HarnessStatus, Unavailable};
use parking_lot::Mutex;

use crate::connection::Opened;

/// Where connections come from.
#[async_trait]
pub(crate) trait Source: Send {
    /// Looks for a Harness that ran before the first attempt, and returns its pid.
    async fn find_running(&mut self) -> Option<u32>;

    /// One attempt, which may be dropped at any point.
    async fn connect(&mut self, status: &Mutex<HarnessStatus>) -> Result<Opened, Unavailable>;

    /// Releases all that the attempts have started.
    async fn end(&mut self) {}
}
