//! Lets a running task that could only read begin to write, without taking another's changes for its own.

use std::sync::Arc;

use bridge_api::Failure;
use bridge_core::{SandboxMode, TaskId};
use bridge_queue::WriteGrant;

use crate::{
    bounds, live_queue::LiveQueue, locks::Locks, snapshots::Snapshots, store::Store, workers::Workers,
};

pub struct WriteAccess {
    pub queue: Arc<LiveQueue>,
    pub store: Store,
    pub snapshots: Arc<Snapshots>,
    pub workers: Workers,
    pub locks: Locks<TaskId>,
}

impl WriteAccess {
    /// It must succeed before the yes is sent, or the tier is set.
    pub async fn grant(self: &Arc<Self>, id: &TaskId, grant: WriteGrant) -> Result<(), Failure> {
        let (access, id) = (Arc::clone(self), id.clone());
        self.workers.run_to_end(async move { access.make_writer(&id, grant).await }).await
    }

    async fn make_writer(&self, id: &TaskId, grant: WriteGrant) -> Result<(), Failure> {
        let _turn = self.locks.lock(id).await;
        let task =
            self.queue.read().task(id).filter(|task| task.spec.sandbox == SandboxMode::ReadOnly).cloned();
        let Some(task) = task else { return Ok(()) };
        let needs_snapshot = self.queue.read().needs_new_snapshot(id);
        let records = self.queue.update(|queue, _| queue.make_writer(id, grant)).map_err(|other| {
            let why = match other == *id {
                true => "this task reads a copy, since another was writing there when it started".to_owned(),
                false => format!("{other} is running there, and a writer needs the folder to itself"),
            };
            bounds::busy(task.folder(), why)
        })?;
        let stored = self.store.update(records, None).await;
        if needs_snapshot {
            let taken = self.snapshots.retake(&task).await;
            let record = self.queue.update(|queue, now| queue.retook_snapshot(id, taken.is_ok(), now));
            self.store.update(record.into_iter().collect(), None).await?;
            taken?;
        }
        stored
    }
}
