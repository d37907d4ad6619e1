//! Listing and searching history, beside Harness, `rg -z` and `zstd -dc`. Only one of them runs at a time.

mod ours;
mod peers;
mod queries;
pub mod ranked;
mod report;

use std::path::{Path, PathBuf};

use bridge_testkit::{Corpus, Scratch};
use clap::value_parser;

use self::ours::Ours;
use self::queries::Query;

#[derive(clap::Args)]
#[command(next_help_heading = "Options for sessions")]
pub struct Options {
    /// How many sessions to generate
    #[arg(long, default_value_t = 2000, value_parser = value_parser!(u32).range(10..), value_name = "N")]
    sessions: u32,
    /// Decides the generated sessions and the sampled queries
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// A Harness home with a needles.json, in place of generated sessions; implies --no-scale
    #[arg(long, value_name = "DIR", conflicts_with = "sessions")]
    corpus: Option<PathBuf>,
    /// Leave out the run with ten times the sessions
    #[arg(long)]
    no_scale: bool,
    /// Leave out the peers
    #[arg(long)]
    bridge_only: bool,
}

/// The bridge's figures, in milliseconds unless named otherwise.
struct Figures {
    sessions: usize,
    store_mb: f64,
    cold_start: f64,
    warm_start: f64,
    list: f64,
    /// One for each query.
    searches: Vec<f64>,
    index_mb: f64,
    memory_mb: f64,
    others: Vec<(&'static str, f64)>,
}

/// The same at ten times the sessions.
struct Scale {
    cold_start: f64,
    rare: f64,
    memory_mb: f64,
}

pub async fn run(binary: &Path, options: &Options) {
    if !options.bridge_only {
        peers::require_tools();
    }
    let corpus = match &options.corpus {
        Some(home) => Corpus::open(home).unwrap_or_else(|| panic!("{} has no needles.json", home.display())),
        None => generated(options.sessions, options.seed),
    };
    eprintln!("Scanning the sessions for the right answers");
    let (queries, rare) = (queries::all(&corpus, options.seed), rare_in(&corpus));
    eprintln!("Timing the bridge");
    let figures = measure(binary, &corpus, &queries, &rare).await;
    let (mut peers, mut scale) = (None, None);
    if !options.bridge_only {
        eprintln!("Timing the peers, which takes minutes");
        peers = Some(peers::measure(&corpus, &queries, &rare).await);
    }
    if !options.no_scale && options.corpus.is_none() {
        let corpus = generated(options.sessions * 10, options.seed);
        eprintln!("Timing the bridge on ten times the sessions");
        let rare = rare_in(&corpus);
        let mut ours = Ours::build(binary, &corpus, &rare).await;
        scale = Some(Scale {
            cold_start: ours.cold_start,
            rare: ours.search(&rare).await,
            memory_mb: ours.memory_mb,
        });
        ours.stop().await;
    }
    report::print(&queries, &figures, peers.as_ref(), scale.as_ref());
}

async fn measure(binary: &Path, corpus: &Corpus, queries: &[Query], rare: &Query) -> Figures {
    let (sessions, mut ours) = (corpus.logs().len(), Ours::build(binary, corpus, rare).await);
    let mut searches = Vec::new();
    for query in queries {
        searches.push(ours.search(query).await);
    }
    let (list, warm_start) = (ours.list(sessions).await, ours.warm_start(rare).await);
    let others = ours.others(rare).await;
    ours.stop().await;
    let (Ours { cold_start, index_mb, memory_mb, .. }, store_mb) = (ours, megabytes(&corpus.store()));
    Figures { sessions, store_mb, cold_start, warm_start, list, searches, index_mb, memory_mb, others }
}

fn rare_in(corpus: &Corpus) -> Query {
    Query::of_needle("rare", &corpus.needles["rare"])
}

/// Kept in the target folder, beside the folder of this program.
fn generated(sessions: u32, seed: u64) -> Corpus {
    let program = std::env::current_exe().unwrap();
    let home = program.ancestors().nth(2).unwrap().join(format!("corpora/{sessions}-seed-{seed}"));
    Corpus::open(&home).unwrap_or_else(|| {
        eprintln!("Generating {sessions} sessions in {}", home.display());
        Corpus::generate(&home, sessions as usize, seed)
    })
}

/// Written through to the disk, so that this does not happen while something is timed.
fn private_copy(corpus: &Corpus, scratch: &Scratch) -> Corpus {
    let copy = corpus.copy_to(&scratch.dsh_home());
    rustix::fs::sync();
    copy
}

/// The size of the files at and under `path`.
fn megabytes(path: &Path) -> f64 {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| megabytes(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().len() as f64 / 1e6,
    }
}
