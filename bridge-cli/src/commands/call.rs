//! `call`: any tool, with JSON in and out.

use std::io::{IsTerminal, stdout};

use bridge_api::{ErrorCode, Failure};
use serde_json::{Map, Value, json};

use crate::{
    client::{self, Client},
    exit::{self, CommandResult},
    input::text_or_stdin,
    output::Output,
    settings::Config,
};

#[derive(clap::Args)]
pub struct Args {
    /// The tool's name, such as status_get
    tool: String,
    /// Its arguments as a JSON object, or - to read them from standard input
    #[arg(default_value = "{}", value_name = "JSON")]
    arguments: String,
}

pub async fn execute(args: Args, config: &Config, output: Output) -> CommandResult {
    let text = text_or_stdin(args.arguments)?;
    let arguments: Map<String, Value> = serde_json::from_str(&text).map_err(|error| {
        let fix = r#"pass a JSON object in single quotes, such as '{"text":"hi"}'"#;
        Failure::new(ErrorCode::InvalidArgument, "invalid arguments", &text, error, fix)
    })?;
    let client = Client::starting(config).await?;
    let reply = match client.call_by_name(&args.tool, &arguments).await {
        Ok(text) => {
            serde_json::from_str(&text).map_err(|error| client::unexpected_reply(&args.tool, error))?
        }
        Err(failure) => json!(failure),
    };
    output
        .show(&reply, |reply| if stdout().is_terminal() { format!("{reply:#}") } else { reply.to_string() });
    Ok(exit::success_if(reply.get("error").is_none()))
}
