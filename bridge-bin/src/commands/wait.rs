//! `wait`: blocks until tasks end or one needs input.

use serde_json::{Value, json};

use super::{Outcome, report};
use crate::{
    client::Client,
    output::{self, Output, items},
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

pub async fn execute(Args { ids, all }: Args, config: &Config, output: Output) -> Outcome {
    let client = Client::starting(config).await?;
    let until = if all { "all" } else { "any" };
    let wait = |wait_ms: u64| json!({"taskIds": ids, "until": until, "waitMs": wait_ms, "attention": false});
    // A server that turns us away from the start is not one that restarts.
    client.call("task_wait", wait(0)).await?;
    loop {
        client.read("task_wait", wait(bridge_mcp::MAX_WAIT.as_millis() as u64)).await?;
        let mut tasks = Vec::new();
        for id in &ids {
            tasks.push(client.task(&json!(id), 0).await?);
        }
        let ended = tasks.iter().filter(|task| report::has_ended(task)).count();
        if ended >= if all { tasks.len() } else { 1 } || tasks.iter().any(report::needs_input) {
            output.show(&json!({"tasks": tasks}), describe);
            return Ok(report::exit(&tasks));
        }
    }
}

fn describe(reply: &Value) -> String {
    let tasks = items(&reply["tasks"]);
    let heading = |task: &Value| match tasks.len() {
        1 => String::new(),
        _ => format!("== {} ==\n", output::plain(&task["taskId"])),
    };
    output::paragraphs(tasks.iter().map(|task| heading(task) + &report::task(task)))
}
