//! `tasks` and `cancel`.

use std::path::PathBuf;

use comfy_table::{Table, presets};
use serde_json::{Value, json};

use super::{Outcome, exit_code, folder};
use crate::{
    client::Client,
    output::{Output, items, one_line, plain},
    settings::Config,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only tasks with this status
    #[arg(long, value_parser = ["queued", "running", "needs_input", "done", "error", "cancelled"])]
    status: Option<String>,
    /// Only tasks in this folder
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
    /// How many to show, at most 100 [default: 20]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// How many of the newest to skip
    #[arg(long, value_name = "N")]
    offset: Option<usize>,
}

pub async fn list(args: Args, config: &Config, output: Output) -> Outcome {
    let cwd = args.cwd.map(folder).transpose()?;
    let filter = json!({"status": args.status, "cwd": cwd, "limit": args.limit, "offset": args.offset});
    output.show(&Client::starting(config).await?.call("task_list", filter).await?, table);
    Ok(exit_code(true))
}

fn table(page: &Value) -> String {
    let tasks = items(&page["tasks"]);
    if tasks.is_empty() {
        return "No tasks.".into();
    }
    let row = |task: &Value| {
        ["id", "status", "createdAt", "cwd", "title"].map(|name| one_line(&plain(&task[name])))
    };
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["ID", "STATUS", "CREATED", "FOLDER", "TITLE"]);
    table.add_rows(tasks.iter().map(row)).column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    let more = page
        .get("nextOffset")
        .map(|next| format!("\n{} of {}; for more, add --offset {next}", page["count"], page["total"]));
    table.trim_fmt() + &more.unwrap_or_default()
}

pub async fn cancel(id: &str, config: &Config, output: Output) -> Outcome {
    let reply = Client::starting(config).await?.call("task_cancel", json!({"taskId": id})).await?;
    Ok(output.receipt(&reply, if reply["status"] == "cancelled" { "Cancelled." } else { "It is stopping." }))
}
