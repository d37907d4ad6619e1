//! The caller's checks, and sending a failure back to the agent.

use std::{sync::Arc, time::Duration};

use bridge_core::{Failure, harness::Delivery};

use super::{Runner, Setback, line::Line};
use crate::{Check, bounds, prompt, turns::REPAIR_MARK, verdict};

impl Runner {
    /// Runs the checks of a quiet task. Returns false if the task goes on instead of ending.
    pub(super) async fn check(&mut self, line: &mut Line) -> Result<bool, Setback> {
        // If a repair turn has failed, the result keeps the checks that it was meant to mend.
        if self.record.order.checks.is_empty() || verdict::judge(&self.turns).is_err() {
            return Ok(true);
        }
        self.checks.clear();
        let (shared, order) = (Arc::clone(&self.shared), self.record.order.clone());
        bounds::check_order(&shared, &order)?;
        for command in &order.checks {
            self.controls.show_check();
            let run =
                shared.sandbox.run(command, order.folder(), order.sandbox, shared.settings.check_timeout);
            let mut run = std::pin::pin!(run);
            let ran = loop {
                tokio::select! {
                    ran = &mut run => break ran.map_err(|error| error.about("cannot confine a check in", order.folder()))?,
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
    pub(super) fn verdict(&self) -> Result<(), Failure> {
        verdict::judge(&self.turns)?;
        let Some(failed) = self.checks.iter().find(|check| !check.passed()) else { return Ok(()) };
        let why = failed
            .exit_code
            .map_or("it passed checkTimeoutMs".to_owned(), |code| format!("it exited with {code}"));
        Err(Failure::new(
            "check-failed",
            "check failed",
            &failed.command,
            why,
            "see checks, then continue with the sessionId",
        ))
    }
}
