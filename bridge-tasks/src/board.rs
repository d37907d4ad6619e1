//! The unfinished tasks, in memory. Every change here runs the scheduler and wakes the waiters.

use std::{collections::HashSet, path::PathBuf, sync::Arc};

use bridge_core::{SandboxMode, SessionId, TaskId};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::{
    Activity, Pending, Progress, Status, Task,
    record::Record,
    runner::Control,
    schedule::{self, Claim, Phase, Turn},
};

/// A task stays here until its end is committed, so it is always either here or final in the store.
pub struct Board {
    state: Mutex<State>,
    max_agents: usize,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// In order of arrival.
    entries: Vec<Entry>,
    paused: bool,
    /// The folders that an apply or undo is writing.
    held: Vec<PathBuf>,
}

struct Entry {
    task: Task,
    /// The folder that it needs: its own, or its worktree once that is made.
    folder: PathBuf,
    isolated: bool,
    gate: Gate,
    writes: bool,
    /// Whether the task has taken its session, and not only named or picked it.
    seated: bool,
    /// Whether a caller has been shown what the task now waits for.
    announced: bool,
    /// While queued: the task whose folder or session it needs.
    behind: Option<TaskId>,
    controls: mpsc::UnboundedSender<Control>,
    activity: Arc<Mutex<Option<Activity>>>,
}

/// What a task with `after` waits for. The later a variant, the longer that may take.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    Open,
    Unfinished(TaskId),
    Unapplied(TaskId),
}

/// Keeps tasks out of some folders until it is dropped.
pub struct Hold<'a>(&'a Board);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.held.clear());
    }
}

/// A runner's end of its entry.
pub struct Link {
    pub controls: mpsc::UnboundedReceiver<Control>,
    pub activity: Arc<Mutex<Option<Activity>>>,
}

impl Board {
    pub fn new(max_agents: usize) -> Self {
        Self { state: Mutex::default(), max_agents, changes: watch::Sender::new(()) }
    }

    pub fn add(&self, records: &[Record]) -> Vec<Link> {
        self.change(|state| {
            let add = |record: &Record| {
                let (controls, inbox) = mpsc::unbounded_channel();
                if record.status() != Status::Queued {
                    let _ = controls.send(Control::Start);
                }
                let link = Link { controls: inbox, activity: Arc::default() };
                state.entries.push(Entry {
                    task: record.into(),
                    folder: record
                        .seat
                        .as_ref()
                        .map_or(&*record.order.cwd, |_| record.order.folder())
                        .to_owned(),
                    isolated: record.order.isolated,
                    gate: record
                        .order
                        .after
                        .first()
                        .filter(|_| record.started_at.is_none())
                        .cloned()
                        .map_or(Gate::Open, Gate::Unfinished),
                    writes: record.order.sandbox != SandboxMode::ReadOnly,
                    seated: record.seat.is_some(),
                    announced: false,
                    behind: None,
                    controls,
                    activity: Arc::clone(&link.activity),
                });
                link
            };
            records.iter().map(add).collect()
        })
    }

    pub fn remove(&self, id: &TaskId) {
        self.change(|state| state.entries.retain(|entry| entry.task.task_id != *id));
    }

