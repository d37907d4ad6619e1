//! `diff`: what one task changed.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use bridge_api::tools::{Patch, TaskDiff};

use crate::{
    client::Client,
    escape,
    exit::CommandResult,
    output::{self, Output},
    settings::Config,
};

#[derive(clap::Args)]
pub struct Args {
    /// As `tasks` shows it
    task_id: String,
    /// Only this file or folder, from the task's folder
    path: Option<String>,
}

pub async fn execute(Args { task_id, path }: Args, config: &Config, output: Output) -> CommandResult {
    let client = Client::starting(config).await?;
    // What is piped may go to `git apply`.
    let binary = !output.json && !io::stdout().is_terminal();
    let page = |offset| {
        client.call(TaskDiff { task_id: task_id.as_str().into(), path: path.clone(), offset, binary })
    };
    let first = page(None).await?;
    let (mut patch, mut next) = (first.patch, first.next_offset);
    while next.is_some() {
        let more = page(next).await?;
        patch.diff += &more.patch.diff;
        next = more.next_offset;
    }
    if output.json {
        output::json(&patch);
    } else {
        output::patch(&patch.diff);
        warn_if_incomplete(&patch);
    }
    Ok(ExitCode::SUCCESS)
}

fn warn_if_incomplete(patch: &Patch) {
    if let Some(why) = &patch.note {
        let missing: String =
            patch.not_shown.iter().map(|path| format!("\n  {}", escape::one_line(path))).collect();
        output::note(&format!("This patch is incomplete: {why}.{missing}"));
    }
}
