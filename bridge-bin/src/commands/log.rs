//! `log`: a session as a dialogue.

use serde_json::{Value, json};

use super::{Outcome, exit_code};
use crate::{
    client::Client,
    output::{Output, fields, items, one_line, paragraphs, plain},
    settings::Config,
};

#[derive(clap::Args)]
pub struct Args {
    /// As `sessions` and `search` show it
    session_id: String,
    /// Show the last N events, at most 500 [default: 50]
    #[arg(long, value_name = "N")]
    tail: Option<usize>,
    /// Show the first N events
    #[arg(long, value_name = "N")]
    head: Option<usize>,
    /// Which events to show [default: prompts, answers, tool calls and results]
    #[arg(long, value_parser = ["dialog", "tools", "all"])]
    preset: Option<String>,
    /// Show the events around this one, numbered as `search` shows it
    #[arg(long, value_name = "SEQ", conflicts_with = "before")]
    around: Option<u64>,
    /// Show the events before this one
    #[arg(long, value_name = "SEQ")]
    before: Option<u64>,
}

pub async fn execute(args: Args, config: &Config, output: Output) -> Outcome {
    let arguments = json!({
        "sessionId": args.session_id,
        "tail": args.tail,
        "head": args.head,
        "preset": args.preset,
        "aroundSeq": args.around,
        "beforeSeq": args.before,
    });
    output.show(&Client::starting(config).await?.call("session_log", arguments).await?, describe);
    Ok(exit_code(true))
}

fn describe(log: &Value) -> String {
    let events = items(&log["events"]);
    let header = fields(&[
        ("Session", plain(&log["header"]["id"])),
        ("Title", plain(&log["header"]["title"])),
        ("Folder", plain(&log["header"]["cwd"])),
        ("Damaged", log.get("damaged").map(|n| format!("{n} of its frames and rows")).unwrap_or_default()),
    ]);
    let earlier = log.get("nextBeforeSeq").map(|seq| format!("; for earlier ones, use --before {seq}"));
    let footer = format!("{} of {} events{}", events.len(), log["totalMatched"], earlier.unwrap_or_default());
    paragraphs([header].into_iter().chain(events.iter().map(event)).chain([footer]))
}

/// The text is indented, so that none of it can pass for the heading of another event.
fn event(event: &Value) -> String {
    let kind = plain(&event["type"]);
    let shown = ["seq", "time", "type", "name", "isError", "source", "callId", "text", "args"];
    let speaker = match kind.as_str() {
        "user/message" if event.get("source").is_none_or(|source| source == "user") => "User".into(),
        "user/message" => format!("Context ({})", plain(&event["source"])),
        "assistant/message" => "Agent".into(),
        "tool/call" => "Call".into(),
        "tool/result" if event["isError"] == true => "Error".into(),
        "tool/result" => "Result".into(),
        _ => kind,
    };
    let speaker = format!("{speaker} {}", plain(&event["name"]));
    let heading = one_line(&format!("#{} {}  {}", event["seq"], speaker.trim_end(), plain(&event["time"])));
    let mut body = vec![plain(&event["text"]), plain(&event["args"])];
    let rest = event.as_object().into_iter().flatten().filter(|(name, _)| !shown.contains(&name.as_str()));
    body.extend(rest.map(|(name, value)| format!("{name}: {}", plain(value))));
    body.iter().flat_map(|text| text.lines()).fold(heading, |all, line| all + "\n    " + line)
}
