//! `search`.

use serde_json::{Value, json};

use super::{Outcome, exit_code, page::Page};
use crate::{
    client::Client,
    output::{Output, Span, items, more, one_line, plain},
    settings::Config,
};

#[derive(clap::Args)]
pub struct Args {
    /// The text to find, in any letter case
    query: String,
    /// Read the query as a regular expression
    #[arg(long)]
    regex: bool,
    /// Only sessions updated since this time, such as 2027-01-31
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Where to look, separated by commas [default: all but context]
    #[arg(long = "in", value_name = "PARTS", value_delimiter = ',')]
    #[arg(value_parser = ["title", "prompt", "answer", "tool", "context"])]
    parts: Option<Vec<String>>,
    #[command(flatten)]
    page: Page,
}

pub async fn execute(args: Args, config: &Config, output: Output) -> Outcome {
    let mut arguments = args.page.into_arguments()?;
    arguments["query"] = json!(args.query);
    arguments["regex"] = json!(args.regex);
    arguments["since"] = json!(args.since);
    arguments["in"] = json!(args.parts);
    let page = Client::starting(config).await?.call("session_search", arguments).await?;
    output.show_spans(&page, describe);
    Ok(exit_code(page["total"] != 0))
}

fn describe(page: &Value) -> Vec<Span> {
    match items(&page["results"]) {
        [] if page["total"] == 0 => vec![Span::Plain("No matches.".into())],
        [] => vec![Span::Plain(format!("No more matches; there are {} in all.", page["total"]))],
        hits => hits.iter().flat_map(hit).chain([Span::Plain(more(page).trim_start().into())]).collect(),
    }
}

fn hit(hit: &Value) -> [Span; 3] {
    let [id, title, time, cwd] =
        ["sessionId", "title", "updatedAt", "cwd"].map(|it| one_line(&plain(&hit[it])));
    let place = hit["seq"].as_u64().map_or("title".into(), |seq| format!("#{seq}"));
    let [start, end] = [0, 1].map(|side| hit["highlight"][side].as_u64().unwrap_or_default() as usize);
    let snippet = plain(&hit["snippet"]);
    let mut chars = snippet.chars().map(|c| if c.is_whitespace() { ' ' } else { c });
    let [before, found, after] = [start, end.saturating_sub(start), usize::MAX]
        .map(|count| chars.by_ref().take(count).collect::<String>());
    [
        Span::Plain(format!("{id}  {title}\n  {time}  {cwd}\n  {place}: {before}")),
        Span::Highlighted(found),
        Span::Plain(after + "\n\n"),
    ]
}
