//! `after`: waiting for the tasks that this one builds on.

use bridge_core::{ErrorCode, Failure, TaskId};

use super::Runner;
use crate::{
    Status,
    board::Gate,
    record::{Record, Work},
    shared::Shared,
};

impl Runner {
    /// Returns once all of them are done and, if they ran in a worktree, applied.
    pub(super) async fn await_dependencies(&mut self) -> Result<(), Failure> {
        let (shared, mut open) = (&self.shared, self.record.order.after.clone());
        let mut changes = shared.board.subscribe();
        while !open.is_empty() && self.record.started_at.is_none() {
            let gates =
                open.iter().map(|id| gate(shared, id, &self.record)).collect::<Result<Vec<_>, _>>()?;
            open = open
                .into_iter()
                .zip(&gates)
                .filter(|(_, gate)| **gate != Gate::Open)
                .map(|(id, _)| id)
                .collect();
            shared.board.set_gate(&self.record.id, gates.into_iter().max().unwrap_or(Gate::Open));
            if !open.is_empty() {
                tokio::select! {
                    _ = changes.changed() => {}
                    () = self.controls.stopped() => break,
                }
            }
        }
        Ok(())
    }

    /// One of them may have been undone while this task waited for another, or for its folder.
    pub(super) fn confirm_dependencies(&self) -> Result<(), Failure> {
        for id in self.record.order.after.iter().filter(|_| self.record.started_at.is_none()) {
            if self.controls.stop.is_none() && self.shared.store.record(id)?.is_some() {
                gate(&self.shared, id, &self.record)?;
            }
        }
        Ok(())
    }
}

fn gate(shared: &Shared, id: &TaskId, waiter: &Record) -> Result<Gate, Failure> {
    match shared.board.gate(id) {
        Some(parked @ Gate::Unapplied(_)) => return Ok(parked),
        Some(_) => return Ok(Gate::Unfinished(id.clone())),
        None => {}
    }
    let failed = |why: &str| {
        Failure::new(
            ErrorCode::DependencyFailed,
            "cannot start after",
            id,
            why,
            "mend that first, then send this task again",
        )
    };
    let stored = |id: &TaskId| shared.store.record(id)?.ok_or_else(|| failed("it has expired"));
    let record = stored(id)?;
    if record.status() != Status::Done {
        return Err(failed(&format!("its status is {}", record.status().as_str())));
    }
    // What a task did in another's worktree shares the fate of that worktree.
    let owner = shared.owner_of(&record.order.cwd).map(|owner| stored(&owner)).transpose()?;
    let mut gate = Gate::Open;
    for Record { id, work, .. } in owner.into_iter().chain([record]) {
        match work {
            Work::Undone | Work::Discarded => return Err(failed("its changes were taken back")),
            Work::InWorktree if shared.owner_of(&waiter.order.cwd).as_ref() != Some(&id) => {
                gate = Gate::Unapplied(id)
            }
            _ => {}
        }
    }
    Ok(gate)
}
