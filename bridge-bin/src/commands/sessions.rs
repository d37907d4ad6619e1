//! `sessions`.

use serde_json::Value;

use super::{Outcome, exit_code, page::Page};
use crate::{
    client::Client,
    output::{self, Output, items, more, paragraphs},
    settings::Config,
};

pub async fn execute(page: Page, config: &Config, output: Output) -> Outcome {
    let arguments = page.into_arguments()?;
    output.show(&Client::starting(config).await?.call("session_list", arguments).await?, describe);
    Ok(exit_code(true))
}

fn describe(page: &Value) -> String {
    let columns = [
        ("ID", "id"),
        ("UPDATED", "updatedAt"),
        ("MESSAGES", "messageCount"),
        ("FOLDER", "cwd"),
        ("TITLE", "title"),
    ];
    let table = match items(&page["sessions"]) {
        [] => "No sessions.".into(),
        sessions => output::table(&columns, sessions) + &more(page),
    };
    let skipped = page["skipped"].as_u64().filter(|count| *count > 0);
    let skipped = skipped.map(|count| format!("Logs left out, as unreadable or of a newer Harness: {count}"));
    paragraphs([table, skipped.unwrap_or_default()])
}
