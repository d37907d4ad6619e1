//! `diff`: what one task changed.

use std::process::ExitCode;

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
    let page =
        |offset| client.call(TaskDiff { task_id: task_id.as_str().into(), path: path.clone(), offset });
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
    // A line of a file starts with a sign or a space, so only git's own words match.
    let binary = patch.diff.lines().filter(|line| line.starts_with("Binary files "));
    let missing = patch.not_shown.iter().map(String::as_str).chain(binary);
    let missing: String = missing.map(|line| format!("\n  {}", escape::one_line(line))).collect();
    if !missing.is_empty() {
        let why = patch.note.as_deref().unwrap_or("git apply refuses a patch that names a binary file");
        output::note(&format!("This patch is incomplete: {why}.{missing}"));
    }
}
