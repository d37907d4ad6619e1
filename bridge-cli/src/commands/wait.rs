//! `wait`: blocks until tasks end, or cannot go on without the user.

use std::{process::ExitCode, time::Duration};

use bridge_api::{
    Progress, Status, Task, Until,
    tools::{FlatTaskReply, MAX_WAIT, TaskWait},
};
use bridge_core::TaskId;
use serde::Serialize;

use super::task_text;
use crate::{
    client::Client,
    exit::{self, CommandResult},
    layout,
    output::Output,
    settings::Config,
};

#[derive(clap::Args)]
pub struct Args {
    /// The tasks to wait for
    #[arg(required = true, value_name = "TASK_ID")]
    ids: Vec<String>,
    /// Wait until all have ended, not just the first
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
struct AwaitedTasks {
    tasks: Vec<FlatTaskReply>,
}

pub async fn execute(args: Args, config: &Config, output: Output) -> CommandResult {
    let client = Client::starting(config).await?;
    let ids: Vec<TaskId> = args.ids.into_iter().map(Into::into).collect();
    let until = if args.all { Until::All } else { Until::Any };
    let wait = |limit: Duration| TaskWait {
        task_ids: Some(ids.clone()),
        until: Some(until),
        wait_ms: Some(limit.as_millis() as u64),
        attention: Some(false),
    };
    // This call is not repeated, so a server that never answers is reported and not taken for one that restarts.
    client.call(wait(Duration::ZERO)).await?;
    loop {
        client.call_across_restarts(wait(MAX_WAIT)).await?;
        let mut tasks = Vec::new();
        for id in &ids {
            tasks.push(FlatTaskReply(client.task(id, Duration::ZERO).await?));
        }
        if let Some(code) = exit_code(&Vec::from_iter(tasks.iter().map(|reply| &reply.0.task)), until) {
            output.show(&AwaitedTasks { tasks }, describe);
            return Ok(code);
        }
    }
}

/// `None` while the wait must go on.
fn exit_code(tasks: &[&Task], until: Until) -> Option<ExitCode> {
    let statuses: Vec<_> = tasks.iter().map(|task| task.status).collect();
    let enough_ended = match until {
        Until::Any => statuses.iter().any(|status| status.is_final()),
        Until::All => statuses.iter().all(|status| status.is_final()),
    };
    if enough_ended || statuses.contains(&Status::NeedsInput) {
        return Some(exit::for_tasks(&statuses));
    }
    let mut unfinished = tasks.iter().filter(|task| !task.status.is_final());
    let all_need_apply =
        unfinished.all(|task| task.progress.as_ref().and_then(Progress::task_to_apply).is_some());
    all_need_apply.then(|| exit::NEEDS_USER.into())
}

fn describe(AwaitedTasks { tasks }: &AwaitedTasks) -> String {
    layout::paragraphs(tasks.iter().map(|FlatTaskReply(reply)| match tasks.len() {
        1 => task_text::describe(&reply.task),
        _ => format!("== {} ==\n{}", reply.task.task_id, task_text::describe(&reply.task)),
    }))
}
