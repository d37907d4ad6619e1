//! `run`: one task, from this folder to its end.

use std::{path::PathBuf, process::ExitCode};

use bridge_core::{Failure, SandboxMode};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Outcome, exit_code, text_or_stdin};
use crate::{
    client::Client,
    failure,
    output::{self, Output, plain},
    settings::Config,
};

/// How soon the user hears that Harness is being installed.
const QUEUED_WAIT_MS: u64 = 500;
const INTERRUPTED: u8 = 130;

/// Serializes as the arguments of `agent_run`.
#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Args {
    /// The instruction, or - to read it from standard input
    task: String,
    /// What the agent should know besides
    #[arg(long, value_name = "TEXT")]
    context: Option<String>,
    /// The folder to work in [default: this one, or that of --session-id]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
    /// Continue this session
    #[arg(long, alias = "session", value_name = "ID")]
    session_id: Option<String>,
    /// The session's title
    #[arg(long)]
    title: Option<String>,
    /// Harness's agent preset
    #[arg(long)]
    preset: Option<String>,
    /// Where the agent may write
    #[arg(long, value_parser = PossibleValuesParser::new(SandboxMode::ALL.map(SandboxMode::as_str))
        .try_map(|name| name.parse::<SandboxMode>()))]
    sandbox: Option<SandboxMode>,
    /// provider/model, or a model id
    #[arg(long)]
    model: Option<String>,
    /// Start a new session
    #[arg(long)]
    fresh: bool,
}

pub async fn execute(mut args: Args, config: &Config, output: Output) -> Outcome {
    args.task = text_or_stdin(args.task)?;
    // The server would read a relative path from its default folder. It does expand `~`.
    let cwd = args.cwd.take().or_else(|| args.session_id.is_none().then(|| ".".into()));
    args.cwd = match cwd {
        Some(cwd) if !cwd.starts_with("~") => {
            Some(std::path::absolute(&cwd).map_err(failure::file("cannot find the folder", &cwd))?)
        }
        other => other,
    };
    let mut arguments = serde_json::to_value(&args).map_err(|error| {
        Failure::new("invalid-argument", "invalid argument", "cwd", error, "rename the folder")
    })?;
    arguments["waitMs"] = 0.into();

    let client = Client::starting(config).await?;
    let submitted = client.call("agent_run", arguments).await?;
    let id = json!({"taskId": submitted["taskId"]});
    let task = tokio::select! {
        task = wait_for_end(&client, submitted) => task?,
        Ok(()) = tokio::signal::ctrl_c() => {
            output::note(&format!(
                "The task goes on. `hermes-dsh-bridge call task_result '{id}'` shows it, and \
                 `hermes-dsh-bridge stop` pauses it until the next start."
            ));
            return Ok(ExitCode::from(INTERRUPTED));
        }
    };
    output.show(&task, describe);
    Ok(exit_code(task["status"] == "done"))
}

async fn wait_for_end(client: &Client<'_>, mut task: Value) -> Result<Value, Failure> {
    let mut harness_state = Value::Null;
    while matches!(task["status"].as_str(), Some("queued" | "running")) {
        if harness_state != "ready" {
            let now = client.call("status_get", json!({})).await?["harness"]["state"].take();
            if now == "installing" && harness_state != now {
                output::note("Installing DeepSeek Harness. This happens once, and can take a few minutes.");
            }
            harness_state = now;
        }
        let wait_ms =
            if harness_state == "ready" { bridge_mcp::MAX_WAIT.as_millis() as u64 } else { QUEUED_WAIT_MS };
        task = client.call("task_result", json!({"taskId": task["taskId"], "waitMs": wait_ms})).await?;
    }
    Ok(bridge_mcp::lift_result(task))
}

fn describe(task: &Value) -> String {
    let field = |name: &str| plain(&task[name]);
    let usage = task.get("stats").map(|stats| {
        let (steps, input, output) = (&stats["steps"], &stats["inputTokens"], &stats["outputTokens"]);
        format!("{steps} steps, {input} tokens in, {output} out")
    });
    let summary = output::fields(&[
        ("status", field("status")),
        ("error", field("error")),
        ("changes", field("changes")),
        ("verification", field("verification")),
        ("leftovers", field("leftovers")),
        ("usage", usage.unwrap_or_default()),
        ("session", field("sessionId")),
    ]);
    format!("{}\n\n{summary}", field("assistantText").trim_end()).trim_start_matches('\n').into()
}
