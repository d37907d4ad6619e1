//! Each task's sandbox: what it is made from, and its failures as callers are told of them.

use std::sync::Arc;

use bridge_core::{Failure, SessionId, harness::AgentNeeds};
use bridge_sandbox::{Error, Sandbox};

use crate::{
    record::{Order, Record},
    sandbox_failure,
    shared::{Shared, blocking},
};

fn describe(shared: &Shared, order: &Order) -> bridge_sandbox::Task {
    bridge_sandbox::Task {
        folder: order.folder().to_owned(),
        read: order.read.clone(),
        hosts: order.hosts.clone(),
        path: order.caller_path.clone(),
        earlier_folders: shared.jail.folders().opened(),
        ..Default::default()
    }
}

/// Refuses a path or host that the task asks for and cannot have.
pub async fn judge(shared: &Shared, order: &Order) -> Result<(), Failure> {
    if order.read.is_empty() && order.hosts.is_empty() {
        return Ok(());
    }
    let (sandboxes, task) = (Arc::clone(&shared.sandboxes), describe(shared, order));
    blocking(move || sandboxes.judge(&task)).await.map_err(sandbox_failure)
}

/// Draws up the task's sandbox, unless it has one.
pub async fn create(shared: &Shared, record: &Record, needs: AgentNeeds) -> Result<(), Failure> {
    let task = bridge_sandbox::Task {
        agent_files: needs.files,
        closed_port: needs.port,
        ..describe(shared, &record.order)
    };
    let (sandboxes, id) = (Arc::clone(&shared.sandboxes), record.id.clone());
    blocking(move || sandboxes.create(id.as_str(), &task).map(drop)).await.map_err(sandbox_failure)
}

/// Puts all that a session does from now on in the sandbox.
pub async fn bind(sandbox: &Sandbox, session: &SessionId) -> Result<(), Failure> {
    let session = session.clone();
    call(sandbox, move |sandbox| sandbox.bind(session.as_str())).await
}

/// Makes one of a sandbox's blocking calls.
pub async fn call<T: Send + 'static>(
    sandbox: &Sandbox,
    call: impl FnOnce(&Sandbox) -> Result<T, Error> + Send + 'static,
) -> Result<T, Failure> {
    let sandbox = sandbox.clone();
    blocking(move || call(&sandbox)).await.map_err(sandbox_failure)
}

/// A bridge that was killed just after a task's end has not let go of its sandbox.
pub async fn release_finished(shared: Arc<Shared>) {
    let sandboxes = Arc::clone(&shared.sandboxes);
    for sandbox in blocking(move || sandboxes.live()).await {
        if shared.board.status(&sandbox.name().into()).is_none() {
            release(&sandbox).await;
        }
    }
}

pub async fn release(sandbox: &Sandbox) {
    if let Err(failure) = call(sandbox, Sandbox::release).await {
        tracing::warn!(task = sandbox.name(), %failure, "cannot clean up a sandbox; the next start tries again");
    }
}
