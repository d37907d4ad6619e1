//! The state machine, with a clock, shared by all who drive it.

use bridge_queue::{Effect, Now, Queue};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::clock::Clock;

pub struct LiveQueue {
    queue: Mutex<Queue>,
    clock: Clock,
    effects: mpsc::UnboundedSender<Effect>,
    changes: watch::Sender<()>,
}

impl LiveQueue {
    /// Also returns the queue's effects, which someone must perform.
    pub fn new(queue: Queue) -> (Self, mpsc::UnboundedReceiver<Effect>) {
        let (effects, receiver) = mpsc::unbounded_channel();
        (
            Self {
                queue: Mutex::new(queue),
                clock: Clock::start(),
                effects,
                changes: watch::Sender::new(()),
            },
            receiver,
        )
    }

    pub fn clock(&self) -> Clock {
        self.clock
    }

    pub fn read(&self) -> impl std::ops::Deref<Target = Queue> {
        self.queue.lock()
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Queue, Now) -> T) -> T {
        let mut queue = self.queue.lock();
        let version = queue.version();
        let value = change(&mut queue, self.clock.now());
        for effect in queue.take_effects() {
            // Nobody listens once the bridge has stopped.
            let _ = self.effects.send(effect);
        }
        if queue.version() != version {
            self.changes.send_replace(());
        }
        value
    }

    /// Waits until `probe` finds something. It looks again after each change of the queue.
    pub async fn until<T>(&self, mut probe: impl FnMut(&mut Queue) -> Option<T>) -> T {
        let mut changes = self.changes.subscribe();
        loop {
            if let Some(found) = self.update(|queue, _| probe(queue)) {
                return found;
            }
            // This holds the sender, so the channel never closes.
            let _ = changes.changed().await;
        }
    }
}
