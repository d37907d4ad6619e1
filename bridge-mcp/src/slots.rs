//! Caps the open connections. When all slots are taken, a new connection evicts the one that has been idle longest.

use std::{
    sync::{Arc, Weak},
    time::Instant,
};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: u64 = 4096;

/// How many connections may be open. Half of the descriptors stay free for tasks, files and the store.
pub(crate) fn capacity() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    MAX_CONNECTIONS.min(descriptors / 2) as usize
}

#[derive(Default)]
pub(crate) struct ConnectionSlots(Vec<Weak<Slot>>);

/// One connection's place. Dropping it frees it.
pub(crate) struct Slot {
    /// `None` during a call. Bytes that merely trickle in do not move it.
    idle_since: Mutex<Option<Instant>>,
    pub(crate) evicted: CancellationToken,
}

/// Keeps a connection from being evicted.
pub(crate) struct InCall(Arc<Slot>);

impl ConnectionSlots {
    /// `None` if every connection is in a call.
    pub(crate) fn take(&mut self, capacity: usize) -> Option<Arc<Slot>> {
        // Freed slots are swept out only when room is needed, which keeps the cost per connection constant.
        if self.0.len() >= capacity || self.0.len() == self.0.capacity() {
            self.0.retain(|slot| slot.strong_count() > 0);
        }
        if self.0.len() >= capacity {
            let idle_since = |slot: &Weak<Slot>| *slot.upgrade()?.idle_since.lock();
            let idle = self.0.iter().enumerate().filter_map(|(at, slot)| Some((idle_since(slot)?, at)));
            let (_, longest) = idle.min()?;
            if let Some(slot) = self.0.swap_remove(longest).upgrade() {
                slot.evicted.cancel();
            }
        }
        let slot = Arc::new(Slot {
            idle_since: Mutex::new(Some(Instant::now())),
            evicted: CancellationToken::new(),
        });
        self.0.push(Arc::downgrade(&slot));
        Some(slot)
    }
}

impl Slot {
    pub(crate) fn begin_call(self: Arc<Self>) -> InCall {
        *self.idle_since.lock() = None;
        InCall(self)
    }
}

impl Drop for InCall {
    fn drop(&mut self) {
        *self.0.idle_since.lock() = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_idle_gives_way_and_a_call_never_does() {
        let mut slots = ConnectionSlots::default();
        let [calling, old, young] = [(); 3].map(|()| slots.take(3).unwrap());
        let _call = calling.clone().begin_call();
        let new = slots.take(3).unwrap();
        assert_eq!([&calling, &old, &young].map(|slot| slot.evicted.is_cancelled()), [false, true, false]);
        let calls = [young.begin_call(), new.begin_call()];
        assert!(slots.take(3).is_none());
        drop(calls);
        assert!(slots.take(3).is_some());
    }
}
