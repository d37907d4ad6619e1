//! Looking at tasks, and waiting for them. Neither changes anything, so a caller who goes away hides nothing from
//! the next.

use std::{
    collections::{HashMap, HashSet},
    path::{Component, PathBuf},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use bridge_api::{Detail, Failure, OnApproval, Pending, Status, Task, Until, tools::UnappliedWorktrees};
use bridge_core::{SessionId, TaskId};
use bridge_fs_jail::Jail;
use bridge_queue::{Record, TaskResult};
use jiff::Timestamp;

use crate::{
    blocking::blocking,
    bounds::task_not_found,
    journal::Journal,
    live_queue::LiveQueue,
    relay::Relay,
    report,
    store::{Store, TaskFilter},
    workers::Workers,
};

/// How soon a wait ends for another task's need that was there before it. The caller may never have heard of that
/// need. If it has, and waits again without answering, this keeps it from spinning.
const OLD_NEED_DELAY: Duration = Duration::from_secs(1);

/// Shows tasks.
pub struct Reader {
    pub(crate) queue: Arc<LiveQueue>,
    pub(crate) store: Store,
    pub(crate) journal: Arc<Journal>,
    pub(crate) relay: Arc<Relay>,
    pub(crate) jail: Arc<Jail>,
    pub(crate) workers: Workers,
}

/// What ends a wait, and what it gives.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wait {
    /// How many of the tasks must have ended.
    pub until: Until,
    /// Whether a need for input does.
    pub on_approval: OnApproval,
    /// Whether the needs of other tasks are left to their own callers.
    pub ignore_others: bool,
    /// Whether it goes on when all that is left waits for an apply, which someone else must then make.
    pub outlast_apply: bool,
    /// How much of each result to give.
    pub detail: Detail,
}

/// The end of a wait.
#[derive(Clone, Debug)]
pub struct Waited {
    /// The awaited tasks.
    pub tasks: Vec<Task>,
    /// The other tasks that need input. A caller who makes one call at a time would miss them.
    pub attention: Vec<Task>,
}

/// One page of the stored tasks, newest first.
#[derive(Clone, Debug)]
pub struct Listing {
    /// How many match.
    pub total: usize,
    /// The page, without results.
    pub tasks: Vec<Task>,
}

/// How busy the queue is.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// Tasks that have an agent.
    pub agents_live: usize,
    /// Tasks that have not ended.
    pub queue_active: usize,
}

impl Reader {
    /// A task as it is now.
    pub async fn get(&self, id: &TaskId) -> Result<Task, Failure> {
        self.get_all(std::slice::from_ref(id), Detail::Brief).await?.pop().ok_or_else(|| task_not_found(id))
    }

    /// A task as it is now, unless it has ended.
    pub fn get_unfinished(&self, id: &TaskId) -> Option<Task> {
        let mut task = self.queue.read().view(id)?;
        if task.status == Status::NeedsInput {
            task.pending = self.relay.pending(|pending| pending.task_id.as_ref() == Some(id));
        }
        Some(task)
    }

    /// The ids of the unfinished tasks, in order of arrival.
    pub fn unfinished(&self) -> Vec<TaskId> {
        self.queue.read().ids().cloned().collect()
    }

    /// How busy the queue is.
    pub fn load(&self) -> Load {
        let queue = self.queue.read();
        Load { agents_live: queue.started(), queue_active: queue.ids().len() }
    }

    /// The worktrees that wait for an apply or a discard, if there are any.
    pub async fn unapplied_worktrees(&self) -> Result<Option<UnappliedWorktrees>, Failure> {
        Ok(self.store.unapplied().await?.map(|(count, oldest)| {
            let hours = oldest.end().map_or(0, |end| Timestamp::now().duration_since(end.at).as_hours());
            UnappliedWorktrees {
                count: count as usize,
                oldest: oldest.task.id,
                oldest_hours: hours.max(0).cast_unsigned(),
            }
        }))
    }

    /// Waits until the tasks have ended, an answer or an apply is needed, or `end` comes.
    pub async fn wait(
        &self,
        ids: &[TaskId],
        how: Wait,
        end: impl Future<Output = ()>,
    ) -> Result<Waited, Failure> {
        let awaited: HashSet<_> = ids.iter().collect();
        let is_for_others = |pending: &Pending| {
            !how.ignore_others && pending.task_id.as_ref().is_some_and(|task| !awaited.contains(task))
        };
        let mut news = self.journal.subscribe();
        if !self.is_over(ids, how) {
            self.check_exist(ids).await?;
            let mut old_needs = self.relay.pending(is_for_others);
            let mut old_need_delay = pin!(tokio::time::sleep(OLD_NEED_DELAY));
            let others_need_input = |old: &[Pending]| {
                let is_new =
                    |pending: &Pending| is_for_others(pending) && old.iter().all(|it| it.id != pending.id);
                how.on_approval == OnApproval::Return && !self.relay.pending(is_new).is_empty()
            };
            let over = async {
                while !self.is_over(ids, how) && !others_need_input(&old_needs) {
                    tokio::select! {
                        _ = news.changed() => {}
                        () = &mut old_need_delay, if !old_needs.is_empty() => old_needs.clear(),
                    }
                }
            };
            tokio::select! {
                biased;
                _ = self.workers.unless_stopping(over) => {}
                () = end => {}
            }
        }
        let tasks = self.get_all(ids, how.detail).await?;
        let mut asking: Vec<_> =
            self.relay.pending(is_for_others).into_iter().filter_map(|it| it.task_id).collect();
        let mut listed = HashSet::new();
        asking.retain(|id| listed.insert(id.clone()));
        Ok(Waited { tasks, attention: asking.iter().filter_map(|id| self.get_unfinished(id)).collect() })
    }

