//! The caller's checks, and sending a failure back to the agent.

use std::{sync::Arc, time::Duration};

use bridge_core::{ErrorCode, Failure, SandboxMode, harness::Delivery};
use bridge_sandbox::{Ran, RefusedHost, Sandbox};

use super::{Runner, Setback, line::Line};
use crate::{
    Check, bounds, prompt, record::Order, sandbox_failure, sandboxes, shared::blocking, turns::REPAIR_MARK,
    verdict,
};

/// How often a check is started, if its sandbox is killed under it.
const TRIES: usize = 3;
/// How programs report a closed port. The proxy never sees a try at the sandbox's own `localhost`.
const NO_CONNECTION: [&str; 4] = ["connection refused", "econnrefused", "failed to connect", "can't connect"];

impl Runner {
    /// Runs the checks of a quiet task. Returns false if the task goes on instead of ending.
    pub(super) async fn check(&mut self, line: &mut Line) -> Result<bool, Setback> {
        // If a repair turn has failed, the result keeps the checks that it was meant to mend.
        if self.record.order.checks.is_empty() || verdict::judge(&self.turns).is_err() {
            return Ok(true);
        }
        self.checks.clear();
        let (shared, order) = (Arc::clone(&self.shared), self.record.order.clone());
        let sandbox = self.sandbox.clone();
        bounds::check_order(&shared, &order)?;
        for command in &order.checks {
            self.controls.show_check();
            let mut run = std::pin::pin!(run_check(&sandbox, command, &order, shared.settings.check_timeout));
            let ran = loop {
                tokio::select! {
                    ran = &mut run => break ran?,
                    event = self.next_event(line, Duration::MAX) => event.map(drop)?,
                }
                // A check says nothing about files that the agent is changing again.
                if self.controls.stop.is_some() || self.turns.is_working() {
                    self.checks.clear();
                    return Ok(false);
                }
            };
            self.checks.push(Check {
                command: command.clone(),
                exit_code: ran.exit_code,
                timed_out: ran.exit_code.is_none(),
                output: ran.output,
            });
        }
        let repairs_left = self.turns.sent(REPAIR_MARK) < order.max_repairs && !self.turns.is_over();
        if self.checks.iter().all(Check::passed) || !repairs_left {
            return Ok(true);
        }
        self.check_session(line).await?;
        let failures = prompt::repair(&self.checks);
        self.send(line, &failures, Delivery::NewTurn, REPAIR_MARK).await?;
        Ok(false)
    }

    /// Whether a task that has come to its own end is done.
    pub(super) fn verdict(&self, refused_hosts: &[RefusedHost]) -> Result<(), Failure> {
        verdict::judge(&self.turns)?;
        let Some(failed) = self.checks.iter().find(|check| !check.passed()) else { return Ok(()) };
        let why = failed
            .exit_code
            .map_or("it passed checkTimeoutMs".to_owned(), |code| format!("it exited with {code}"));
        let unlisted: Vec<_> =
            refused_hosts.iter().filter(|it| it.obstacle.is_none()).map(|it| &it.host).collect();
        let is_confined = self.record.order.sandbox != SandboxMode::DangerFullAccess;
        let output = failed.output.to_lowercase();
        let fix = if !unlisted.is_empty() {
            let hosts = serde_json::json!(unlisted);
            format!(
                "the sandbox refused hosts: to allow them, continue with the sessionId and hosts: {hosts}"
            )
        } else if is_confined && NO_CONNECTION.iter().any(|words| output.contains(words)) {
            r#"see checks; if it needs a server of this machine, continue with the sessionId and hosts: ["localhost:PORT"]"#.to_owned()
        } else {
            "see checks, then continue with the sessionId".to_owned()
        };
        Err(Failure::new(ErrorCode::CheckFailed, "check failed", &failed.command, why, fix))
    }
}

/// Dropping the call ends the command.
async fn run_check(sandbox: &Sandbox, command: &str, order: &Order, limit: Duration) -> Result<Ran, Failure> {
    let mut tries = 0;
    loop {
        let (command, folder, tier) = (command.to_owned(), order.folder().to_owned(), order.sandbox);
        let check =
            sandboxes::call(sandbox, move |sandbox| sandbox.start_check(&command, &folder, tier)).await?;
        let _guard = check.guard().map_err(sandbox_failure)?;
        tries += 1;
        match blocking(move || check.wait(limit)).await {
            Err(error) if tries < TRIES => {
                tracing::warn!(task = sandbox.name(), %error, "running a check again")
            }
            outcome => return outcome.map_err(sandbox_failure),
        }
    }
}
