//! Events that Harness has announced but may not have written yet.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bridge_core::SessionId;
use parking_lot::Mutex;

use crate::view::View;

/// Harness writes within 200 ms unless it is overloaded. If it dies first, the event never comes.
const MAX_WAIT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct ExpectedEvents(Mutex<Vec<Announced>>);

#[derive(Clone)]
struct Announced {
    session: SessionId,
    seq: u64,
    at: Instant,
}

impl Announced {
    fn is_recent(&self) -> bool {
        self.at.elapsed() < MAX_WAIT
    }

    fn is_missing(&self, view: &View) -> bool {
        self.is_recent() && !view.find(&self.session).is_ok_and(|found| found.summary.next_seq > self.seq)
    }
}

impl ExpectedEvents {
    pub fn add(&self, session: SessionId, seq: u64) {
        let mut all = self.0.lock();
        all.retain(Announced::is_recent);
        all.push(Announced { session, seq, at: Instant::now() });
    }

    /// Looks until all that was announced before this call is there. Later events cannot keep it waiting.
    pub fn wait_for(&self, look: impl Fn() -> Arc<View>) -> Arc<View> {
        let mut due = self.0.lock().clone();
        loop {
            let view = look();
            due.retain(|event| event.is_missing(&view));
            if due.is_empty() {
                self.0.lock().retain(|event| event.is_missing(&view));
                return view;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
