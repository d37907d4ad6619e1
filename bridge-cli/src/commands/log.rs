//! `log`: a session as a dialogue.

use std::process::ExitCode;

use bridge_api::tools::{LogEvent, LogPreset, LogReply, SessionLog};

use crate::{
    client::Client,
    escape,
    exit::CommandResult,
    input::one_of,
    layout::{self, plain},
    output::Output,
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
    #[arg(long, value_parser = one_of::<LogPreset>(["dialog", "tools", "all"]))]
    preset: Option<LogPreset>,
    /// Show the events around this one, numbered as `search` shows it
    #[arg(long, value_name = "SEQ", conflicts_with = "before")]
    around: Option<u64>,
    /// Show the events before this one
    #[arg(long, value_name = "SEQ")]
    before: Option<u64>,
}

pub async fn execute(args: Args, config: &Config, output: Output) -> CommandResult {
    let request = SessionLog {
        session_id: args.session_id.into(),
        tail: args.tail,
        head: args.head,
        preset: args.preset,
        types: None,
        around_seq: args.around,
        before_seq: args.before,
        text_offset: None,
    };
    output.show(&Client::starting(config).await?.call(request).await?, describe);
    Ok(ExitCode::SUCCESS)
}

fn describe(log: &LogReply) -> String {
    let header = layout::fields(&[
        ("Session", plain(&log.header.id)),
        ("Title", plain(&log.header.title)),
        ("Folder", plain(&log.header.cwd)),
        ("Damaged", log.damaged.map(|count| format!("{count} of its frames and rows")).unwrap_or_default()),
    ]);
    let earlier = log.next_before_seq.map(|seq| format!("; for earlier ones, use --before {seq}"));
    let footer =
        format!("{} of {} events{}", log.events.len(), log.total_matched, earlier.unwrap_or_default());
    layout::paragraphs([header].into_iter().chain(log.events.iter().map(describe_event)).chain([footer]))
}

/// The text is indented, so that none of it can pass for the heading of another event.
fn describe_event(event: &LogEvent) -> String {
    let details = &event.details;
    let speaker = format!("{} {}", speaker(event), plain(&details.name));
    let mut text =
        escape::one_line(&format!("#{} {}  {}", event.seq, speaker.trim_end(), plain(&event.time)));
    let labelled = [
        ("turn", plain(&details.turn)),
        ("step", plain(&details.step)),
        ("reason", plain(&details.reason)),
        ("childId", plain(&details.child_id)),
        ("moreChars", plain(&event.more_chars)),
    ];
    let mut body = vec![plain(&event.text), plain(&event.args)];
    body.extend(
        labelled
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("{name}: {value}")),
    );
    for line in body.iter().flat_map(|part| part.lines()) {
        text.extend(["\n    ", line]);
    }
    text
}

fn speaker(event: &LogEvent) -> String {
    match event.kind.as_deref().unwrap_or_default() {
        "user/message" => match &event.details.source {
            Some(source) => format!("Context ({source})"),
            None => "User".into(),
        },
        "assistant/message" => "Agent".into(),
        "tool/call" => "Call".into(),
        "tool/result" if event.details.is_error => "Error".into(),
        "tool/result" => "Result".into(),
        other => other.into(),
    }
}
