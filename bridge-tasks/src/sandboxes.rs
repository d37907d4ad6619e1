//! A task's sandbox: `bridge_sandbox`, off the async thread.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use bridge_api::{Background, Check, Failure};
use bridge_core::{SandboxMode, SessionId, TaskId, files::Writers, harness::AgentNeeds};
use bridge_fs_jail::{Jail, names};
use bridge_queue::{Evidence, RefusedHost, Task};
use bridge_sandbox::{Error, Host, Sandbox, Sandboxes};
use bridge_workdir::{TaskFolder, Workdirs};

use crate::{blocking::blocking, check_script, failures::sandbox_failure};

/// How often a check is started, if its sandbox is killed under it.
const CHECK_TRIES: usize = 3;

pub struct TaskSandboxes {
    pub sandboxes: Arc<Sandboxes>,
    pub jail: Arc<Jail>,
    pub workdirs: Workdirs,
    pub check_timeout: Duration,
}

impl TaskSandboxes {
    /// The hosts that every task can reach.
    pub fn standing_hosts(&self) -> &[Host] {
        self.sandboxes.hosts()
    }

    /// Refuses a path or host that the task asks for and cannot have.
    pub async fn judge(&self, task: &Task) -> Result<(), Failure> {
        if task.spec.read.is_empty() && task.spec.hosts.is_empty() {
            return Ok(());
        }
        let (sandboxes, wanted) = (Arc::clone(&self.sandboxes), self.describe(task)?);
        blocking(move || sandboxes.judge(&wanted)).await.map_err(sandbox_failure)
    }

    /// Draws up the task's sandbox, unless it has one.
    pub async fn create(&self, task: &Task, needs: AgentNeeds) -> Result<(), Failure> {
        let mut wanted = bridge_sandbox::Task {
            agent_files: needs.files,
            closed_port: needs.port,
            ..self.describe(task)?
        };
        let (sandboxes, id, owner) =
            (Arc::clone(&self.sandboxes), task.id.clone(), self.worktree_owner(task));
        let create = move || {
            if let Some(worktree) = owner.and_then(|owner| owner.worktree().view()) {
                if let Ok(inside) = wanted.folder.strip_prefix(&worktree.copy) {
                    wanted.folder = worktree.project.iter().chain(inside).collect();
                }
                sandboxes.stop_showing(&worktree.copy, Some(id.as_str()))?;
                wanted.worktree = Some(worktree);
            }
            sandboxes.create(id.as_str(), &wanted).map(drop)
        };
        blocking(create).await.map_err(sandbox_failure)
    }

    /// Ends all that runs in a task's worktree, for whichever task.
    pub async fn stop_in_worktree(&self, task: &Task) -> Result<(), Failure> {
        let (sandboxes, owner) = (Arc::clone(&self.sandboxes), self.worktree_owner(task));
        let stop = move || {
            owner
                .and_then(|owner| owner.worktree().view())
                .map_or(Ok(()), |view| sandboxes.stop_showing(&view.copy, None))
        };
        blocking(stop).await.map_err(sandbox_failure)
    }

