//! Lets a running task that could only read begin to write, without taking another's changes for its own.

use std::sync::Arc;

use bridge_api::Failure;
use bridge_core::TaskId;
use bridge_queue::Queue;

use crate::{
    bounds, live_queue::LiveQueue, snapshots::Snapshots, store::Store, task_locks::TaskLocks,
    workers::Workers,
};

pub struct WriteAccess {
    pub queue: Arc<LiveQueue>,
    pub store: Store,
    pub snapshots: Arc<Snapshots>,
    pub workers: Workers,
    pub locks: TaskLocks,
}

impl WriteAccess {
    /// Before a yes to a call that can write.
    pub async fn for_one_call(self: &Arc<Self>, id: &TaskId) -> Result<(), Failure> {
        self.grant(id, Queue::escalate).await
    }

    /// Before the task's session gets a tier that can write.
    pub async fn for_good(self: &Arc<Self>, id: &TaskId) -> Result<(), Failure> {
        self.grant(id, Queue::widen).await
    }

    async fn grant(
        self: &Arc<Self>,
        id: &TaskId,
        make_writer: fn(&mut Queue, &TaskId) -> Result<(), TaskId>,
    ) -> Result<(), Failure> {
        let (access, id) = (Arc::clone(self), id.clone());
        let grant = async move {
            let _turn = access.locks.lock(&id).await;
            let reader = access.queue.update(|queue, _| {
                let task = queue.task(&id).filter(|_| !queue.may_write(&id))?.clone();
                Some((task, make_writer(queue, &id)))
            });
            let Some((task, made)) = reader else { return Ok(()) };
            made.map_err(|other| {
                bounds::busy(
                    task.folder(),
                    format_args!("{other} is running there, and a writer needs the folder to itself"),
                )
            })?;
            access.snapshots.retake(&task).await?;
            let record = access.queue.read().record(&id);
            access.store.update(record.into_iter().collect(), None).await
        };
        self.workers.run_to_end(grant).await
    }
}
