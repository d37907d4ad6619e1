//! Stores that real Harness versions wrote, against the figures that they reported.

#![expect(clippy::unwrap_used, reason = "a test's helper should fail its test at once")]

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use bridge_core::Counters;
use bridge_sessions::{Filter, History, Part, Query, Scope, Window};
use serde_json::{Value, json};
use tempfile::TempDir;

const VERSIONS: [&str; 3] = ["dsh-0.1.2", "dsh-0.1.5", "dsh-0.2.1"];
const STORES: [&str; 5] = ["dsh-0.1.2", "dsh-0.1.5", "dsh-0.2.1", "upgraded", "torn"];
const PARTS: [Part; 5] = [Part::Title, Part::Prompt, Part::Answer, Part::Tool, Part::Context];

struct Store {
    logs: PathBuf,
    history: History,
    expected: BTreeMap<String, Value>,
    index: TempDir,
}

impl Store {
    fn open(name: &str) -> Self {
        let home = Path::new(env!("CARGO_MANIFEST_DIR")).join("../bridge-testkit/fixtures").join(name);
        let expected = serde_json::from_slice(&fs::read(home.join("expected.json")).unwrap()).unwrap();
        let (logs, index) = (home.join("sessions"), tempfile::tempdir().unwrap());
        Self { history: History::new(logs.clone(), index.path().join("index")), logs, expected, index }
    }

    /// The ids of the sessions that hold `text` in one of `parts`, sorted.
    fn find(&self, text: &str, parts: &[Part]) -> Vec<String> {
        let query = Query::literal(text).unwrap().within(parts.iter().copied());
        let hits = self.history.search(&query, &Scope::default(), 0..100).hits;
        let mut ids: Vec<_> = hits.iter().map(|hit| hit.session.header.id.as_str().to_owned()).collect();
        ids.sort();
        ids
    }

    /// The rows of all its logs, read without the crate under test.
    fn raw_text(&self) -> String {
        let mut text = Vec::new();
        for log in contents(&self.logs) {
            // A torn log gives its whole frames, and then an error.
            let _ = zstd::stream::copy_decode(log.as_slice(), &mut text);
        }
        String::from_utf8(text).unwrap()
    }
}

fn contents(path: &Path) -> Vec<Vec<u8>> {
    if path.is_file() {
        return vec![fs::read(path).unwrap()];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| contents(&entry.unwrap().path())).collect()
}

