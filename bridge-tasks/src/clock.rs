//! The time, as the state machine takes it.

use std::{future::pending, time::Duration};

use bridge_queue::Now;
use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub struct Clock {
    origin: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: Instant::now() }
    }

    pub fn now(self) -> Now {
        Now { wall: Timestamp::now(), steady: self.origin.elapsed() }
    }

    /// Sleeps until a moment on the steady clock; with none, for ever.
    pub async fn sleep_until(self, moment: Option<Duration>) {
        match moment.and_then(|moment| self.origin.checked_add(moment)) {
            Some(instant) => tokio::time::sleep_until(instant).await,
            None => pending().await,
        }
    }
}