    /// Takes folders as their writer, or names a started task that is in the way. One hold at a time.
    pub fn hold(&self, folders: Vec<PathBuf>) -> Result<Hold<'_>, TaskId> {
        self.change(|state| {
            let is_in_the_way = |entry: &&Entry| {
                entry.task.status != Status::Queued
                    && folders.iter().any(|folder| held(folder).excludes(&entry.claim()))
            };
            if let Some(entry) = state.entries.iter().find(is_in_the_way) {
                return Err(entry.task.task_id.clone());
            }
            state.held = folders;
            Ok(Hold(self))
        })
    }

    /// A task whose worktree is made lets go of its source.
    pub fn move_claim(&self, id: &TaskId, worktree: PathBuf) {
        self.change(|state| {
            state
                .find(id)
                .map(|entry| (entry.folder, entry.task.worktree) = (worktree.clone(), Some(worktree)))
        });
    }

    pub fn gate(&self, id: &TaskId) -> Option<Gate> {
        self.state.lock().find(id).map(|entry| entry.gate.clone())
    }

    pub fn set_gate(&self, id: &TaskId, gate: Gate) {
        // Every change wakes the callers of this, so one that changes nothing must not count.
        if self.gate(id).is_some_and(|old| old != gate) {
            self.change(|state| state.find(id).map(|entry| entry.gate = gate));
        }
    }

    /// How many of these tasks can start only after a `task_apply`.
    pub fn parked(&self, wanted: impl Fn(&Task) -> bool) -> usize {
        self.state
            .lock()
            .entries
            .iter()
            .filter(|entry| matches!(entry.gate, Gate::Unapplied(_)) && wanted(&entry.task))
            .count()
    }

    /// While paused, no task starts.
    pub fn pause(&self, paused: bool) {
        self.change(|state| state.paused = paused);
    }

    /// Gives a task the session that it has picked, unless another task has it or names it.
    pub fn claim_session(&self, id: &TaskId, session: &SessionId) -> bool {
        self.change(|state| {
            let taken =
                |entry: &Entry| entry.task.task_id != *id && entry.task.session_id.as_ref() == Some(session);
            let free = !state.entries.iter().any(taken);
            if let Some(entry) = state.find(id) {
                entry.task.session_id = free.then(|| session.clone());
            }
            free
        })
    }

    pub fn seat(&self, id: &TaskId) {
        if let Some(entry) = self.state.lock().find(id) {
            entry.seated = true;
        }
    }

    /// Makes a started task its folder's writer, or names a started task that is in the way.
    pub fn make_writer(&self, id: &TaskId) -> Result<(), TaskId> {
        self.change(|state| {
            let Some(index) = state.entries.iter().position(|entry| entry.task.task_id == *id) else {
                return Ok(());
            };
            let writer = Claim { writes: true, ..state.entries[index].claim() };
            let mut others = state
                .entries
                .iter()
                .filter(|entry| entry.task.task_id != *id && entry.task.status != Status::Queued);
            if let Some(other) = others.find(|entry| writer.excludes(&entry.claim())) {
                return Err(other.task.task_id.clone());
            }
            state.entries[index].writes = true;
            Ok(())
        })
    }

    /// Tells the task that uses a session, and those queued for it, of its new tier.
    pub fn retier(&self, session: &SessionId, tier: SandboxMode) {
        self.change(|state| {
            let bound =
                state.entries.iter_mut().filter(|entry| entry.task.session_id.as_ref() == Some(session));
            for entry in bound.filter(|entry| entry.seated || entry.task.status == Status::Queued) {
                entry.writes |= tier != SandboxMode::ReadOnly;
                let _ = entry.controls.send(Control::Retier(tier));
            }
        });
    }

    /// Replaces what the started tasks wait for.
    pub fn set_pending(&self, all: &[Pending]) {
        self.change(|state| {
            for entry in state.entries.iter_mut().filter(|entry| entry.task.status != Status::Queued) {
                let own = all.iter().filter(|pending| pending.task_id.as_ref() == Some(&entry.task.task_id));
                let own: Vec<_> = own.cloned().collect();
                entry.announced &=
                    own.iter().all(|new| entry.task.pending.iter().any(|old| old.id == new.id));
                entry.task.status = if own.is_empty() { Status::Running } else { Status::NeedsInput };
                entry.task.pending = own;
            }
        });
    }

    /// Passes a control to a task's runner, and returns the status that the task had.
    pub fn control(&self, id: &TaskId, control: Control) -> Option<Status> {
        let mut state = self.state.lock();
        let entry = state.find(id)?;
        let _ = entry.controls.send(control);
        Some(entry.task.status)
    }

    pub fn status(&self, id: &TaskId) -> Option<Status> {
        self.state.lock().find(id).map(|entry| entry.task.status)
    }

    /// The tasks that `wanted` accepts, in order of arrival.
    pub fn tasks(&self, wanted: impl Fn(&Task) -> bool) -> Vec<Task> {
        let state = self.state.lock();
        state
            .entries
            .iter()
            .filter(|entry| wanted(&entry.task))
            .map(|entry| entry.view(state.paused))
            .collect()
    }

    pub fn count(&self, wanted: impl Fn(&Task) -> bool) -> usize {
        self.state.lock().entries.iter().filter(|entry| wanted(&entry.task)).count()
    }

    /// The task that is using a session.
    pub fn user_of(&self, session: &SessionId) -> Option<TaskId> {
        let state = self.state.lock();
        let mut seated = state.entries.iter().filter(|entry| entry.seated).map(|entry| &entry.task);
        seated.find(|task| task.session_id.as_ref() == Some(session)).map(|task| task.task_id.clone())
    }

    /// The ids of the pending requests that some caller has been shown.
    pub fn announced(&self) -> HashSet<String> {
        let state = self.state.lock();
        let pending =
            state.entries.iter().filter(|entry| entry.announced).flat_map(|entry| &entry.task.pending);
        pending.map(|pending| pending.id.as_str().to_owned()).collect()
    }

    /// Notes that a caller has been shown what this task waits for.
    pub fn announce(&self, shown: &Task) {
        if let Some(entry) = self.state.lock().find(&shown.task_id) {
            entry.announced =
                entry.task.pending.iter().all(|now| shown.pending.iter().any(|seen| seen.id == now.id));
        }
    }

    /// Fires after every change. Subscribe before looking, so that none is missed.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Waits until `holds` does.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        let mut changes = self.subscribe();
        while !holds() && changes.changed().await.is_ok() {}
    }

    fn change<T>(&self, apply: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let value = apply(&mut state);
        let claims: Vec<_> = state
            .entries
            .iter()
            .map(Entry::claim)
            .chain(state.held.iter().map(|folder| held(folder)))
            .collect();
        for (index, turn) in schedule::plan(&claims, if state.paused { 0 } else { self.max_agents }) {
            state.entries[index].behind = match turn {
                Turn::Behind(blocker) => state.entries.get(blocker).map(|entry| entry.task.task_id.clone()),
                Turn::Start | Turn::NoFreeAgent => None,
            };
            if turn == Turn::Start {
                state.entries[index].task.status = Status::Running;
                let _ = state.entries[index].controls.send(Control::Start);
            }
        }
        self.changes.send_replace(());
        value
    }
}

