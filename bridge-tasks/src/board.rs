//! The unfinished tasks in memory, and all else that their runners share.

use std::sync::Arc;

use bridge_core::{Failure, Harness, SandboxMode, SessionId, TaskId};
use bridge_fs_jail::Folders;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Settings, Status, Task,
    record::Record,
    schedule::{self, Claim, Phase, Turn},
    store::Store,
};

pub struct Shared {
    pub settings: Settings,
    pub folders: Folders,
    pub harness: Arc<dyn Harness>,
    pub store: Store,
    pub board: Board,
    pub stopping: CancellationToken,
    pub workers: TaskTracker,
}

impl Shared {
    /// Runs `work` until it ends or the bridge stops. It must be safe to drop at any await, as after a kill.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.workers.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    pub fn check_ceiling(&self, tier: SandboxMode) -> Result<(), Failure> {
        let ceiling = self.settings.max_sandbox;
        if tier <= ceiling {
            return Ok(());
        }
        let why = format_args!("the setting maxSandbox is {ceiling}");
        Err(Failure::new("sandbox-too-wide", "tier refused", tier, why, "use a narrower tier"))
    }
}

/// A task stays here until its end is committed, so it is always either here or final in the store.
pub struct Board {
    /// In order of arrival.
    entries: Mutex<Vec<Entry>>,
    max_agents: usize,
    changes: watch::Sender<()>,
}

struct Entry {
    task: Task,
    writes: bool,
    /// Whether the task has taken its session, and not only named or picked it.
    seated: bool,
    start: Arc<Notify>,
}

impl Board {
    pub fn new(max_agents: usize) -> Self {
        Self { entries: Mutex::default(), max_agents, changes: watch::Sender::new(()) }
    }

    /// Adds tasks, and returns for each the signal that lets it start.
    pub fn add(&self, records: &[Record]) -> Vec<Arc<Notify>> {
        self.change(|entries| {
            let add = |record: &Record| {
                let start = Arc::new(Notify::new());
                if record.status() != Status::Queued {
                    start.notify_one();
                }
                let writes = record.order.sandbox != SandboxMode::ReadOnly;
                entries.push(Entry {
                    task: record.into(),
                    writes,
                    seated: record.seat.is_some(),
                    start: Arc::clone(&start),
                });
                start
            };
            records.iter().map(add).collect()
        })
    }

    pub fn remove(&self, id: &TaskId) {
        self.change(|entries| entries.retain(|entry| entry.task.task_id != *id));
    }

    /// Gives a task the session that it has picked, unless another task has it or names it.
    pub fn claim_session(&self, id: &TaskId, session: &SessionId) -> bool {
        self.change(|entries| {
            let taken =
                |entry: &Entry| entry.task.task_id != *id && entry.task.session_id.as_ref() == Some(session);
            let free = !entries.iter().any(taken);
            if let Some(entry) = entries.iter_mut().find(|entry| entry.task.task_id == *id) {
                entry.task.session_id = free.then(|| session.clone());
            }
            free
        })
    }

    pub fn seat(&self, id: &TaskId) {
        self.entries
            .lock()
            .iter_mut()
            .filter(|entry| entry.task.task_id == *id)
            .for_each(|entry| entry.seated = true);
    }

    pub fn task(&self, id: &TaskId) -> Option<Task> {
        self.entries.lock().iter().find(|entry| entry.task.task_id == *id).map(|entry| entry.task.clone())
    }

    /// The started task that is using a session.
    pub fn user_of(&self, session: &SessionId) -> Option<TaskId> {
        let entries = self.entries.lock();
        let mut started = entries.iter().filter(|entry| entry.seated).map(|entry| &entry.task);
        started.find(|task| task.session_id.as_ref() == Some(session)).map(|task| task.task_id.clone())
    }

    pub fn count(&self, wanted: impl Fn(Status) -> bool) -> usize {
        self.entries.lock().iter().filter(|entry| wanted(entry.task.status)).count()
    }

    /// Fires after every change. Subscribe before looking, so that none is missed.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Applies a change, starts what can now start, and wakes the waiters.
    fn change<T>(&self, apply: impl FnOnce(&mut Vec<Entry>) -> T) -> T {
        let mut entries = self.entries.lock();
        let value = apply(&mut entries);
        let claims: Vec<_> = entries.iter().map(Entry::claim).collect();
        for (index, turn) in schedule::plan(&claims, self.max_agents) {
            if turn == Turn::Start {
                entries[index].task.status = Status::Running;
                entries[index].start.notify_one();
            }
        }
        self.changes.send_replace(());
        value
    }
}

impl Entry {
    fn claim(&self) -> Claim<'_> {
        let phase = if self.task.status == Status::Queued { Phase::Queued } else { Phase::Running };
        Claim { cwd: &self.task.cwd, writes: self.writes, session: self.task.session_id.as_ref(), phase }
    }
}
