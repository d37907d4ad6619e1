//! A lock for each key, so that calls about one task or project take turns and hold up no other.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, OwnedMutexGuard};

pub struct Locks<Key>(parking_lot::Mutex<HashMap<Key, Weak<Mutex<()>>>>);

impl<Key> Default for Locks<Key> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<Key: Clone + Eq + Hash> Locks<Key> {
    pub async fn lock(&self, key: &Key) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(key).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(key.clone(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}
