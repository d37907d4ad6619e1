//! `stop`: ends the server, and returns once it has gone.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use bridge_api::{ErrorCode, Failure};
use rustix::{
    io::Errno,
    process::{Signal, kill_process},
};
use serde_json::json;

use crate::{
    exit::CommandResult,
    output::Output,
    settings::{self, Config},
    state::StateDir,
};

const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);

pub async fn execute(config: &Config, output: Output) -> CommandResult {
    let state = StateDir(config.state_dir());
    if !end_server(config).await? {
        let ended = end_leftover(config, state).await?;
        let mut reply = json!({"stopped": false});
        if let Some(pid) = ended {
            reply["endedHarnessPid"] = pid.into();
        }
        output.show(&reply, |_| match ended {
            Some(pid) => format!("No server is running. Ended the Harness that it left (pid {pid})."),
            None => "No server is running.".into(),
        });
        return Ok(ExitCode::SUCCESS);
    }
    output.show(&json!({"stopped": true}), |_| "Stopped.".into());
    Ok(ExitCode::SUCCESS)
}

/// Stops the server and waits until it has gone. Returns whether there was one.
pub async fn end_server(config: &Config) -> Result<bool, Failure> {
    let state = StateDir(config.state_dir());
    let Some(pid) = state.server_pid() else { return Ok(false) };
    let not_stopped = |why: &str| {
        Failure::new(
            ErrorCode::NotStopped,
            "cannot stop the server",
            format_args!("pid {pid}"),
            why,
            "end it with kill",
        )
    };
    match kill_process(pid, Signal::TERM) {
        Ok(()) | Err(Errno::SRCH) => {}
        Err(error) => return Err(not_stopped(&error.to_string())),
    }
    let deadline = Instant::now() + STOP_TIMEOUT;
    while state.server_pid() == Some(pid) {
        if Instant::now() > deadline {
            return Err(not_stopped("it still runs a minute after it was asked to stop"));
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(true)
}

/// Holds the lock, so that no server starts and adopts the Harness that is being ended.
async fn end_leftover(config: &Config, state: StateDir<'_>) -> Result<Option<u32>, Failure> {
    let launch = config.launch();
    if !launch.state_dir.exists() {
        return Ok(None);
    }
    state.claim()?;
    state.withdraw();
    let ended = bridge_harness::end_leftover(&launch).await;
    if config.settings.harness.url.is_none()
        && let Some(error) = settings::sandbox::open(config, &[], None)?.stop_all().pop()
    {
        return Err(bridge_tasks::sandbox_failure(error));
    }
    Ok(ended)
}
