//! `tasks` and `cancel`.

use std::{path::PathBuf, process::ExitCode};

use bridge_api::{
    Status,
    tools::{TaskCancel, TaskList, TaskPage},
};
use bridge_core::TaskId;

use super::list_args::ListArgs;
use crate::{
    client::Client,
    exit::CommandResult,
    input::one_of,
    layout::{self, plain},
    output::Output,
    settings::Config,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only tasks with this status
    #[arg(long, value_parser = one_of::<Status>(Status::ALL.map(Status::as_str)))]
    status: Option<Status>,
    /// Only tasks with all these words in their title, text or answer
    #[arg(long, value_name = "WORDS")]
    query: Option<String>,
    /// Only tasks that changed this file or folder
    #[arg(long)]
    path: Option<PathBuf>,
    /// Only tasks since this time, such as 2027-01-31 or 7d
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    #[command(flatten)]
    list: ListArgs,
}

pub async fn list(args: Args, config: &Config, output: Output) -> CommandResult {
    let Args { status, query, path, since, list } = args;
    let request = TaskList { status, cwd: list.cwd()?, query, path, since, paging: list.paging() };
    output.show(&Client::starting(config).await?.call(request).await?, describe);
    Ok(ExitCode::SUCCESS)
}

fn describe(reply: &TaskPage) -> String {
    if reply.tasks.is_empty() {
        return "No tasks.".into();
    }
    let rows = reply.tasks.iter().map(|row| {
        [plain(&row.id), plain(&row.status), plain(&row.created_at), plain(&row.cwd), plain(&row.title)]
    });
    layout::table(["ID", "STATUS", "CREATED", "FOLDER", "TITLE"], rows) + &layout::next_page_hint(&reply.page)
}

pub async fn cancel(task_id: TaskId, config: &Config, output: Output) -> CommandResult {
    let reply = Client::starting(config).await?.call(TaskCancel { task_id }).await?;
    let done = if reply.status == Status::Cancelled { "Cancelled." } else { "It is stopping." };
    Ok(output.receipt(&reply, reply.failure.as_ref(), done))
}
