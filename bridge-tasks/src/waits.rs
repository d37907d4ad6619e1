//! Looking at tasks, and waiting for them. Waits wake on changes of the board and never poll.

use std::{collections::HashSet, path::Path, time::Duration};

use bridge_core::{ErrorCode, Failure, TaskId};

use crate::{OnApproval, Status, Task, Tasks, Until};

/// What ends a wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wait {
    /// How many of the tasks must have ended.
    pub until: Until,
    /// Whether a need for input does.
    pub on_approval: OnApproval,
    /// Whether the needs of other tasks are left for other callers to hear of.
    pub ignore_others: bool,
}

/// The end of a wait.
#[derive(Clone, Debug)]
pub struct Waited {
    /// The awaited tasks.
    pub tasks: Vec<Task>,
    /// Other tasks that newly need input. A caller who makes one call at a time would miss them.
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

impl Tasks {
    /// A task as it is now.
    pub fn get(&self, id: &TaskId) -> Result<Task, Failure> {
        let unfinished = self.shared.board.tasks(|task| task.task_id == *id).pop();
        let task = if unfinished.is_some() { unfinished } else { self.shared.store.task(id)? };
        task.ok_or_else(|| not_found(id))
    }

    /// The ids of the unfinished tasks, in order of arrival.
    pub fn unfinished(&self) -> Vec<TaskId> {
        self.shared.board.tasks(|_| true).into_iter().map(|task| task.task_id).collect()
    }

    /// Waits until the tasks have ended, an answer is needed, or `end` comes.
    pub async fn wait(
        &self,
        ids: &[TaskId],
        how: Wait,
        end: impl Future<Output = ()>,
    ) -> Result<Waited, Failure> {
        let board = &self.shared.board;
        ids.iter().filter(|id| board.status(id).is_none()).try_for_each(|id| self.get(id).map(drop))?;
        let awaited: HashSet<_> = ids.iter().collect();
        let returns = how.on_approval == OnApproval::Return;
        let known = board.announced();
        let is_news = |task: &Task| {
            returns
                && !how.ignore_others
                && !awaited.contains(&task.task_id)
                && task.pending.iter().any(|pending| !known.contains(pending.id.as_str()))
        };
        let asks = |task: &Task| {
            is_news(task) || (returns && !task.pending.is_empty() && awaited.contains(&task.task_id))
        };
        let is_over = || {
            let open = board.count(|task| awaited.contains(&task.task_id));
            // Only the caller can make those go on, so it must not be kept waiting.
            let parked = if returns && !how.ignore_others {
                board.parked(|task| awaited.contains(&task.task_id))
            } else {
                0
            };
            open == parked || (how.until == Until::Any && open < awaited.len()) || board.count(asks) > 0
        };
        tokio::select! {
            biased;
            () = board.until(is_over) => {}
            () = end => {}
            () = self.shared.stopping.cancelled() => {}
        }
        let tasks = ids.iter().map(|id| self.get(id)).collect::<Result<Vec<_>, _>>()?;
        let attention = board.tasks(is_news);
        tasks
            .iter()
            .chain(&attention)
            .filter(|task| !task.pending.is_empty())
            .for_each(|task| board.announce(task));
        Ok(Waited { tasks, attention })
    }

    /// The tasks with this status and in exactly this folder.
    pub fn list(
        &self,
        status: Option<Status>,
        cwd: Option<&Path>,
        offset: usize,
        limit: usize,
    ) -> Result<Listing, Failure> {
        let cwd = cwd.map(|cwd| self.shared.jail.folders().resolve(cwd));
        let in_folder = |task: &Task| cwd.as_ref().is_none_or(|cwd| task.cwd == *cwd);
        // Only the board knows whether an unfinished task is queued, running or asking.
        if let Some(status) = status.filter(|status| !status.is_final()) {
            let tasks = self.shared.board.tasks(|task| task.status == status && in_folder(task));
            return Ok(Listing {
                total: tasks.len(),
                tasks: tasks.into_iter().rev().skip(offset).take(limit).collect(),
            });
        }
        let (total, mut tasks) = self.shared.store.list(status, cwd.as_deref(), offset, limit)?;
        for task in tasks.iter_mut().filter(|task| !task.status.is_final()) {
            *task = self.get(&task.task_id)?;
        }
        Ok(Listing { total, tasks })
    }

    /// Waits for a task that has been told to stop.
    pub(crate) async fn await_end(&self, id: &TaskId, limit: Duration) -> Result<Task, Failure> {
        let ended = self.shared.board.until(|| self.shared.board.status(id).is_none());
        let _ = tokio::time::timeout(limit, self.shared.stopping.run_until_cancelled(ended)).await;
        self.get(id)
    }
}

pub(crate) fn not_found(id: &TaskId) -> Failure {
    Failure::new(
        ErrorCode::TaskNotFound,
        "unknown task",
        id,
        "it never existed or has expired",
        "see task_list",
    )
}
