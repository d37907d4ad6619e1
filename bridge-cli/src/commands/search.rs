//! `search`.

use bridge_api::tools::{Matching, SearchHit, SearchPage, SearchPart, SessionFilter, SessionSearch};

use super::list_args::ListArgs;
use crate::{
    client::Client,
    escape,
    exit::{self, CommandResult},
    input::one_of,
    layout::{self, plain},
    output::{Output, Span},
    settings::Config,
};

#[derive(clap::Args)]
pub struct Args {
    /// The text to find, in any letter case
    #[arg(required = true)]
    query: Vec<String>,
    /// Rank sessions by the words, in any order and any form
    #[arg(long, conflicts_with = "regex")]
    words: bool,
    /// Read the query as a regular expression
    #[arg(long)]
    regex: bool,
    /// Only sessions updated since this time, such as 2027-01-31
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Where to look, separated by commas [default: all but context]
    #[arg(long = "in", value_name = "PARTS", value_delimiter = ',')]
    #[arg(value_parser = one_of::<SearchPart>(["title", "prompt", "answer", "tool", "context"]))]
    parts: Option<Vec<SearchPart>>,
    #[command(flatten)]
    list: ListArgs,
}

pub async fn execute(args: Args, config: &Config, output: Output) -> CommandResult {
    let request = SessionSearch {
        query: args.query.join(" "),
        matching: args.words.then_some(Matching::Words),
        regex: args.regex,
        parts: args.parts,
        filter: SessionFilter { cwd: args.list.cwd()?, since: args.since },
        paging: args.list.paging(),
    };
    let reply = Client::starting(config).await?.call(request).await?;
    output.show_spans(&reply, describe);
    Ok(exit::success_if(reply.page.total > 0))
}

fn describe(SearchPage { page, results, related, .. }: &SearchPage) -> Vec<Span> {
    if !related.is_empty() {
        let heading = Span::Plain("No exact match. These have some of the words:\n\n".into());
        let footer = Span::Plain("For more, add --words.".into());
        return [heading].into_iter().chain(related.iter().flat_map(describe_hit)).chain([footer]).collect();
    }
    let footer = if page.total == 0 {
        "No matches.".into()
    } else if results.is_empty() {
        format!("No more matches; there are {} in all.", page.total)
    } else {
        layout::next_page_hint(page).trim_start().into()
    };
    results.iter().flat_map(describe_hit).chain([Span::Plain(footer)]).collect()
}

fn describe_hit(hit: &SearchHit) -> [Span; 3] {
    let [id, title, time, cwd] =
        [plain(&hit.session_id), plain(&hit.title), plain(&hit.updated_at), plain(&hit.cwd)]
            .map(|text| escape::one_line(&text));
    let place = hit.seq.map_or("title".into(), |seq| format!("#{seq}"));
    let [start, end] = hit.highlight;
    let mut chars = hit.snippet.chars().map(|c| if c.is_whitespace() { ' ' } else { c });
    let before: String = chars.by_ref().take(start).collect();
    let found: String = chars.by_ref().take(end.saturating_sub(start)).collect();
    let after: String = chars.collect();
    [
        Span::Plain(format!("{id}  {title}\n  {time}  {cwd}\n  {place}: {before}")),
        Span::Highlighted(found),
        Span::Plain(after + "\n\n"),
    ]
}