    /// Runs `work` with a way to start programs in the task's project itself, in a sandbox that can also read `needs`.
    pub async fn in_project<T: Send + 'static>(
        &self,
        task: &Task,
        needs: Vec<PathBuf>,
        work: impl FnOnce(&dyn Fn(&Path) -> Command) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let mut wanted = bridge_sandbox::Task {
            folder: task.spec.cwd.clone(),
            agent_files: needs,
            ..self.describe(task)?
        };
        wanted.earlier_folders.push(self.workdirs.worktrees());
        let (sandboxes, name) = (Arc::clone(&self.sandboxes), format!("{}landing", task.id));
        let run = move || {
            sandboxes.get(&name).forget()?;
            let sandbox = sandboxes.create(&name, &wanted)?;
            let done = sandbox.with_commands(SandboxMode::WorkspaceWrite, work);
            // The next start lets go of one that is left.
            let _ = sandbox.forget();
            done
        };
        blocking(run).await.map_err(sandbox_failure)
    }

    /// The folder of the task whose copy this one works in.
    fn worktree_owner(&self, task: &Task) -> Option<TaskFolder> {
        let folder = task.frozen_copy.as_deref().unwrap_or(task.folder());
        bridge_queue::worktree_owner(&self.workdirs.worktrees(), folder)
            .map(|owner| self.workdirs.task(&owner, &task.spec.cwd))
    }

    /// Returns the command that has failed, if one has.
    pub async fn run_setup(&self, task: &Task) -> Result<Option<Check>, Failure> {
        for command in &task.spec.setup {
            let ran = self.run_check(task, command.clone()).await?;
            if !ran.passed() {
                return Ok(Some(ran));
            }
        }
        Ok(None)
    }

    pub async fn start(&self, task: &Task) -> Result<(), Failure> {
        let tier = task.spec.sandbox;
        self.call(&task.id, move |sandbox| sandbox.start(tier)).await
    }

    /// Puts all that a session does from now on in the task's sandbox.
    pub async fn bind(&self, id: &TaskId, session: &SessionId) -> Result<(), Failure> {
        let session = session.clone();
        self.call(id, move |sandbox| sandbox.bind(session.as_str())).await
    }

    /// Dropping the call ends the command.
    pub async fn run_check(&self, task: &Task, command: String) -> Result<Check, Failure> {
        let (tier, limit) = (task.spec.sandbox, self.check_timeout);
        let mut tries = 0;
        loop {
            let (line, folder) = (command.clone(), task.folder().to_owned());
            let check = self
                .call(&task.id, move |sandbox| {
                    sandbox.start_check(&check_script::script(&line), &folder, tier)
                })
                .await?;
            let _guard = check.guard().map_err(sandbox_failure)?;
            tries += 1;
            match blocking(move || check.wait(limit)).await {
                Ok(ran) => {
                    return Ok(Check {
                        command,
                        exit_code: ran.exit_code,
                        timed_out: ran.exit_code.is_none(),
                        output: ran.output,
                    });
                }
                Err(error) if tries < CHECK_TRIES => {
                    tracing::warn!(task = %task.id, %error, "running a check again")
                }
                Err(error) => return Err(sandbox_failure(error)),
            }
        }
    }

    /// The sandbox's share of the evidence at a task's end, and who has written in its folder.
    pub async fn inspect(&self, id: &TaskId, stop_processes: bool) -> (Evidence, Writers) {
        let findings = match self.call(id, move |sandbox| sandbox.finish(stop_processes)).await {
            Ok(findings) => findings,
            Err(failure) => {
                return (
                    Evidence { sandbox_failure: Some(failure), ..Evidence::default() },
                    Writers::default(),
                );
            }
        };
        let (running, refused) = (findings.background.into_iter(), findings.refused_hosts.into_iter());
        let evidence = Evidence {
            background: running.map(|it| Background { command: it.command, url: it.url }).collect(),
            refused_hosts: refused
                .map(|it| RefusedHost { host: it.host.to_string(), obstacle: it.obstacle })
                .collect(),
            disarmed: findings.disarmed,
            discarded: findings.discarded.iter().map(|path| names::show(path).into()).collect(),
            ..Evidence::default()
        };
        (evidence, findings.writers)
    }

    /// Ends all its processes, and returns whether a command was among them.
    pub async fn stop(&self, id: &TaskId) -> Result<bool, Failure> {
        self.call(id, Sandbox::stop).await
    }

    /// Lets the sandbox go, now or when the last of its commands ends.
    pub async fn release(&self, id: &TaskId) {
        if let Err(failure) = self.call(id, Sandbox::release).await {
            tracing::warn!(task = %id, %failure, "cannot clean up a sandbox; the next start tries again");
        }
    }

    /// Removes the sandboxes of expired tasks.
    pub async fn forget(&self, ids: Vec<TaskId>) {
        let sandboxes = Arc::clone(&self.sandboxes);
        blocking(move || {
            for error in ids.iter().filter_map(|id| sandboxes.get(id.as_str()).forget().err()) {
                tracing::warn!(%error, "cannot delete an expired task's sandbox");
            }
        })
        .await;
    }

    /// The tasks whose sandboxes have not been cleaned up.
    pub async fn live(&self) -> Vec<TaskId> {
        let sandboxes = Arc::clone(&self.sandboxes);
        blocking(move || sandboxes.live().iter().map(|sandbox| sandbox.name().into()).collect()).await
    }

    fn describe(&self, task: &Task) -> Result<bridge_sandbox::Task, Failure> {
        Ok(bridge_sandbox::Task {
            folder: task.folder().to_owned(),
            read: task.spec.read.clone(),
            hosts: parse_hosts(&task.spec.hosts)?,
            path: task.spec.caller_path.clone(),
            earlier_folders: self.jail.folders().opened(),
            ..Default::default()
        })
    }

    async fn call<T: Send + 'static>(
        &self,
        id: &TaskId,
        call: impl FnOnce(&Sandbox) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Failure> {
        let sandbox = self.sandboxes.get(id.as_str());
        blocking(move || call(&sandbox)).await.map_err(sandbox_failure)
    }
}

pub fn parse_hosts(hosts: &[String]) -> Result<Vec<Host>, Failure> {
    let named = hosts.iter().filter(|host| !host.trim().is_empty());
    named.map(|host| host.parse().map_err(sandbox_failure)).collect()
}
