//! `run`: one task, from this folder to its end.

use std::{num::NonZeroU64, path::PathBuf, time::Duration};

use bridge_api::{
    Failure, Isolation, Land, OnApproval, Status, TaskRequest,
    tools::{FlatTaskReply, MAX_WAIT, StatusGet, Submission, TaskCancel, TaskInbox, TaskReply},
};
use bridge_core::harness::HarnessState;
use bridge_core::{SandboxMode, TaskId};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use super::{
    prompt::{Asked, Prompt},
    task_text,
};
use crate::{
    client::{self, Client},
    exit::{self, CommandResult},
    failure,
    input::{self, one_of},
    output::{self, Output},
    settings::Config,
};

/// How often the progress is renewed. A task's end is seen at once.
const REFRESH: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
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
    #[arg(long, value_parser = one_of::<SandboxMode>(SandboxMode::ALL.map(SandboxMode::as_str)))]
    sandbox: Option<SandboxMode>,
    /// A file or folder that the agent may read besides its repository; can be repeated
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// A host that it may reach besides package registries: name, *.name, localhost:PORT or *; can be repeated
    #[arg(long = "host", value_name = "HOST")]
    hosts: Vec<String>,
    /// provider/model, or a model id
    #[arg(long)]
    model: Option<String>,
    /// The model's reasoning effort, such as off, high or max
    #[arg(long)]
    effort: Option<String>,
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
    /// Stop it after this cost, in the currency of the price list
    #[arg(long, value_name = "AMOUNT")]
    max_cost: Option<f64>,
    /// The same key and arguments give the same task, so a retry is safe
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// A shell command that must pass afterwards, in the task's sandbox; can be repeated
    #[arg(long = "check", value_name = "CMD")]
    checks: Vec<String>,
    /// How often failed checks and conflicts go back to the agent [default: 0]
    #[arg(long, value_name = "N")]
    max_repairs: Option<u8>,
    /// The model for those repairs
    #[arg(long, value_name = "MODEL")]
    repair_model: Option<String>,
    /// Work in a private copy of the folder, to be applied or discarded later
    #[arg(long)]
    worktree: bool,
    /// Apply that copy once the task is done, merging and repairing as needed
    #[arg(long, requires = "worktree")]
    land: bool,
    /// A shell command to run in the sandbox before the agent starts; can be repeated
    #[arg(long, value_name = "CMD")]
    setup: Vec<String>,
    /// Start once this task is done; can be repeated
    #[arg(long, value_name = "ID")]
    after: Vec<String>,
}

impl Args {
    fn into_request(self) -> Result<TaskRequest, Failure> {
        // A session has a folder of its own.
        let default_cwd = if self.session_id.is_some() { None } else { Some(".".into()) };
        Ok(TaskRequest {
            task: input::text_or_stdin(self.task)?,
            context: self.context,
            cwd: self.cwd.or(default_cwd).map(input::folder).transpose()?,
            session_id: self.session_id.map(Into::into),
            title: self.title,
            preset: self.preset,
            sandbox: self.sandbox,
            read: self.read.into_iter().map(input::folder).collect::<Result<_, _>>()?,
            hosts: self.hosts,
            // The client sends it as a header.
            caller_path: None,
            model: self.model,
            effort: self.effort,
            repair_model: self.repair_model,
            max_cost: self.max_cost,
            fresh: self.fresh,
            checks: Some(self.checks).filter(|checks| !checks.is_empty()),
            max_repairs: self.max_repairs,
            isolation: self.worktree.then_some(Isolation::Worktree),
            land: self.land.then_some(Land::Auto),
            setup: self.setup,
            after: self.after.into_iter().map(Into::into).collect(),
            idempotency_key: self.idempotency_key,
            timeout_ms: self.timeout_ms,
            max_steps: self.max_steps,
            max_tokens: self.max_tokens,
        })
    }
}

pub async fn execute(args: Args, config: &Config, output: Output) -> CommandResult {
    // `Wait` leaves the needs of other tasks for their own callers to hear of.
    let submission = Submission {
        request: args.into_request()?,
        wait_ms: None,
        on_approval: Some(OnApproval::Wait),
        detail: None,
    };
    let client = Client::starting(config).await?.with_own_path();
    // Set up first, so that no Ctrl-C falls between the task's start and our knowing its id.
    let mut interrupts = signal(SignalKind::interrupt()).map_err(failure::system("watching for Ctrl-C"))?;
    let id = client.call(TaskInbox(submission)).await?.task.task_id;
    let reply = tokio::select! {
        reply = follow(&client, &id) => reply?,
        _ = interrupts.recv() => tokio::select! {
            reply = cancel(config, &id) => reply?,
            _ = interrupts.recv() => return Ok(exit::INTERRUPTED.into()),
        },
    };
    let code = exit::for_tasks(&[reply.task.status]);
    output.show(&FlatTaskReply(reply), |FlatTaskReply(reply)| task_text::describe(&reply.task));
    Ok(code)
}

async fn cancel(config: &Config, id: &TaskId) -> Result<TaskReply, Failure> {
    output::note("\nCancelling the task. Press Ctrl-C again to leave without waiting.");
    let client = Client::starting(config).await?;
    client.call(TaskCancel { task_id: id.clone() }).await?;
    watch(&client, id).await
}

/// The task, once it has ended or needs input that nobody here can give.
async fn follow(client: &Client<'_>, id: &TaskId) -> Result<TaskReply, Failure> {
    let mut prompt = Prompt::open();
    loop {
        let reply = watch(client, id).await?;
        let (Some(prompt), Some(oldest)) = (&mut prompt, reply.task.pending.first()) else {
            return Ok(reply);
        };
        if prompt.settle(client, id, oldest).await? == Asked::InputClosed {
            return Ok(reply);
        }
    }
}

/// Shows progress, if standard error is a terminal, until the task ends or needs input.
async fn watch(client: &Client<'_>, id: &TaskId) -> Result<TaskReply, Failure> {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
    let spinner = ProgressBar::new_spinner()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
        .with_finish(ProgressFinish::AndClear);
    let mut harness = HarnessState::Starting;
    loop {
        let nothing_to_show = spinner.is_hidden() && harness == HarnessState::Ready;
        let reply = client.task(id, if nothing_to_show { MAX_WAIT } else { REFRESH }).await?;
        if reply.task.status.is_final() || reply.task.status == Status::NeedsInput {
            return Ok(reply);
        }
        if harness != HarnessState::Ready {
            let now = client.call_across_restarts(StatusGet {}).await?.harness.state;
            if now == HarnessState::Installing && harness != now {
                spinner.suspend(|| output::note(client::INSTALLING));
            }
            harness = now;
        }
        spinner.set_message(task_text::progress(&reply.task));
        spinner.tick();
    }
}
