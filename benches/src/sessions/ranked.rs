//! Ranked search beside SQLite's FTS5, and a regex with a literal beside `rg -z`, at two sizes.

use std::{collections::BTreeSet, path::Path};

use bridge_testkit::{Corpus, Scratch};
use fastrand::Rng;
use rayon::prelude::*;
use regex::Regex;
use rusqlite::Connection;
use serde_json::{Value, json};

use super::{
    Options, generated,
    ours::Ours,
    peers,
    queries::{self, Query},
    rare_in,
};
use crate::measure::{checked, median, table};

const QUERIES: usize = 21;
const FTS5_ROUNDS: usize = 5;

pub async fn run(binary: &Path, options: &Options) {
    peers::require_tools();
    table(
        "Ranked search and regexes",
        &[
            "Sessions",
            "Ranked",
            "Slowest",
            "FTS5",
            "FTS5 without snippets",
            "Regex",
            "`rg -z`",
            "Index",
            "Cold start",
            "Memory",
        ],
    );
    for sessions in
        [options.sessions, options.sessions * 10].into_iter().take(if options.no_scale { 1 } else { 2 })
    {
        let (corpus, scratch) = (generated(sessions, options.seed), Scratch::new());
        let (fts5, queries) = index_with_fts5(&corpus, &scratch.root().join("fts5.db"), options.seed);
        let rare = rare_in(&corpus);
        let regex =
            Query { text: format!(r"\b{}\w*", regex::escape(&rare.text)), regex: true, ..rare_in(&corpus) };
        let mut ours = Ours::build(binary, &corpus, &rare).await;
        let [mut ranked, mut with_snippets, mut without] = [const { Vec::new() }; 3];
        for words in &queries {
            let has_hits = |reply: &Value| assert!(reply["results"][0]["snippet"].is_string(), "{reply}");
            ranked.push(
                ours.call("session_search", json!({"query": words.join(" "), "match": "words"}), has_hits)
                    .await,
            );
            with_snippets.push(time_fts5(&fts5, "snippet(texts, 0, '', '', '…', 30)", words).await);
            without.push(time_fts5(&fts5, "'-'", words).await);
        }
        let our_regex = ours.search(&regex).await;
        ours.stop().await;
        let slowest = ranked.iter().copied().fold(0.0, f64::max);
        let [ranked, with_snippets, without] = [ranked, with_snippets, without].map(median);
        let (rg, Ours { index_mb, cold_start, memory_mb, .. }) = (peers::rg(&corpus, &regex).await, ours);
        println!(
            "| {sessions} | {ranked:.2} ms | {slowest:.2} ms | {with_snippets:.2} ms | {without:.2} ms | {our_regex:.2} ms \
             | {rg:.0} ms | {index_mb:.0} MB | {cold_start:.0} ms | {memory_mb:.0} MB |"
        );
    }
}

/// Each session is one row. Also gives the queries: two to four different words, each from one event.
fn index_with_fts5(corpus: &Corpus, file: &Path, seed: u64) -> (Connection, Vec<Vec<String>>) {
    let (db, logs, mut rng) = (Connection::open(file).unwrap(), corpus.logs(), Rng::with_seed(seed));
    let texts = |log: &Path| Corpus::rows(log).iter().filter_map(queries::visible).collect::<Vec<_>>();
    db.execute_batch("CREATE VIRTUAL TABLE texts USING fts5(text, tokenize = porter); BEGIN").unwrap();
    for some in logs.chunks(500) {
        for text in some.par_iter().map(|log| texts(log).join("\n")).collect::<Vec<_>>() {
            db.execute("INSERT INTO texts VALUES (?)", [text]).unwrap();
        }
    }
    db.execute_batch("INSERT INTO texts (texts) VALUES ('optimize'); COMMIT").unwrap();

    let word = Regex::new(r"\b[a-z]{4,}\b").unwrap();
    let sample = || {
        let texts = texts(rng.choice(&logs).unwrap());
        let words: BTreeSet<_> =
            word.find_iter(rng.choice(&texts)?).map(|word| word.as_str().to_owned()).collect();
        let count = rng.usize(2..=4);
        Some(rng.choose_multiple(words, count)).filter(|words| words.len() == count)
    };
    (db, std::iter::repeat_with(sample).flatten().take(QUERIES).collect())
}

async fn time_fts5(db: &Connection, column: &str, words: &[String]) -> f64 {
    let sql = format!("SELECT {column} FROM texts WHERE texts MATCH ? ORDER BY rank LIMIT 20");
    let mut statement = db.prepare(&sql).unwrap();
    let search =
        async || statement.query_map([words.join(" OR ")], |row| row.get::<_, String>(0)).unwrap().count();
    checked(FTS5_ROUNDS, search, |hits| assert!(*hits > 0)).await
}