    /// A page of the tasks that match.
    pub async fn list(&self, filter: TaskFilter, offset: usize, limit: usize) -> Result<Listing, Failure> {
        let filter = self.with_real_paths(filter).await;
        let (total, records) = if filter.is_counted() {
            self.store.list(filter, offset, limit).await?
        } else {
            let unfinished_status = filter.status.filter(|status| !status.is_final());
            let mut ids = self.store.find(filter).await?;
            // Only the queue knows whether an unfinished task is queued, running or asking.
            if unfinished_status.is_some() {
                let queue = self.queue.read();
                ids.retain(|id| queue.status(id) == unfinished_status);
            }
            (ids.len(), self.store.records(ids.into_iter().skip(offset).take(limit).collect()).await?)
        };
        let view = |record: &Record| {
            let unfinished = record.end().is_none().then(|| self.get_unfinished(&record.task.id));
            unfinished.flatten().unwrap_or_else(|| record.view())
        };
        Ok(Listing { total, tasks: records.iter().map(view).collect() })
    }

    /// For each event of a session, the task that it is part of. In place of an event, `None` asks for the session's
    /// newest task.
    pub async fn tasks_of(
        &self,
        events: &[(SessionId, Option<u64>)],
    ) -> Result<Vec<Option<TaskId>>, Failure> {
        let mut by_session = HashMap::<_, Vec<_>>::new();
        if !events.is_empty() {
            for record in
                self.store.in_sessions(events.iter().map(|(session, _)| session.clone()).collect()).await?
            {
                by_session.entry(record.view().session_id).or_default().push(record);
            }
        }
        let task_of = |(session, seq): &(SessionId, Option<u64>)| {
            let records = by_session.get(&Some(session.clone()))?;
            let has_event = |record: &&Record| match record.events() {
                Some(events) => seq.is_none_or(|seq| events.contains(&seq)),
                None => records.len() == 1 && record.end().is_some_and(|end| end.session.is_some()),
            };
            records.iter().find(has_event).map(|record| record.task.id.clone())
        };
        Ok(events.iter().map(task_of).collect())
    }

    /// Each worktree that there has been of the real path `folder` or of one under it, with that project.
    pub async fn worktrees_under(&self, folder: PathBuf) -> Result<HashMap<PathBuf, PathBuf>, Failure> {
        self.store.worktrees_under(folder).await
    }

    async fn with_real_paths(&self, mut filter: TaskFilter) -> TaskFilter {
        if filter.cwd.is_none() && filter.path.is_none() {
            return filter;
        }
        let jail = Arc::clone(&self.jail);
        blocking(move || {
            filter.cwd = filter.cwd.map(|cwd| jail.folders().resolve(&cwd));
            filter.path = filter.path.map(|path| {
                if path.is_absolute() || path.starts_with("~") {
                    jail.folders().resolve(&path)
                } else {
                    path.components().filter(|part| *part != Component::CurDir).collect()
                }
            });
            filter.path.take_if(|path| path.as_os_str().is_empty());
            filter
        })
        .await
    }

    /// Whether the awaited tasks themselves end a wait.
    fn is_over(&self, ids: &[TaskId], how: Wait) -> bool {
        let queue = self.queue.read();
        let returns = how.on_approval == OnApproval::Return;
        let ends_at_once = |id| match queue.status(id) {
            None => how.until == Until::Any,
            Some(status) => returns && status == Status::NeedsInput,
        };
        // Only the caller can make a task that needs an apply go on, so it must not be kept waiting.
        let cannot_go_on =
            |id| queue.status(id).is_none() || (returns && !how.outlast_apply && queue.needs_apply(id));
        ids.iter().all(cannot_go_on) || ids.iter().any(ends_at_once)
    }

    async fn check_exist(&self, ids: &[TaskId]) -> Result<(), Failure> {
        let elsewhere: Vec<_> =
            ids.iter().filter(|id| self.queue.read().status(id).is_none()).cloned().collect();
        if elsewhere.is_empty() {
            return Ok(());
        }
        self.store.first_missing(elsewhere).await?.map_or(Ok(()), |id| Err(task_not_found(&id)))
    }

    /// A task leaves the queue only after its end is stored, so it is found in one or the other.
    async fn get_all(&self, ids: &[TaskId], detail: Detail) -> Result<Vec<Task>, Failure> {
        let unfinished: Vec<_> = ids.iter().map(|id| self.get_unfinished(id)).collect();
        let ended = ids.iter().zip(&unfinished).filter(|(_, task)| task.is_none());
        let ended: Vec<_> = ended.map(|(id, _)| id.clone()).collect();
        let with_report = move |record: Record, result: Option<TaskResult>| Task {
            result: result.map(|result| report::fit(&result, detail)),
            ..record.view()
        };
        let stored =
            if ended.is_empty() { Vec::new() } else { self.store.with_results(ended, with_report).await? };
        let mut stored = stored.into_iter();
        let find = |(id, task): (&TaskId, Option<Task>)| {
            task.or_else(|| stored.next()?).ok_or_else(|| task_not_found(id))
        };
        ids.iter().zip(unfinished).map(find).collect()
    }
}
