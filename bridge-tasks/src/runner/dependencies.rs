//! `after`: waiting for the tasks that this one builds on.

use bridge_core::{Failure, TaskId};

use super::Runner;
use crate::{Status, board::Gate, record::Work, shared::Shared};

impl Runner {
    /// Returns once all of them are done and, if they ran in a worktree, applied.
    pub(super) async fn await_dependencies(&mut self) -> Result<(), Failure> {
        let (shared, mut open) = (&self.shared, self.record.order.after.clone());
        let mut changes = shared.board.subscribe();
        while !open.is_empty() && self.record.started_at.is_none() {
            let gates = open.iter().map(|id| gate(shared, id)).collect::<Result<Vec<_>, _>>()?;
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
}

fn gate(shared: &Shared, id: &TaskId) -> Result<Gate, Failure> {
    match shared.board.gate(id) {
        Some(parked @ Gate::Unapplied(_)) => return Ok(parked),
        Some(_) => return Ok(Gate::Unfinished(id.clone())),
        None => {}
    }
    let why = match shared.store.record(id)?.map(|record| (record.status(), record.work)) {
        Some((Status::Done, Work::InWorktree)) => return Ok(Gate::Unapplied(id.clone())),
        Some((Status::Done, Work::Undone | Work::Discarded)) => "its changes were taken back".to_owned(),
        Some((Status::Done, _)) => return Ok(Gate::Open),
        Some((status, _)) => format!("its status is {}", status.as_str()),
        None => "it has expired".to_owned(),
    };
    Err(Failure::new(
        "dependency-failed",
        "cannot start after",
        id,
        why,
        "mend that first, then send this task again",
    ))
}
