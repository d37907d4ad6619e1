//! Running an ended task again, under the same id.

use std::{collections::HashSet, sync::Arc};

use bridge_api::{ErrorCode, Failure, Status};
use bridge_core::TaskId;
use bridge_queue::{Changes, Record, Retry, Task};

use crate::{changes::TaskChanges, folder_lock::FolderLock, intake::Intake, request_limits};

/// Runs ended tasks again.
pub struct Retrier {
    pub(crate) changes: Arc<TaskChanges>,
    pub(crate) intake: Arc<Intake>,
}

impl Retrier {
    /// Queues the task, and with it those that failed only because of it. `message` is for its agent.
    pub async fn retry(self: &Arc<Self>, id: &TaskId, message: Option<String>) -> Result<(), Failure> {
        message.iter().try_for_each(|message| request_limits::check_text("message", message, 0))?;
        let (retrier, id) = (Arc::clone(self), id.clone());
        self.changes.workers.run_to_end(async move { retrier.requeue(&id, message).await }).await
    }

    async fn requeue(&self, id: &TaskId, message: Option<String>) -> Result<(), Failure> {
        let TaskChanges { snapshots, store, bounds, queue, .. } = &*self.changes;
        let _turn = snapshots.locks.lock(id).await;
        // No sweep may take the task meanwhile.
        store.renew(id.clone()).await?;
        let record = self.changes.finished(id).await?;
        let refuse =
            |why| Err(Failure::new(ErrorCode::CannotRetry, "cannot run again", id, why, "send a new task"));
        if record.task.changes == Changes::Applied {
            return refuse("its changes have been applied");
        }
        let task = self.next_run(&record, message).await?;
        if !task.retry.as_ref().is_some_and(|retry| retry.knows_task)
            && store.prompt(id.clone()).await?.is_none()
        {
            return refuse("version 0.1.0 did not keep its text");
        }
        if !task.keeps_changes() && snapshots.on_folder(&task, |folder| folder.worktree().exists()).await {
            return refuse("its old worktree is the only place that has all of its work");
        }
        bounds.check_task(&task).await?;
        let _lock = FolderLock::unless_busy(queue, &record.task, None).await?;
        self.intake.sandboxes.forget(vec![id.clone()]).await;
        let dependents = self.dependents(id).await?;
        self.intake.requeue([task].into_iter().chain(dependents).collect()).await
    }

    async fn next_run(&self, record: &Record, message: Option<String>) -> Result<Task, Failure> {
        let (mut task, end) = (record.task.clone(), record.end());
        let keeps_changes = matches!(task.changes, Changes::InPlace | Changes::InWorktree);
        let has_worked = self
            .changes
            .store
            .with_results(vec![task.id.clone()], |_, result| result.is_some_and(|it| it.stats.rounds > 0));
        let has_worked = has_worked.await?.pop().flatten().unwrap_or(false)
            || task.retry.as_ref().is_some_and(|it| it.knows_task);
        let session = end.and_then(|end| end.session.clone()).or(task.spec.named_session.clone());
        // A new worktree gets a new session, which believes in no earlier edits.
        let knows_task = has_worked && session.is_some() && (keeps_changes || !task.spec.isolated);
        if knows_task || task.spec.isolated {
            task.spec.named_session = session.filter(|_| knows_task);
        }
        if !keeps_changes {
            (task.worktree, task.changes) = (None, Changes::NotBegun);
        }
        let failure = end.and_then(|end| end.failure.as_ref()).map(|failure| failure.error.clone());
        task.retry = Some(Retry { count: task.retries() + 1, message, knows_task, failure, keeps_changes });
        Ok(task)
    }

    /// The tasks that can start once `id` is done, directly or through each other.
    async fn dependents(&self, id: &TaskId) -> Result<Vec<Task>, Failure> {
        let store = &self.changes.store;
        let (mut revived, mut tasks) = (HashSet::from([id.clone()]), Vec::new());
        for record in store.failed_for_others(id.clone()).await? {
            let (waiting, others): (Vec<_>, Vec<_>) =
                record.task.spec.after.iter().cloned().partition(|needed| revived.contains(needed));
            if waiting.is_empty() {
                continue;
            }
            let can_serve = |other: Record, _| {
                other.end().is_none_or(|end| end.status() == Status::Done)
                    && !matches!(other.task.changes, Changes::Undone | Changes::Discarded)
            };
            let has_text = store.prompt(record.task.id.clone()).await?.is_some();
            if has_text
                && store.with_results(others, can_serve).await?.iter().all(|other| *other == Some(true))
            {
                revived.insert(record.task.id.clone());
                tasks.push(self.next_run(&record, None).await?);
            }
        }
        Ok(tasks)
    }
}
