//! `call`: any tool, with JSON in and out.

use std::io::{IsTerminal, stdout};

use bridge_core::{ErrorCode, Failure};
use serde_json::{Map, Value, json};

use super::{Outcome, exit_code, text_or_stdin};
use crate::{client::Client, output::Output, settings::Config};

#[derive(clap::Args)]
pub struct Args {
    /// The tool's name, such as status_get
    tool: String,
    /// Its arguments as a JSON object, or - to read them from standard input
    #[arg(default_value = "{}", value_name = "JSON")]
    arguments: String,
}

pub async fn execute(args: Args, config: &Config, output: Output) -> Outcome {
    let text = text_or_stdin(args.arguments)?;
    let arguments: Map<String, Value> = serde_json::from_str(&text).map_err(|error| {
        let fix = r#"pass a JSON object in single quotes, such as '{"text":"hi"}'"#;
        Failure::new(ErrorCode::InvalidArgument, "invalid arguments", &text, error, fix)
    })?;
    let client = Client::starting(config).await?;
    let reply = client.reply(&args.tool, arguments.into()).await.unwrap_or_else(|failure| json!(failure));
    output
        .show(&reply, |reply| if stdout().is_terminal() { format!("{reply:#}") } else { reply.to_string() });
    Ok(exit_code(reply.get("error").is_none()))
}
