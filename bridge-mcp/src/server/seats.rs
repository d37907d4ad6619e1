//! Caps the open connections. A newcomer takes the seat of the one that has been idle longest.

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
pub(super) struct Seats(Vec<Weak<Seat>>);

/// One connection's place. Dropping it frees it.
pub(crate) struct Seat {
    /// `None` during a call. Bytes that merely trickle in do not move it.
    idle_since: Mutex<Option<Instant>>,
    pub(super) evicted: CancellationToken,
}

/// Keeps a connection from being evicted.
pub(crate) struct Busy(Arc<Seat>);

impl Seats {
    /// `None` if every connection is in a call.
    pub(super) fn take(&mut self, capacity: usize) -> Option<Arc<Seat>> {
        if self.0.len() >= capacity || self.0.len() == self.0.capacity() {
            self.0.retain(|seat| seat.strong_count() > 0);
        }
        if self.0.len() >= capacity {
            let idle_since = |seat: &Weak<Seat>| *seat.upgrade()?.idle_since.lock();
            let idle = self.0.iter().enumerate().filter_map(|(at, seat)| Some((idle_since(seat)?, at)));
            let (_, longest) = idle.min()?;
            self.0.swap_remove(longest).upgrade().inspect(|seat| seat.evicted.cancel());
        }
        let seat = Arc::new(Seat {
            idle_since: Mutex::new(Some(Instant::now())),
            evicted: CancellationToken::new(),
        });
        self.0.push(Arc::downgrade(&seat));
        Some(seat)
    }
}

impl Seat {
    pub(crate) fn busy(self: Arc<Self>) -> Busy {
        *self.idle_since.lock() = None;
        Busy(self)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        *self.0.idle_since.lock() = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_idle_gives_way_and_a_call_never_does() {
        let mut seats = Seats::default();
        let [calling, old, young] = [(); 3].map(|()| seats.take(3).unwrap());
        let _call = calling.clone().busy();
        let new = seats.take(3).unwrap();
        assert_eq!([&calling, &old, &young].map(|seat| seat.evicted.is_cancelled()), [false, true, false]);
        let calls = [young.busy(), new.busy()];
        assert!(seats.take(3).is_none());
        drop(calls);
        assert!(seats.take(3).is_some());
    }
}
