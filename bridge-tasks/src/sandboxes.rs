//! A task's sandbox: `bridge_sandbox`, off the async thread.

use std::{sync::Arc, time::Duration};

use bridge_api::{Background, Check, Failure};
use bridge_core::{SessionId, TaskId, files::Writers, harness::AgentNeeds};
use bridge_fs_jail::{Jail, names};
use bridge_queue::{Evidence, RefusedHost, Task};
use bridge_sandbox::{Error, Host, Sandbox, Sandboxes};

use crate::{blocking::blocking, check_script, failures::sandbox_failure};

/// How often a check is started, if its sandbox is killed under it.
const CHECK_TRIES: usize = 3;

pub struct TaskSandboxes {
    pub sandboxes: Arc<Sandboxes>,
    pub jail: Arc<Jail>,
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
        let wanted = bridge_sandbox::Task {
            agent_files: needs.files,
            closed_port: needs.port,
            ..self.describe(task)?
        };
        let (sandboxes, id) = (Arc::clone(&self.sandboxes), task.id.clone());
        blocking(move || sandboxes.create(id.as_str(), &wanted).map(drop)).await.map_err(sandbox_failure)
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
