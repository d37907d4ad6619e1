//! `run`: one task, from this folder to its end.

use std::{num::NonZeroU64, path::PathBuf};

use bridge_core::{Failure, SandboxMode};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::{Outcome, folder, prompt::Prompt, report, text_or_stdin};
use crate::{
    client::Client,
    failure,
    output::{self, Output},
    settings::Config,
};

/// How often the progress is renewed. A task's end is seen at once.
const REFRESH_MS: u64 = 200;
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
    #[serde(skip)]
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
    /// A file or folder that the agent may read besides its repository; can be repeated
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    read: Vec<PathBuf>,
    /// A host that it may reach besides package registries: name, *.name, localhost:PORT or *; can be repeated
    #[arg(long = "host", value_name = "HOST")]
    hosts: Vec<String>,
    /// provider/model, or a model id
    #[arg(long)]
    model: Option<String>,
    /// Start a new session
    #[arg(long)]
    fresh: bool,
    /// Stop the task after this many milliseconds
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<NonZeroU64>,
    /// Stop it after this many model calls
    #[arg(long, value_name = "N")]
    max_steps: Option<NonZeroU64>,
    /// Stop it after this many uncached input and output tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZeroU64>,
    /// The same key and arguments give the same task, so a retry is safe
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// A shell command that must pass afterwards, in the task's sandbox; can be repeated
    #[arg(long = "check", value_name = "CMD")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    checks: Vec<String>,
    /// How often failed checks go back to the agent [default: 0]
    #[arg(long, value_name = "N", requires = "checks")]
    max_repairs: Option<usize>,
    /// Work in a private copy of the folder, to be applied or discarded later
    #[arg(long)]
    #[serde(skip)]
    worktree: bool,
    /// Start once this task is done; can be repeated
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    after: Vec<String>,
}

pub async fn execute(mut args: Args, config: &Config, output: Output) -> Outcome {
    args.task = text_or_stdin(args.task)?;
    let cwd = args.cwd.take().or_else(|| args.session_id.is_none().then(|| ".".into()));
    let mut arguments = json!(args);
    arguments["cwd"] = cwd.map(folder).transpose()?.into();
    arguments["read"] = args.read.drain(..).map(folder).collect::<Result<Vec<_>, _>>()?.into();
    arguments["isolation"] = args.worktree.then_some("worktree").into();
    // `wait` leaves the needs of other tasks for their own callers to hear of.
    (arguments["waitMs"], arguments["onApproval"]) = (0.into(), "wait".into());

    let client = Client::starting(config).await?.with_own_path();
    // Set up first, so that no Ctrl-C falls between the task's start and our knowing its id.
    let mut interrupts = signal(SignalKind::interrupt()).map_err(failure::system("watching for Ctrl-C"))?;
    let id = client.call("agent_run", arguments).await?["taskId"].take();
    let task = tokio::select! {
        task = follow(&client, &id, Prompt::open()) => task?,
        _ = interrupts.recv() => tokio::select! {
            task = cancel(config, &id) => task?,
            _ = interrupts.recv() => return Ok(INTERRUPTED.into()),
        },
    };
    output.show(&task, report::task);
    Ok(report::exit(&[task]))
}

async fn cancel(config: &Config, id: &Value) -> Result<Value, Failure> {
    output::note("\nCancelling the task. Press Ctrl-C again to leave without waiting.");
    let client = Client::starting(config).await?;
    client.call("task_cancel", json!({"taskId": id})).await?;
    follow(&client, id, None).await
}

/// The task, once it has ended or needs input that nobody here can give.
async fn follow(client: &Client<'_>, id: &Value, mut prompt: Option<Prompt>) -> Result<Value, Failure> {
    loop {
        let task = watch(client, id).await?;
        match &mut prompt {
            Some(prompt) if report::needs_input(&task) => {
                if !prompt.settle(client, &task).await? {
                    return Ok(task);
                }
            }
            _ => return Ok(task),
        }
    }
}

/// Shows progress, if standard error is a terminal, until the task ends or needs input.
async fn watch(client: &Client<'_>, id: &Value) -> Result<Value, Failure> {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
    let spinner = ProgressBar::new_spinner()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
        .with_finish(ProgressFinish::AndClear);
    let mut harness = Value::Null;
    loop {
        let quiet = spinner.is_hidden() && harness == "ready";
        let task =
            client.task(id, if quiet { bridge_mcp::MAX_WAIT.as_millis() as u64 } else { REFRESH_MS }).await?;
        if report::has_ended(&task) || report::needs_input(&task) {
            return Ok(task);
        }
        if harness != "ready" {
            let now = client.read("status_get", json!({})).await?["harness"]["state"].take();
            if now == "installing" && harness != now {
                spinner.suspend(|| output::note(crate::client::INSTALLING));
            }
            harness = now;
        }
        spinner.set_message(report::progress(&task));
        spinner.tick();
    }
}
