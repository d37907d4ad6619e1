//! Performs the queue's effects. A task gets a runner only once it has a step to take.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use bridge_core::TaskId;
use bridge_queue::Effect;
use tokio::sync::{Notify, mpsc};

use super::steps::{Runner, Services};
use crate::workers::Workers;

const LOOK_UP_RETRY: Duration = Duration::from_secs(2);

/// Runs for as long as the bridge does.
pub async fn dispatch(
    mut effects: mpsc::UnboundedReceiver<Effect>,
    services: Arc<Services>,
    workers: Workers,
) {
    let mut runners = HashMap::<TaskId, Weak<Notify>>::new();
    while let Some(effect) = effects.recv().await {
        match effect {
            Effect::LookUp(id) => workers.spawn(look_up(Arc::clone(&services), id)),
            Effect::Wake(id) => {
                if let Some(wake) = runners.get(&id).and_then(Weak::upgrade) {
                    wake.notify_one();
                } else {
                    let wake = Arc::new(Notify::new());
                    runners.retain(|_, runner| runner.strong_count() > 0);
                    runners.insert(id.clone(), Arc::downgrade(&wake));
                    workers.spawn(Runner::new(Arc::clone(&services), id, wake).run());
                }
            }
        }
    }
}

async fn look_up(services: Arc<Services>, id: TaskId) {
    loop {
        match services.store.record(id.clone()).await {
            Ok(record) => {
                services.queue.update(|queue, now| queue.looked_up(&id, record.as_ref(), now));
                // A plan may now turn out to need an apply.
                return services.journal.announce();
            }
            Err(failure) => {
                tracing::warn!(task = %id, %failure, "cannot read a task of a plan; trying again")
            }
        }
        tokio::time::sleep(LOOK_UP_RETRY).await;
    }
}
