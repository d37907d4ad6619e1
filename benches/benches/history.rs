//! `bridge-sessions` by itself, with no HTTP: `cargo bench -p benches --bench history`.

#![expect(clippy::unwrap_used, reason = "a benchmark that goes wrong must stop, not report")]

use std::hint::black_box;
use std::time::Duration;

use bridge_core::Figures;
use bridge_core::SessionId;
use bridge_sessions::{Filter, History, Query, Scope, Window};
use bridge_testkit::Corpus;
use criterion::{BatchSize, Criterion};
use tempfile::{TempDir, tempdir};

const SESSIONS: usize = 400;

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(3))
        .configure_from_args();
    let (home, index) = (tempdir().unwrap(), tempdir().unwrap());
    let (corpus, everything) = (Corpus::generate(home.path(), SESSIONS, 1), Scope::default());
    let open = |index: &TempDir| {
        let history = History::new(corpus.store(), index.path().to_owned());
        assert_eq!(history.list(&everything, 0..0).total, SESSIONS);
        history
    };

    criterion.bench_function("build", |bencher| {
        bencher.iter_batched_ref(|| tempdir().unwrap(), |index| open(index), BatchSize::PerIteration);
    });
    drop(open(&index));
    criterion.bench_function("load", |bencher| bencher.iter(|| open(&index)));

    let history = open(&index);
    let largest = corpus.logs().into_iter().max_by_key(|log| log.metadata().unwrap().len()).unwrap();
    let largest = SessionId::from(Corpus::id_of(&largest));
    criterion.bench_function("decode and fold the largest log", |bencher| {
        bencher.iter(|| {
            let whole = Window { pivot: 0, before: 0, after: usize::MAX };
            let events = history.transcript(&largest, &Filter::All, whole, |event| event).unwrap().after;
            let mut figures = Figures::default();
            events.iter().for_each(|event| figures.push(event));
            figures
        });
    });
    criterion.bench_function("list", |bencher| bencher.iter(|| history.list(&everything, 0..20)));

    let compilers: [(_, fn(&str) -> _); 2] = [("literal", Query::literal), ("regex", Query::regex)];
    let [literal, regex] = compilers;
    for ((kind, compile), name, text) in [
        (literal, "rare", corpus.needles["rare"].query.as_str()),
        (literal, "common", "the"),
        (literal, "Chinese", "的"),
        (regex, "with a literal part", r"[a-z]+KelpHarbor\w+"),
        (regex, "with none", r"[a-z]{12,}\s[a-z]{11,}"),
    ] {
        let search = || history.search(&compile(black_box(text)).unwrap(), &everything, 0..20);
        assert!(search().total > 0, "{text} is found");
        criterion.bench_function(&format!("{kind}/{name}"), |bencher| bencher.iter(search));
    }
    criterion.final_summary();
}
