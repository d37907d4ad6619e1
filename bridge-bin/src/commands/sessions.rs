//! `sessions`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Outcome, exit_code, folder};
use crate::{
    client::Client,
    output::{self, Output, items, more, paragraphs},
    settings::Config,
};

/// Which sessions to show.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Only sessions in or under this folder
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
    /// How many sessions to show, at most 100 [default: 20]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// How many sessions to skip
    #[arg(long, value_name = "N")]
    offset: Option<usize>,
}

impl Args {
    pub fn into_arguments(self) -> Result<Value, bridge_core::Failure> {
        Ok(json!({"cwd": self.cwd.map(folder).transpose()?, "limit": self.limit, "offset": self.offset}))
    }
}

pub async fn execute(args: Args, config: &Config, output: Output) -> Outcome {
    let arguments = args.into_arguments()?;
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
