//! `diff`: what one task changed.

use serde_json::{Value, json};

use super::{Outcome, exit_code};
use crate::{
    client::Client,
    output::{self, Output, items, one_line, plain},
    settings::Config,
};

#[derive(clap::Args)]
pub struct Args {
    /// As `tasks` shows it
    task_id: String,
    /// Only this file or folder, from the task's folder
    path: Option<String>,
}

pub async fn execute(Args { task_id, path }: Args, config: &Config, output: Output) -> Outcome {
    let client = Client::starting(config).await?;
    let page = |offset| client.call("task_diff", json!({"taskId": task_id, "path": path, "offset": offset}));
    let mut whole = page(0).await?;
    let (mut diff, mut next) = (plain(&whole["diff"]), whole["nextOffset"].as_u64());
    while let Some(offset) = next {
        let more = page(offset).await?;
        diff += &plain(&more["diff"]);
        next = more["nextOffset"].as_u64();
    }
    if output.json {
        whole["diff"] = diff.into();
        if let Some(fields) = whole.as_object_mut() {
            fields.retain(|name, _| !matches!(name.as_str(), "offset" | "nextOffset" | "truncated"));
        }
        output.show(&whole, Value::to_string);
        return Ok(exit_code(true));
    }
    output::patch(&diff);
    let left_out = items(&whole["notShown"]).iter().map(plain);
    // A line of a file starts with a sign or a space, so only git's own words match.
    let binary = diff.lines().filter(|line| line.starts_with("Binary files ")).map(String::from);
    let missing: String = left_out.chain(binary).map(|line| format!("\n  {}", one_line(&line))).collect();
    if !missing.is_empty() {
        let why = whole["note"].as_str().unwrap_or("git apply refuses a patch that names a binary file");
        output::note(&format!("This patch is incomplete: {why}.{missing}"));
    }
    Ok(exit_code(true))
}