fn held(folder: &std::path::Path) -> Claim<'_> {
    Claim { cwd: folder, writes: true, session: None, phase: Phase::Asking }
}

impl State {
    fn find(&mut self, id: &TaskId) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.task.task_id == *id)
    }
}

impl Entry {
    fn claim(&self) -> Claim<'_> {
        let phase = match (self.task.status, &self.gate) {
            (Status::Queued, Gate::Open) => Phase::Queued,
            (Status::Queued, Gate::Unfinished(_)) => Phase::Blocked,
            (Status::Queued, Gate::Unapplied(_)) => Phase::Parked,
            (Status::NeedsInput, _) => Phase::Asking,
            _ => Phase::Running,
        };
        // Copying only reads the source.
        let writes = self.writes && !(self.isolated && self.folder == self.task.cwd);
        Claim { cwd: &self.folder, writes, session: self.task.session_id.as_ref(), phase }
    }

    fn view(&self, paused: bool) -> Task {
        let waiting = |cause: &str| Progress::Waiting { waiting_for: cause.to_owned() };
        let progress = match (self.task.status, &self.behind, self.activity.lock().clone()) {
            (Status::Queued, ..) if self.gate != Gate::Open => waiting(&self.gate.to_string()),
            (Status::Queued, Some(other), _) => waiting(&format!("{other}, which has its folder or session")),
            (Status::Queued, None, _) if paused => waiting("a restart of Harness, which frees its memory"),
            (Status::Queued, None, _) => waiting("a free agent (maxAgents)"),
            (_, _, None) => waiting("Harness"),
            (_, _, Some(activity)) => Progress::Working(activity),
        };
        Task { progress: Some(progress), ..self.task.clone() }
    }
}

impl std::fmt::Display for Gate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Open => Ok(()),
            Self::Unfinished(id) => write!(f, "the end of {id}"),
            Self::Unapplied(id) => write!(f, "task_apply of {id}"),
        }
    }
}
