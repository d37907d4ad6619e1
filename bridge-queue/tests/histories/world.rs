//! A bridge around the state machine: a store, and a runner for each task that has been woken.

use std::{collections::BTreeMap, path::Path, time::Duration};

use bridge_api::{Check, Conflict, ErrorCode, Failure};
use bridge_core::{SessionId, TaskId};
use bridge_queue::{
    Binding, Changes, Effect, Evidence, Input, Landing, Message, Now, Queue, Record, SessionFuture,
    SessionView, Settings, Step,
};
use fastrand::Rng;

use crate::harness::{Session, Turn};

const WORKTREES: &str = "/worktrees";

pub struct World {
    pub rng: Rng,
    pub now: Now,
    pub queue: Queue,
    /// In order of arrival, since that is the order of the ids.
    pub store: BTreeMap<TaskId, Record>,
    pub sessions: Vec<Session>,
    /// While Harness is frozen, it takes no calls and its agents stand still.
    pub is_frozen: bool,
    pub runners: BTreeMap<TaskId, Runner>,
    /// Each time that the caller's task itself was sent: the session, the task and the request id.
    pub task_prompts: Vec<(usize, TaskId, String)>,
    /// The task whose changes are being applied or undone.
    pub locked: Option<TaskId>,
    harness_pid: u32,
    pool: Vec<usize>,
    look_ups: Vec<TaskId>,
}

#[derive(Default)]
pub struct Runner {
    /// The session that it follows.
    session: Option<usize>,
    stream: Stream,
    /// While it waits: until when, if not for ever.
    pub waits: Option<Option<Duration>>,
    is_woken: bool,
}

#[derive(Clone, Copy, Default)]
enum Stream {
    #[default]
    None,
    /// The `seq` of the next event.
    At(usize),
    Cut,
}

pub fn new_queue() -> Queue {
    Queue::new(Settings {
        max_agents: 3,
        worktrees: WORKTREES.into(),
        approval_timeout: Duration::MAX,
        prices: Default::default(),
    })
}

