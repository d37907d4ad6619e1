//! The tables. A figure that was not measured is NaN, and shows as an empty cell.

use super::peers::Peers;
use super::queries::Query;
use super::{Figures, Scale};
use crate::measure::table;

#[derive(Clone, Copy)]
enum Target {
    None,
    TimesFaster(f64),
    AtMostTimes(f64),
}

pub fn print(queries: &[Query], ours: &Figures, peers: Option<&Peers>, scale: Option<&Scale>) {
    use Target::{AtMostTimes, TimesFaster};
    let peer = |figure: &dyn Fn(&Peers) -> f64| peers.map_or(f64::NAN, figure);
    let search = |at: usize| peer(&|peers| peers.searches[at]);
    let of_kind = |regex| (0..queries.len()).filter(move |at| queries[*at].regex == regex);
    let slowest =
        |regex| of_kind(regex).max_by(|a, b| ours.searches[*a].total_cmp(&ours.searches[*b])).unwrap();
    let rare = queries.iter().position(|query| query.name == "rare").unwrap();
    let (literal, regex) = (slowest(false), slowest(true));
    // A quicker pattern may still be the one that comes closest to missing the target.
    let lead = |at: &usize| search(*at) / ours.searches[*at];
    let regex = peers.and_then(|_| of_kind(true).min_by(|a, b| lead(a).total_cmp(&lead(b)))).unwrap_or(regex);

    let title = format!("History of {} sessions ({:.0} MB compressed)", ours.sessions, ours.store_mb);
    table(&title, &["", "Bridge", "Against", "Its figure", "Ratio", "Target", "Met"]);
    let ms = |name: &str, ours, against, theirs, target| row(name, "ms", ours, against, theirs, target);
    ms("Warm search, a rare word", ours.searches[rare], "Harness", search(rare), TimesFaster(500.0));
    ms("The same", ours.searches[rare], "`rg -z`", peer(&|peers| peers.rg_rare), Target::None);
    let name = format!("Warm search, the slowest literal ({})", code(&queries[literal]));
    ms(&name, ours.searches[literal], "Harness", search(literal), TimesFaster(100.0));
    let name = format!("Regex search, the worst ({})", code(&queries[regex]));
    ms(&name, ours.searches[regex], "`rg -z`", search(regex), TimesFaster(20.0));
    let first = peer(&|peers| peers.first_search);
    ms(
        "Start with no index to first answer",
        ours.cold_start,
        "Harness's first search",
        first,
        TimesFaster(50.0),
    );
    ms("The same", ours.cold_start, "`zstd -dc`", peer(&|peers| peers.zstd), AtMostTimes(3.0));
    ms(
        "Start with an index to first answer",
        ours.warm_start,
        "Harness's warm search",
        search(rare),
        TimesFaster(10.0),
    );
    ms(
        "`session_list`, with titles and figures",
        ours.list,
        "Harness",
        peer(&|peers| peers.list),
        TimesFaster(300.0),
    );
    row("Index on disk", "MB", ours.index_mb, "Harness", peer(&|peers| peers.index_mb), AtMostTimes(0.5));
    row("Private memory after the build", "MB", ours.memory_mb, "A fixed limit", 50.0, AtMostTimes(1.0));
    if let Some(scale) = scale {
        let (name, against) = (format!("At {} sessions", ours.sessions * 10), "A tenth of them");
        ms(
            &format!("{name}: start with no index"),
            scale.cold_start,
            against,
            ours.cold_start,
            AtMostTimes(12.0),
        );
        ms(&format!("{name}: a rare word"), scale.rare, against, ours.searches[rare], AtMostTimes(3.0));
        row(&format!("{name}: private memory"), "MB", scale.memory_mb, against, ours.memory_mb, Target::None);
    }
    for (name, figure) in &ours.others {
        ms(name, *figure, "", f64::NAN, Target::None);
    }

    for (regex, title, peer) in [(false, "Literal searches", "Harness"), (true, "Regex searches", "`rg -z`")]
    {
        let columns = ["", "Query", "Sessions", "Bridge", peer, "Times faster", "Harness finds"];
        table(title, &columns[..columns.len() - usize::from(regex)]);
        for at in of_kind(regex) {
            let (query, figures) =
                (&queries[at], [(ours.searches[at], " ms"), (search(at), " ms"), (lead(&at), "")]);
            let figures = figures.map(|(figure, unit)| cell(figure, unit)).join(" | ");
            let finds = if regex {
                String::new()
            } else {
                format!(" {} |", peers.map_or("", |peers| &peers.finds[at]))
            };
            println!("| {} | {} | {} | {figures} |{finds}", query.name, code(query), query.expected.len());
        }
    }
    if let Some(Peers { needles: (found, planted), .. }) = peers {
        println!(
            "\nOf {planted} kinds of needle in visible text, the bridge finds all and Harness finds {found}."
        );
    }
}

fn row(name: &str, unit: &str, ours: f64, against: &str, theirs: f64, target: Target) {
    let (ratio, kind, target, met) = match target {
        Target::TimesFaster(least) => {
            (theirs / ours, "× faster", format!("{least}× faster"), Some(theirs / ours >= least))
        }
        Target::AtMostTimes(most) => {
            (ours / theirs, "×", format!("at most {most}×"), Some(ours / theirs <= most))
        }
        Target::None if ours < theirs && unit == "ms" => (theirs / ours, "× faster", String::new(), None),
        Target::None => (ours / theirs, "×", String::new(), None),
    };
    let met = met.filter(|_| !ratio.is_nan()).map_or("", |met| if met { "yes" } else { "**no**" });
    let [ours, theirs] = [ours, theirs].map(|figure| cell(figure, &format!(" {unit}")));
    println!("| {name} | {ours} | {against} | {theirs} | {} | {target} | {met} |", cell(ratio, kind));
}

fn cell(figure: f64, unit: &str) -> String {
    let decimals = usize::from(figure < 100.0) + usize::from(figure < 10.0);
    if figure.is_nan() { String::new() } else { format!("{figure:.decimals$}{unit}") }
}

fn code(query: &Query) -> String {
    format!("`{}`", query.text.replace('|', r"\|"))
}
