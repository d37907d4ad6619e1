//! The tool calls and checks that are under way, which decide when git folders are swept.

use std::{
    io,
    path::PathBuf,
    sync::Arc,
    thread::{self, JoinHandle},
};

use bridge_core::SandboxMode;
use parking_lot::Mutex;

use super::ledger::Ledger;
use crate::{error::Result, git_guard::GitGuard, layout::Layout, policy::Policy};

pub struct Calls {
    state: Mutex<State>,
    ledger: Arc<Ledger>,
    areas: Vec<PathBuf>,
    records: PathBuf,
    name: String,
    git: Option<PathBuf>,
}

#[derive(Default)]
struct State {
    active: usize,
    /// Counts every call's start, so that one is noticed which began while the lock was not held.
    begun: u64,
    /// There is none until something can write.
    guard: Option<GitGuard>,
    /// The guard's first walk, which goes on while the model thinks.
    walking: Option<JoinHandle<io::Result<GitGuard>>>,
    can_write: bool,
    /// A call that began under a keeper that was then killed goes on under this one, which never hears of it. So
    /// the guard does not rest until the task's end.
    may_have_unknown_calls: bool,
}

impl Calls {
    pub fn new(layout: &Layout, policy: &Policy, ledger: Arc<Ledger>) -> Self {
        Self {
            state: Mutex::default(),
            ledger,
            areas: policy.view.writable(),
            records: layout.git_records(&policy.repository),
            name: layout.name.clone(),
            git: policy.git.clone(),
        }
    }

    pub fn recover(&self, keeper_was_killed: bool) {
        self.state.lock().may_have_unknown_calls = keeper_was_killed;
        self.ledger.note_disarmed(GitGuard::recover(&self.records, &self.name, self.git.clone()));
    }

    /// Must come before the start of the tier that can write.
    pub fn guard(&self) -> Result<()> {
        let mut state = self.state.lock();
        if !state.can_write {
            state.can_write = true;
            state.walking = Some(self.walk());
        }
        if state.active > 0 || state.may_have_unknown_calls { self.arm(&mut state) } else { Ok(()) }
    }

    fn walk(&self) -> JoinHandle<io::Result<GitGuard>> {
        let (areas, records, name, git) =
            (self.areas.clone(), self.records.clone(), self.name.clone(), self.git.clone());
        thread::spawn(|| GitGuard::new(areas, records, name, git))
    }

    /// A walk that failed is tried again, and no call starts until one has worked.
    fn arm(&self, state: &mut State) -> Result<()> {
        if state.can_write && state.guard.is_none() {
            let walking = state.walking.take().unwrap_or_else(|| self.walk());
            state.guard = Some(walking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(state.guard.as_mut().map_or(Ok(()), GitGuard::arm)?)
    }

    /// Must be followed by [`end`](Self::end), even if it fails.
    pub fn begin(&self, tier: SandboxMode) -> Result<()> {
        let mut state = self.state.lock();
        state.active += 1;
        state.begun += 1;
        if tier == SandboxMode::DangerFullAccess { Ok(()) } else { self.arm(&mut state) }
    }

    pub fn end(&self, is_idle: impl FnOnce() -> bool) {
        self.state.lock().active -= 1;
        self.sweep(is_idle);
    }

    /// The guard rests for a call with full access, unless something confined could write meanwhile.
    pub fn escalate(&self, is_idle: impl FnOnce() -> bool) {
        self.sweep_and_rest_at(1, is_idle);
    }

    fn sweep(&self, is_idle: impl FnOnce() -> bool) {
        self.sweep_and_rest_at(0, is_idle);
    }

    /// The sweep at a task's end, when no call of the task is left.
    pub fn finish(&self, is_idle: impl FnOnce() -> bool) {
        self.state.lock().may_have_unknown_calls = false;
        self.sweep(is_idle);
    }

    /// For what background commands write. A sweep in the middle of a call could upset the agent's own git.
    pub fn sweep_between_calls(&self, is_idle: impl FnOnce() -> bool) {
        if !self.any() {
            self.sweep(is_idle);
        }
    }

    /// The last sweep, once every command has ended and the keeper is about to exit.
    pub fn close(&self) {
        if let Some(mut guard) = self.state.lock().guard.take() {
            self.ledger.note_disarmed(guard.sweep());
            guard.rest();
            // Closing its watches takes milliseconds, which the process's exit can spend after the reply.
            std::mem::forget(guard);
        }
    }

    pub fn any(&self) -> bool {
        self.state.lock().active > 0
    }

    fn sweep_and_rest_at(&self, harmless_calls: usize, is_idle: impl FnOnce() -> bool) {
        let (active, begun) = {
            let state = self.state.lock();
            (state.active, state.begun)
        };
        // This is asked before the sweep, so that nothing can have written after it.
        let was_quiet = active <= harmless_calls && is_idle();
        let mut state = self.state.lock();
        let is_quiet = was_quiet && state.begun == begun && !state.may_have_unknown_calls;
        if let Some(guard) = &mut state.guard {
            self.ledger.note_disarmed(guard.sweep());
            if is_quiet {
                guard.rest();
            }
        }
    }
}