fn failure(code: ErrorCode) -> Failure {
    Failure { error: String::new(), code }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (now, store, sessions, runners, task_prompts, pool, look_ups) = Default::default();
        let rng = Rng::with_seed(seed);
        Self {
            rng,
            now,
            queue: new_queue(),
            store,
            sessions,
            is_frozen: false,
            runners,
            task_prompts,
            locked: None,
            harness_pid: 1,
            pool,
            look_ups,
        }
    }

    pub fn save(&mut self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            self.store.insert(record.task.id.clone(), record);
        }
    }

    pub fn pass_time(&mut self, span: Duration) {
        self.now.steady += span;
        self.now.wall += span;
    }

    pub fn cut_sockets(&mut self) {
        for runner in self.runners.values_mut().filter(|runner| matches!(runner.stream, Stream::At(_))) {
            runner.stream = Stream::Cut;
        }
    }

    pub fn crash_harness(&mut self) {
        self.sessions.iter_mut().for_each(|session| session.crash(&mut self.rng));
        self.harness_pid += 1;
        self.cut_sockets();
    }

    pub fn restart_bridge(&mut self) {
        self.queue = new_queue();
        self.runners.clear();
        self.look_ups.clear();
        self.locked = None;
        let resumed = self.queue.add(self.store.values().cloned(), self.now);
        self.save(resumed);
    }

    /// Does what the relay and the dispatcher do after each change.
    pub fn dispatch(&mut self) {
        let asking = self.sessions.iter().filter(|session| session.turn == Some(Turn::Asking));
        let asking: Vec<_> = asking.filter_map(|session| self.queue.user_of(&session.id).cloned()).collect();
        self.queue.set_asking(|id| asking.contains(id), self.now);
        for effect in self.queue.take_effects() {
            match effect {
                Effect::Wake(id) => self.runners.entry(id).or_default().is_woken = true,
                Effect::LookUp(id) => self.look_ups.push(id),
            }
        }
    }

    /// Lets one runner or look-up that is not waiting take a step. With `cut`, its socket breaks during that step.
    pub fn run_one(&mut self, cut: bool) -> bool {
        if let Some(id) = self.look_ups.pop_if(|_| self.rng.bool()) {
            self.queue.looked_up(&id, self.store.get(&id), self.now);
            return true;
        }
        let ready = self.runners.iter().filter(|(_, runner)| self.is_ready(runner));
        let count = ready.clone().count();
        let chosen = self.rng.usize(..count.max(1));
        let Some(id) = self
            .runners
            .iter()
            .filter(|(_, runner)| self.is_ready(runner))
            .nth(chosen)
            .map(|(id, _)| id.clone())
        else {
            return !self.look_ups.is_empty();
        };
        let Some(mut runner) = self.runners.remove(&id) else { return false };
        let input = if runner.waits.take().is_some() {
            Some(self.end_wait(&mut runner))
        } else {
            let Some(step) = self.queue.next_step(&id, self.now) else { return true };
            self.take(&id, &mut runner, step, cut)
        };
        if let Some(input) = input {
            self.queue.apply(&id, input, self.now);
        }
        self.runners.insert(id, runner);
        true
    }

    fn is_ready(&self, runner: &Runner) -> bool {
        let Some(until) = runner.waits else { return true };
        let has_news = match (runner.stream, runner.session) {
            (Stream::At(seq), Some(session)) => seq < self.sessions[session].log.len(),
            (stream, _) => matches!(stream, Stream::Cut),
        };
        has_news || runner.is_woken || until.is_some_and(|until| until <= self.now.steady)
    }

    fn end_wait(&mut self, runner: &mut Runner) -> Input {
        match (runner.stream, runner.session) {
            (Stream::Cut, _) => disconnect(runner, self.harness_pid),
            (Stream::At(seq), Some(session)) if seq < self.sessions[session].log.len() => {
                runner.stream = Stream::At(seq + 1);
                Input::Event(self.sessions[session].log[seq].clone())
            }
            _ => {
                runner.is_woken = false;
                Input::Woke
            }
        }
    }

    fn take(&mut self, id: &TaskId, runner: &mut Runner, step: Step, cut: bool) -> Option<Input> {
        match step {
            Step::PrepareFolder => {
                let is_isolated = self.queue.task(id)?.spec.isolated;
                let worktree = is_isolated.then(|| Path::new(WORKTREES).join(id.as_str()));
                let is_frozen = !is_isolated && !self.queue.writers_beside(id).is_empty();
                let frozen_copy = is_frozen.then(|| Path::new(WORKTREES).join(id.as_str()));
                let in_place = if is_frozen { Changes::Unchanged } else { Changes::InPlace };
                let changes = if is_isolated { Changes::InWorktree } else { in_place };
                Some(Input::FolderPrepared { changes, worktree, frozen_copy })
            }
            Step::Land { may_repair, .. } => {
                let conflicts = vec![Conflict { path: String::new(), why: String::new(), hunks: None }];
                Some(Input::Landing(match self.rng.u8(..4) {
                    0 => Landing::Merged,
                    1 => Landing::Conflicts { conflicts, in_worktree: may_repair },
                    2 if self.rng.bool() => Landing::Changed,
                    _ => Landing::Over { saved_to: None },
                }))
            }
            Step::Save => {
                self.save(self.queue.record(id));
                Some(Input::Saved)
            }
            Step::TrySave => {
                self.save(self.queue.record(id));
                None
            }
            Step::Wait { until } => {
                runner.waits = Some(until);
                None
            }
            Step::RunCheck { command, .. } if self.rng.bool() => {
                let exit_code = Some(self.rng.i32(0..2));
                Some(Input::CheckEnded(Check { command, exit_code, timed_out: false, output: String::new() }))
            }
            Step::RunCheck { .. } => Some(self.end_wait(runner)),
            Step::Inspect { compare, .. } => {
                let compare = compare == Some(bridge_queue::Compare::OwnChanges);
                let files = compare.then(|| Ok(Vec::new()));
                Some(Input::Inspected(Box::new(Evidence {
                    files,
                    has_commits: self.rng.bool(),
                    ..Evidence::default()
                })))
            }
            Step::Commit(ending) => {
                assert!(self.store[id].end().is_none(), "a task ends once");
                if let Some(end) = ending.session.filter(|end| matches!(end.future, SessionFuture::Reused(_)))
                {
                    self.pool.push(self.index_of(&end.id));
                }
                self.queue.remove(&ending.record, self.now);
                self.save([ending.record]);
                None
            }
            _ if self.is_frozen => {
                runner.stream = Stream::None;
                Some(Input::Unavailable {
                    failure: failure(ErrorCode::HarnessUnreachable),
                    harness_pid: Some(self.harness_pid),
                })
            }
            // A call that is cut off may or may not have been taken.
            step if cut => {
                if self.rng.bool() {
                    self.call_harness(id, runner, step);
                }
                Some(disconnect(runner, self.harness_pid))
            }
            step => self.call_harness(id, runner, step),
        }
    }

    fn call_harness(&mut self, id: &TaskId, runner: &mut Runner, step: Step) -> Option<Input> {
        if let Step::Follow(binding) = &step {
            runner.session = Some(self.index_of(&binding.session));
        }
        if let Step::OpenSession { .. } = step {
            return Some(self.open_session(id, runner));
        }
        let (index, tier) = (runner.session?, self.queue.task(id)?.spec.sandbox);
        let session = &mut self.sessions[index];
        match step {
            Step::Follow(_) if session.is_lost => {
                return Some(Input::SessionMissing(failure(ErrorCode::SessionNotFound)));
            }
            _ if session.is_lost => return Some(disconnect(runner, self.harness_pid)),
            Step::Follow(binding) => {
                runner.stream = Stream::At(session.log.len());
                let backlog =
                    session.log.iter().filter(|event| event.seq > binding.after_seq).cloned().collect();
                return Some(Input::Followed(Box::new(SessionView {
                    state: session.state(),
                    backlog,
                    harness_pid: Some(self.harness_pid),
                })));
            }
            Step::Send { harness_pid, .. } if harness_pid != Some(self.harness_pid) => {
                return Some(disconnect(runner, self.harness_pid));
            }
            Step::Send { recheck: true, .. } if session.tier != tier => {
                runner.stream = Stream::None;
                return Some(Input::Failed(failure(ErrorCode::SessionMismatch)));
            }
            Step::Send { request_id, message, .. } => {
                if matches!(message, Message::Task) {
                    self.task_prompts.push((index, id.clone(), request_id.clone()));
                }
                session.prompt(request_id);
            }
            Step::Withdraw(item) => session.withdraw(&item),
            Step::CancelTurn => session.cancel(),
            Step::ListSubagents => return Some(Input::Subagents(Vec::new())),
            Step::ListJobs => return Some(Input::Jobs(session.job.iter().cloned().collect())),
            Step::StopBackground { .. } => session.end_job(false, &mut self.rng),
            other => unreachable!("{other:?} is no call to Harness"),
        }
        None
    }

    fn open_session(&mut self, id: &TaskId, runner: &mut Runner) -> Input {
        let task = self.queue.task(id).cloned().unwrap();
        let fits = |session: &Session| {
            session.folder == task.folder() && session.tier == task.spec.sandbox && !session.is_lost
        };
        let index = match &task.spec.named_session {
            Some(named) if fits(&self.sessions[self.index_of(named)]) => self.index_of(named),
            Some(_) => return Input::Failed(failure(ErrorCode::SessionMismatch)),
            None => {
                let pooled = self.pool.pop().filter(|&index| fits(&self.sessions[index]));
                pooled.filter(|&index| self.queue.pick_session(id, &self.sessions[index].id)).unwrap_or_else(
                    || {
                        let session = Session::new(
                            self.sessions.len().to_string().into(),
                            task.folder().into(),
                            task.spec.sandbox,
                        );
                        self.sessions.push(session);
                        self.sessions.len() - 1
                    },
                )
            }
        };
        let session = &mut self.sessions[index];
        session.write_log();
        (runner.session, runner.stream) = (Some(index), Stream::At(session.log.len()));
        let state = session.state();
        let binding =
            Binding { session: session.id.clone(), after_seq: state.last_seq, pool_key: Some(String::new()) };
        Input::SessionOpened(
            binding,
            Box::new(SessionView { state, backlog: Vec::new(), harness_pid: Some(self.harness_pid) }),
        )
    }

    fn index_of(&self, session: &SessionId) -> usize {
        session.as_str().parse().unwrap()
    }
}

fn disconnect(runner: &mut Runner, harness_pid: u32) -> Input {
    runner.stream = Stream::None;
    Input::Disconnected { failure: failure(ErrorCode::HarnessDisconnected), harness_pid: Some(harness_pid) }
}
