//! A lock for each task, so that calls about one task take turns and hold up no other.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use bridge_core::TaskId;
use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Default)]
pub struct TaskLocks(parking_lot::Mutex<HashMap<TaskId, Weak<Mutex<()>>>>);

impl TaskLocks {
    pub async fn lock(&self, id: &TaskId) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(id).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(id.clone(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}
