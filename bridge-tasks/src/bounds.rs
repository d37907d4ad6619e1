//! The folder, tier and session that a task may have. They are checked when it is accepted, and before each prompt.

use std::path::{Path, PathBuf};

use bridge_core::{ErrorCode, Failure, SandboxMode, SessionId, harness::SessionState};

use crate::{
    record::{Order, Record, Work},
    shared::Shared,
};

/// The real path of `cwd`, if an agent may work there. A worktree is allowed only while its source is.
pub(crate) fn task_folder(shared: &Shared, cwd: Option<&Path>) -> Result<PathBuf, Failure> {
    let folders = shared.jail.folders();
    if let Some(real) = cwd.map(|cwd| folders.resolve(cwd))
        && let Some(owner) = shared.owner_of(&real)
    {
        let in_use = |record: &Record| record.end.is_none() || record.work == Work::InWorktree;
        let Some(record) = shared.store.record(&owner)?.filter(in_use) else {
            let (why, fix) =
                ("it was applied, discarded or unchanged", "start a new session in the project's folder");
            return Err(Failure::new(
                ErrorCode::WorktreeGone,
                "cannot go on in the worktree of",
                owner,
                why,
                fix,
            ));
        };
        folders.task_folder(Some(&record.order.cwd)).map_err(crate::jail_failure)?;
    }
    folders.task_folder(cwd).map_err(crate::jail_failure)
}

/// Checks an order again before a prompt: it may have waited long, or over a change of settings.
pub(crate) fn check_order(shared: &Shared, order: &Order) -> Result<(), Failure> {
    shared.check_ceiling(order.sandbox)?;
    if task_folder(shared, Some(&order.cwd))? == order.cwd
        && task_folder(shared, Some(order.folder()))? == order.folder()
    {
        return Ok(());
    }
    Err(Failure::new(
        ErrorCode::FolderMoved,
        "path refused",
        order.cwd.display(),
        "it now leads elsewhere",
        "send the task again",
    ))
}

/// A session that a task is bound to is never changed to suit a task, nor swapped for another.
pub(crate) fn check_session(order: &Order, session: &SessionId, state: &SessionState) -> Result<(), Failure> {
    let real = |folder: &Path| folder.canonicalize().unwrap_or_default();
    if real(&state.cwd) != order.folder() || !real(&state.working_dir).starts_with(order.folder()) {
        let why = format_args!("its agent has moved to {}", state.working_dir.display());
        return Err(mismatch(session, why, "start a new session"));
    }
    if state.sandbox != Some(order.sandbox) {
        let tier = state.sandbox.map_or("unknown", SandboxMode::as_str);
        let why = format_args!("its tier is {tier}, not {}", order.sandbox);
        return Err(mismatch(session, why, "change it with set_policy, or leave out sandbox or sessionId"));
    }
    if order.preset.is_some() && order.preset != state.preset {
        let why = format_args!("its preset is {}", state.preset.as_deref().unwrap_or("unknown"));
        return Err(mismatch(session, why, "leave out preset or sessionId"));
    }
    Ok(())
}

pub(crate) fn mismatch(session: &SessionId, why: impl std::fmt::Display, fix: &str) -> Failure {
    Failure::new(ErrorCode::SessionMismatch, "cannot continue session", session, why, fix)
}
