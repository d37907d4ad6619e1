//! `status`: how the server is doing, if one runs.

use std::process::ExitCode;

use bridge_api::tools::{ServerStatus, StatusGet};
use serde::Serialize;
use serde_json::json;

use super::task_text;
use crate::{
    client::Client,
    exit::CommandResult,
    layout::{self, plain},
    output::Output,
    settings::Config,
    state::StateDir,
};

/// What the server says of itself, and what the state folder says of it.
#[derive(Serialize)]
struct RunningServer {
    #[serde(flatten)]
    status: ServerStatus,
    running: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
}

pub async fn execute(config: &Config, output: Output) -> CommandResult {
    let Some(client) = Client::of_running(config).await else {
        output.show(&json!({"running": false}), |_| "No server is running.".into());
        return Ok(ExitCode::FAILURE);
    };
    let status = client.call(StatusGet {}).await?;
    let record = StateDir(config.state_dir()).record();
    let pid = record.as_ref().map(|record| record.pid);
    output.show(
        &RunningServer { status, running: true, pid, url: record.and_then(|record| record.url) },
        describe,
    );
    Ok(ExitCode::SUCCESS)
}

fn describe(RunningServer { status, pid, url, .. }: &RunningServer) -> String {
    let harness = &status.harness;
    let mut harness_facts = vec![plain(&harness.state), plain(&harness.mode)];
    harness_facts.extend(harness.version.clone());
    let model: Vec<_> = status.provider.iter().chain(&status.model).cloned().collect();
    layout::fields(&[
        (
            "server",
            format!("running for {} s, version {}, pid {}", status.uptime_sec, status.version, plain(pid)),
        ),
        ("url", plain(url)),
        ("harness", harness_facts.join(", ")),
        ("error", plain(&harness.error)),
        ("warning", plain(&harness.warning)),
        ("model", model.join("/")),
        ("preset", plain(&status.preset)),
        ("sandbox", plain(&status.sandbox_policy.default_mode)),
        ("load", format!("{} unfinished tasks, {} agents", status.queue_active, status.agents_live)),
        ("worktrees", status.unapplied_worktrees.as_ref().map(task_text::unapplied).unwrap_or_default()),
    ])
}
