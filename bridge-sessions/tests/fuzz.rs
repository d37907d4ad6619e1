//! Real logs with seeded mutations. `PROPTEST_CASES` sets how many.

#![expect(clippy::unwrap_used, reason = "a test's helper should fail its test at once")]

use std::{fs, path::Path, sync::LazyLock};

use bridge_core::{Digest, Figures};
use bridge_core::{Event, Stats};
use bridge_sessions::{Filter, History, Query, Scope, Window};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use regex::bytes::{NoExpand, Regex};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../bridge-testkit/fixtures");
const NUMBERS: &[&str] = &[
    "0",
    "-1",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "1e308",
    "null",
];
const PIECES: &[&[u8]] = &[
    b"\n",
    b"\"",
    b"\\",
    b"\\ud83d",
    b"\\u",
    b"<think>",
    b"</think>",
    b"\xE6\xB1\x89",
    b"\x28\xB5\x2F\xFD",
    b"\xFF\xFF\xFF",
];

/// A log's name without `.zstd`, its frames and its rows.
type Log = (String, Vec<u8>, Vec<u8>);

static LOGS: LazyLock<Vec<Log>> = LazyLock::new(|| {
    let children =
        |folder: &Path| Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    let roots =
        ["0.1.2", "0.1.5", "0.2.1"].map(|version| format!("{FIXTURES}/dsh-{version}/sessions").into());
    let mut paths: Vec<std::path::PathBuf> = roots.into();
    for _level in ["project", "session", "log"] {
        paths = paths.iter().flat_map(|folder| children(folder)).collect();
    }
    paths.sort();
    Vec::from_iter(paths.iter().map(|path| {
        let frames = fs::read(path).unwrap();
        let rows = zstd::decode_all(&frames[..]).unwrap();
        let name: std::path::PathBuf = path.with_extension("").iter().skip(path.iter().count() - 3).collect();
        (name.to_str().unwrap().to_owned(), frames, rows)
    }))
});
static FIELD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"("[A-Za-z0-9]+":\[?)[0-9]+"#).unwrap());

#[derive(Clone, Debug)]
enum Mutation {
    Flip(Index, u8),
    Insert(Index, &'static [u8]),
    Cut(Index, usize),
    Splice(Index, Index, usize),
    /// Sets one numeric field, or all of that name, so that sums of them overflow.
    Number(Index, &'static str, bool),
}

fn mutations() -> impl Strategy<Value = Vec<Mutation>> {
    let at = any::<Index>;
    let mutation = prop_oneof![
        1 => (at(), 1..=255u8).prop_map(|(at, bits)| Mutation::Flip(at, bits)),
        1 => (at(), select(PIECES)).prop_map(|(at, piece)| Mutation::Insert(at, piece)),
        1 => (at(), 1..400usize).prop_map(|(at, size)| Mutation::Cut(at, size)),
        1 => (at(), at(), 1..2000usize).prop_map(|(to, from, size)| Mutation::Splice(to, from, size)),
        4 => (at(), select(NUMBERS), any::<bool>()).prop_map(|(at, number, all)| Mutation::Number(at, number, all)),
    ];
    vec(mutation, 1..8)
}

fn mutated(original: &[u8], mutations: &[Mutation]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for mutation in mutations {
        let end = bytes.len();
        let span = |at: &Index, size: usize| at.index(end + 1)..end.min(at.index(end + 1) + size);
        match mutation {
            Mutation::Flip(at, bits) => bytes[span(at, 1)].iter_mut().for_each(|byte| *byte ^= bits),
            Mutation::Insert(at, piece) => drop(bytes.splice(span(at, 0), piece.to_vec())),
            Mutation::Cut(at, size) => drop(bytes.drain(span(at, *size))),
            Mutation::Splice(to, from, size) => {
                let piece = bytes[span(from, *size)].to_vec();
                bytes.splice(span(to, 0), piece);
            }
            Mutation::Number(at, number, all) => {
                let Some(found) = FIELD.captures_at(&bytes, at.index(end + 1)) else { continue };
                let (name, start) = (std::str::from_utf8(&found[1]).unwrap(), found.get(0).unwrap().start());
                let same = Regex::new(&format!("{}[0-9]+", regex::escape(name))).unwrap();
                let field = format!("{name}{number}");
                let rest = same.replacen(&bytes[start..], usize::from(!all), NoExpand(field.as_bytes()));
                bytes = [&bytes[..start], &rest].concat();
            }
        }
    }
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn fuzz_events(log: Index, mutations in mutations()) {
        let rows = mutated(&log.get(&LOGS).2, &mutations);
        let (mut figures, mut digest) = (Figures::default(), Digest::default());
        for event in rows.split(|byte| *byte == b'\n').flat_map(Event::decode) {
            figures.push(&event);
            digest.push(&event);
        }
        let stats = Stats::from(figures.counters());
        // JSON has no infinity and no NaN, so a reply would show `null` for one.
        let ratios = [stats.llm_time, stats.tool_time, stats.tokens_per_sec];
        prop_assert!(ratios.iter().all(|ratio| ratio.is_finite() && *ratio >= 0.0), "{stats:?}");
        prop_assert!((0.0..=1.0).contains(&stats.cache_hit_rate), "{stats:?}");
        prop_assert!(stats.rounds <= stats.steps, "{stats:?}");
        let stored: Figures = postcard::from_bytes(&postcard::to_extend(&figures, Vec::new()).unwrap()).unwrap();
        prop_assert_eq!(stored, figures);
    }

    #[test]
    fn fuzz_logs(log: Index, form in 0..3, mutations in mutations()) {
        let (name, frames, rows) = log.get(&LOGS);
        let (suffix, bytes) = match form {
            0 => ("", mutated(rows, &mutations)),
            1 => (".zstd", mutated(frames, &mutations)),
            _ => {
                let rows = mutated(rows, &mutations);
                let lines = rows.split_inclusive(|byte| *byte == b'\n');
                (".zstd", lines.flat_map(|line| zstd::bulk::compress(line, 1).unwrap()).collect())
            }
        };
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join(format!("sessions/{name}{suffix}"));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, &bytes).unwrap();

        let answers = || {
            let history = History::new(home.path().join("sessions"), home.path().join("index"));
            let scope = Scope::default();
            let hits = history.search(&Query::literal("the").unwrap(), &scope, 0..5).hits.len();
            let window = Window { pivot: 9, before: 3, after: 3 };
            let read = Vec::from_iter(history.list(&scope, 0..5).sessions.iter().map(|session| {
                let read = history.transcript(&session.header.id, &Filter::All, window, |event| event);
                read.map(|read| (read.total, read.before, read.after)).ok()
            }));
            (hits, history.totals(&scope).sessions, read)
        };
        // The second time, from whatever the first has stored.
        prop_assert_eq!(answers(), answers());
        prop_assert_eq!(fs::read(&file).unwrap(), bytes);
    }
}
