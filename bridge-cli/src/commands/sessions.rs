//! `sessions`.

use std::process::ExitCode;

use bridge_api::tools::{SessionFilter, SessionList, SessionPage};

use super::list_args::ListArgs;
use crate::{
    client::Client,
    exit::CommandResult,
    layout::{self, plain},
    output::Output,
    settings::Config,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    list: ListArgs,
}

pub async fn execute(Args { list }: Args, config: &Config, output: Output) -> CommandResult {
    let request =
        SessionList { filter: SessionFilter { cwd: list.cwd()?, since: None }, paging: list.paging() };
    output.show(&Client::starting(config).await?.call(request).await?, describe);
    Ok(ExitCode::SUCCESS)
}

fn describe(reply: &SessionPage) -> String {
    let rows = reply.sessions.iter().map(|row| {
        [
            plain(&row.id),
            plain(&row.updated_at),
            plain(&row.message_count),
            plain(&row.cwd),
            plain(&row.title),
        ]
    });
    let mut text = if reply.sessions.is_empty() {
        "No sessions.".into()
    } else {
        layout::table(["ID", "UPDATED", "MESSAGES", "FOLDER", "TITLE"], rows)
            + &layout::next_page_hint(&reply.page)
    };
    if reply.skipped > 0 {
        text += &format!("\n\nLogs left out, as unreadable or of a newer Harness: {}", reply.skipped);
    }
    text
}