fn in_harness_terms(counters: Counters) -> [(&'static str, Value); 2] {
    let stats = json!({
        "turns": counters.turns,
        "steps": counters.steps,
        "llmMs": counters.llm_ms,
        "toolMs": counters.tool_ms,
        "ttftMs": counters.ttft_ms,
        "ttftSteps": counters.ttft_steps,
        "decodeMs": counters.decode_ms,
        "decodeTokens": counters.decode_tokens,
    });
    let usage = json!({
        "uncachedInputTokens": counters.usage.input_tokens,
        "outputTokens": counters.usage.output_tokens,
        "cacheReadTokens": counters.usage.cache_read_tokens,
        "cacheWriteTokens": counters.usage.cache_write_tokens,
    });
    [("sessionStats", stats), ("tokenUsage", usage)]
}

#[test]
fn facts_and_figures_equal_those_of_harness() {
    let mut with_figures = 0;
    for name in STORES {
        let Store { history, expected, index: _index, .. } = Store::open(name);
        let listing = history.list(&Scope::default(), 0..100);
        assert_eq!((listing.total, listing.skipped), (expected.len(), 0), "{name}");
        for (id, mut expected) in expected {
            if (name, id.as_str()) == ("torn", "session-tools") {
                // Harness closes the open step as it reads.
                expected["sessionStats"]["steps"] = json!(4);
            }
            let session = history.session(&id.as_str().into()).unwrap();
            assert_eq!(session.damaged, u32::from(name == "torn"), "{name} {id}");
            assert_eq!(json!(session.header.parent_session), expected["parentSessionId"], "{name} {id}");
            let facts = [
                ("title", json!(session.title)),
                ("cwd", json!(session.header.cwd)),
                ("origin", json!(session.header.origin)),
                ("updatedAt", json!(session.updated_at)),
            ];
            for (key, ours) in facts.into_iter().chain(in_harness_terms(session.counters())) {
                assert_eq!(&ours, expected.get(key).unwrap_or(&ours), "{name} {id} {key}");
            }
            with_figures += usize::from(expected["sessionStats"].is_object());
        }
    }
    assert_eq!(with_figures, 56);
}

#[test]
fn the_highest_generation_wins() {
    let store = Store::open("upgraded");
    let version = |id: &str| store.history.session(&id.into()).unwrap().header.version;
    assert_eq!(["session-plain", "session-rename", "session-tools"].map(version), [4, 3, 0]);
}

#[test]
fn totals_count_no_inherited_event_twice() {
    for name in VERSIONS {
        let store = Store::open(name);
        // An inherited row is an exact copy, so each distinct row happened once.
        let rows: Vec<Value> = store.raw_text().lines().map(|row| row.parse().unwrap()).collect();
        let distinct: HashSet<_> = rows.iter().collect();
        let of_type = |kind: &'static str| distinct.iter().filter(move |row| row["type"] == kind);
        let steps = of_type("step/end").count();
        let tokens =
            of_type("assistant/message").filter_map(|row| row["data"]["usage"]["outputTokens"].as_u64());
        assert!(steps < rows.iter().filter(|row| row["type"] == "step/end").count(), "{name}");

        let totals = store.history.totals(&Scope::default());
        assert_eq!((totals.sessions, totals.counters.steps), (store.expected.len(), steps as u64), "{name}");
        assert_eq!(totals.counters.decode_tokens, tokens.sum::<u64>(), "{name}");
    }

    // These two are wholly contained in their converted forks.
    let mut store = Store::open("upgraded");
    store.expected.retain(|id, _| id != "session-tools" && id != "session-cancel");
    for (group, figures) in in_harness_terms(store.history.totals(&Scope::default()).counters) {
        for (key, ours) in figures.as_object().unwrap() {
            let sum: u64 = store.expected.values().map(|session| session[group][key].as_u64().unwrap()).sum();
            assert_eq!(*ours, sum, "{key}");
        }
    }
}

#[test]
fn a_fork_matches_only_on_its_own_events() {
    for name in VERSIONS {
        let store = Store::open(name);
        let fork = store.expected.iter().find(|(_, it)| it["parentSessionId"] == "session-two-turns");
        let (fork, inherited) = (fork.unwrap().0, store.find("name a fruit", &PARTS));
        assert!(inherited.contains(&"session-two-turns".into()) && !inherited.contains(fork), "{name}");
        assert_eq!(store.find("name a grain", &PARTS), [fork.as_str()], "{name}");
    }
    let store = Store::open("upgraded");
    assert_eq!(store.find("Start a slow command", &PARTS), ["session-cancel"]);
    assert_eq!(store.find("Continue after the upgrade", &PARTS).len(), 2);
}

#[test]
fn tool_output_and_injected_context_are_told_apart() {
    for name in STORES {
        let store = Store::open(name);
        let parts_with =
            |text| Vec::from_iter(PARTS.into_iter().filter(|it| !store.find(text, &[*it]).is_empty()));
        assert_eq!(parts_with("toolonlyword"), [Part::Tool], "{name}");
        assert_eq!(store.find("toolonlyword", &PARTS), ["session-tools"], "{name}");
        assert_eq!(parts_with("INJECTEDRULE"), [Part::Context], "{name}");
        let by_default = Query::literal("INJECTEDRULE").unwrap();
        assert_eq!(store.history.search(&by_default, &Scope::default(), 0..1).total, 0, "{name}");
    }
}

#[test]
fn reasoning_is_in_no_transcript_search_result_or_index_file() {
    const MARKER: &str = "SECRETTHOUGHT";
    for name in STORES {
        let store = Store::open(name);
        assert!(store.raw_text().contains(MARKER), "{name}");
        for id in store.expected.keys() {
            let whole = Window { pivot: 0, before: 0, after: usize::MAX };
            let read = store.history.transcript(&id.as_str().into(), &Filter::All, whole, |event| event);
            let read = read.unwrap();
            assert!(read.total > 0 && read.total == read.after.len() as u64, "{name} {id}");
            assert!(!format!("{read:?}").contains(MARKER), "{name} {id}");
        }
        assert!(store.find(MARKER, &PARTS).is_empty(), "{name}");
        let pattern = Query::regex("secret.?thought").unwrap().within(PARTS);
        assert_eq!(store.history.search(&pattern, &Scope::default(), 0..1).total, 0, "{name}");

        drop(store.history);
        let index = contents(store.index.path()).concat();
        let index = String::from_utf8_lossy(&index).to_uppercase();
        // The first word shows that text in the index can be seen this way.
        assert!(index.contains("TOOLONLYWORD") && !index.contains(MARKER), "{name}");
    }
}
