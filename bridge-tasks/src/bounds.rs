//! The folder, tier and session that a task may have. They are checked when it is accepted, and before each prompt.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use bridge_api::{ErrorCode, Failure};
use bridge_core::{SandboxMode, SessionId, TaskId, harness::SessionState};
use bridge_fs_jail::Jail;
use bridge_queue::{Changes, Record, Task};

use crate::{blocking::blocking, failures::jail_failure, store::Store};

pub struct Bounds {
    pub jail: Arc<Jail>,
    pub store: Store,
    /// The folder that holds the worktrees.
    pub worktrees: PathBuf,
    pub max_sandbox: SandboxMode,
}

impl Bounds {
    /// The task whose worktree holds `folder`.
    pub fn worktree_owner(&self, folder: &Path) -> Option<TaskId> {
        bridge_queue::worktree_owner(&self.worktrees, folder)
    }

    /// The real path of `cwd`, if an agent may work there. A worktree is allowed only while its source is.
    pub async fn task_folder(&self, cwd: Option<&Path>) -> Result<PathBuf, Failure> {
        let (real, verdict) = self.resolve(cwd).await;
        if let Some(owner) = real.and_then(|real| self.worktree_owner(&real)) {
            let in_use =
                |record: &Record| record.end().is_none() || record.task.changes == Changes::InWorktree;
            let Some(record) = self.store.record(owner.clone()).await?.filter(in_use) else {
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
            self.resolve(Some(&record.task.spec.cwd)).await.1?;
        }
        verdict
    }

    /// Where `cwd` leads, whether or not it exists, and the jail's verdict on it.
    async fn resolve(&self, cwd: Option<&Path>) -> (Option<PathBuf>, Result<PathBuf, Failure>) {
        let (jail, cwd) = (Arc::clone(&self.jail), cwd.map(Path::to_owned));
        blocking(move || {
            let (folders, cwd) = (jail.folders(), cwd.as_deref());
            (cwd.map(|cwd| folders.resolve(cwd)), folders.task_folder(cwd).map_err(jail_failure))
        })
        .await
    }

    /// Checks a task again before a prompt: it may have waited long, or over a change of settings.
    pub async fn check_task(&self, task: &Task) -> Result<(), Failure> {
        self.check_tier(task.spec.sandbox)?;
        for folder in [&task.spec.cwd].into_iter().chain(&task.worktree) {
            if self.task_folder(Some(folder)).await? != *folder {
                let (why, fix) = ("it now leads elsewhere", "send the task again");
                return Err(Failure::new(
                    ErrorCode::FolderMoved,
                    "path refused",
                    task.spec.cwd.display(),
                    why,
                    fix,
                ));
            }
        }
        Ok(())
    }

    pub fn check_tier(&self, tier: SandboxMode) -> Result<(), Failure> {
        if tier <= self.max_sandbox {
            return Ok(());
        }
        let why = format_args!("the setting maxSandbox is {}", self.max_sandbox);
        Err(Failure::new(ErrorCode::SandboxTooWide, "tier refused", tier, why, "use a narrower tier"))
    }
}

/// A session that a task is bound to is never changed to suit a task, nor swapped for another.
pub async fn check_session(task: &Task, session: &SessionId, state: &SessionState) -> Result<(), Failure> {
    let folders = [state.cwd.clone(), state.working_dir.clone()];
    let [cwd, working_dir] =
        blocking(move || folders.map(|folder| folder.canonicalize().unwrap_or_default())).await;
    if cwd != task.folder() || !working_dir.starts_with(task.folder()) {
        let why = format_args!("its agent has moved to {}", state.working_dir.display());
        return Err(mismatch(session, why, "start a new session"));
    }
    if state.sandbox != Some(task.spec.sandbox) {
        let tier = state.sandbox.map_or("unknown", SandboxMode::as_str);
        let why = format_args!("its tier is {tier}, not {}", task.spec.sandbox);
        return Err(mismatch(session, why, "change it with set_policy, or leave out sandbox or sessionId"));
    }
    if task.spec.preset.is_some() && task.spec.preset != state.preset {
        let why = format_args!("its preset is {}", state.preset.as_deref().unwrap_or("unknown"));
        return Err(mismatch(session, why, "leave out preset or sessionId"));
    }
    Ok(())
}

pub fn mismatch(session: &SessionId, why: impl Display, fix: &str) -> Failure {
    Failure::new(ErrorCode::SessionMismatch, "cannot continue session", session, why, fix)
}

/// The failure of a call that needs `folder` while another task is there.
pub fn busy(folder: &Path, why: impl Display) -> Failure {
    Failure::new(ErrorCode::Busy, "folder in use", folder.display(), why, "try again when it has ended")
}

pub fn task_not_found(id: &TaskId) -> Failure {
    Failure::new(
        ErrorCode::TaskNotFound,
        "unknown task",
        id,
        "it never existed or has expired",
        "see task_list",
    )
}
