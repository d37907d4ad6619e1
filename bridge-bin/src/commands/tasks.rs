//! `tasks` and `cancel`.

use serde_json::{Value, json};

use super::{Outcome, exit_code, page::Page};
use crate::{
    client::Client,
    output::{self, Output, items},
    settings::Config,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only tasks with this status
    #[arg(long, value_parser = ["queued", "running", "needs_input", "done", "error", "cancelled"])]
    status: Option<String>,
    #[command(flatten)]
    page: Page,
}

pub async fn list(args: Args, config: &Config, output: Output) -> Outcome {
    let mut filter = args.page.into_arguments()?;
    filter["status"] = json!(args.status);
    output.show(&Client::starting(config).await?.call("task_list", filter).await?, table);
    Ok(exit_code(true))
}

fn table(page: &Value) -> String {
    let tasks = items(&page["tasks"]);
    if tasks.is_empty() {
        return "No tasks.".into();
    }
    let columns =
        [("ID", "id"), ("STATUS", "status"), ("CREATED", "createdAt"), ("FOLDER", "cwd"), ("TITLE", "title")];
    output::table(&columns, tasks) + &output::more(page)
}

pub async fn cancel(id: &str, config: &Config, output: Output) -> Outcome {
    let reply = Client::starting(config).await?.call("task_cancel", json!({"taskId": id})).await?;
    Ok(output.receipt(&reply, if reply["status"] == "cancelled" { "Cancelled." } else { "It is stopping." }))
}
