//! Whatever happens to the logs and the index, answers equal those of a plain scan.

#![expect(clippy::unwrap_used, reason = "a test's helper should fail its test at once")]

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use bridge_sessions::{Filter, History, Part, Query, Scope, Window, Words};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};

/// Few letters, so that queries often match, and with every kind of case.
const TEXT: &str = "[abABkKKsSſσςΣé É登录\"\\\\\n]{0,12}";

#[derive(Clone, Debug)]
enum Row {
    Text(Part, String),
    /// Long enough to fill a block.
    Padded(String),
}

#[derive(Clone, Debug)]
enum Step {
    Append {
        session: u8,
        rows: Vec<Row>,
        torn: bool,
    },
    /// Keeps some of the frames, in the same file.
    Truncate {
        session: u8,
        keep: Index,
    },
    Delete(u8),
    Move(u8),
    /// Writes the next generation beside the log.
    Migrate(u8),
    Restart,
    DamageIndex {
        file: Index,
        at: Index,
        cut: bool,
    },
    Ask {
        query: String,
        regex: bool,
        context: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let part = prop::sample::select(vec![Part::Title, Part::Prompt, Part::Answer, Part::Tool, Part::Context]);
    let row = prop_oneof![4 => (part, TEXT).prop_map(|(part, text)| Row::Text(part, text)), 1 => TEXT.prop_map(Row::Padded)];
    let session = || 0..4_u8;
    prop_oneof![
        8 => (session(), prop::collection::vec(row, 1..6), prop::bool::weighted(0.2))
            .prop_map(|(session, rows, torn)| Step::Append { session, rows, torn }),
        2 => (session(), any::<Index>()).prop_map(|(session, keep)| Step::Truncate { session, keep }),
        1 => session().prop_map(Step::Delete),
        1 => session().prop_map(Step::Move),
        1 => session().prop_map(Step::Migrate),
        2 => Just(Step::Restart),
        1 => any::<(Index, Index, bool)>().prop_map(|(file, at, cut)| Step::DamageIndex { file, at, cut }),
        6 => ("[abksσé登录\"\\\\\n]{1,4}", prop::bool::weighted(0.2), any::<bool>())
            .prop_map(|(query, regex, context)| Step::Ask { query, regex, context }),
    ]
}

/// A log as the test knows it.
struct Log {
    folder: PathBuf,
    version: u32,
    compressed: bool,
    /// After the header: each frame's texts, and the file's size before it.
    frames: Vec<(Vec<(Part, String)>, u64)>,
    torn: bool,
}

impl Log {
    fn path(&self) -> PathBuf {
        self.folder.join(format!(
            "session.v{}.jsonl{}",
            self.version,
            if self.compressed { ".zstd" } else { "" }
        ))
    }

    fn texts(&self) -> impl Iterator<Item = (u64, &(Part, String))> {
        (0..).zip(self.frames.iter().flat_map(|(texts, _)| texts))
    }

    fn write(&self, rows: &[Value], torn: bool) {
        let mut bytes = rows.iter().map(|row| format!("{row}\n")).collect::<String>().into_bytes();
        if self.compressed {
            let mut frame = zstd::Encoder::new(Vec::new(), 1).unwrap();
            frame.include_checksum(true).unwrap();
            frame.write_all(&bytes).unwrap();
            bytes = frame.finish().unwrap();
        }
        // Part of the checksum, or the last line end: every row is still there.
        bytes.truncate(bytes.len() - usize::from(torn));
        fs::File::options().append(true).create(true).open(self.path()).unwrap().write_all(&bytes).unwrap();
    }

    fn start(&mut self, id: u8) {
        fs::create_dir_all(&self.folder).unwrap();
        (self.frames, self.torn) = (Vec::new(), false);
        self.write(
            &[json!({"type": "session", "version": self.version, "id": id.to_string(), "createdAt": id})],
            false,
        );
    }

    fn truncate(&mut self, keep: usize) {
        if let Some((_, size)) = self.frames.get(keep) {
            fs::File::options().write(true).open(self.path()).unwrap().set_len(*size).unwrap();
            self.frames.truncate(keep);
            self.torn = false;
        }
    }

    fn append(&mut self, texts: Vec<(Part, String)>, torn: bool) {
        if self.torn {
            self.truncate(self.frames.len() - 1);
        }
        let mut rows = Vec::new();
        for (seq, (part, text)) in (self.texts().count() as u64..).zip(&texts) {
            let content = json!([{"type": "reasoning", "text": "abks登录"}, {"type": "text", "text": text}]);
            let (kind, data) = match part {
                Part::Title => ("session/title", json!({"title": text})),
                Part::Prompt => ("user/message", json!({"content": content, "source": {"kind": "user"}})),
                Part::Context => ("user/message", json!({"content": content, "source": {"kind": "plugin"}})),
                Part::Tool => {
                    ("tool/result", json!({"message": {"content": content, "source": {"callId": "c"}}}))
                }
                Part::Answer => {
                    let usage = json!({"inputTokens": text.len(), "outputTokens": seq});
                    (
                        "assistant/message",
                        json!({"turn": seq / 3, "step": 1, "message": {"content": content}, "usage": usage}),
                    )
                }
            };
            rows.push(json!({"type": kind, "seq": seq, "time": 10 * seq, "data": data}));
        }
        self.frames.push((texts, fs::metadata(self.path()).unwrap().len()));
        self.write(&rows, torn);
        self.torn = torn;
    }

    /// `Some(None)` for the title, else the first event that matches.
    fn scan(&self, matches: impl Fn(&str) -> bool, context: bool) -> Option<Option<u64>> {
        let title = self.texts().filter(|(_, (part, _))| *part == Part::Title).last();
        if title.is_some_and(|(_, (_, title))| matches(title)) {
            return Some(None);
        }
        let searched = |part: &Part| *part != Part::Title && (context || *part != Part::Context);
        self.texts().find(|(_, (part, text))| searched(part) && matches(text)).map(|(seq, _)| Some(seq))
    }
}

fn caseless(text: &str) -> String {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

fn check(history: &History, logs: &BTreeMap<u8, Log>, text: &str, regex: bool, context: bool) {
    let query =
        if regex { Query::regex(&format!("(?:{}|none)", regex::escape(text))) } else { Query::literal(text) };
    let parts = [Part::Title, Part::Prompt, Part::Answer, Part::Tool]
        .into_iter()
        .chain(context.then_some(Part::Context));
    let found = history.search(&query.unwrap().within(parts), &Scope::default(), 0..10);
    let matches = |passage: &str| caseless(passage).contains(text);
    let expected: BTreeMap<_, _> =
        logs.iter().filter_map(|(id, log)| Some((id.to_string(), log.scan(matches, context)?))).collect();
    let actual: BTreeMap<_, _> =
        found.hits.iter().map(|hit| (hit.session.header.id.to_string(), hit.seq)).collect();
    assert_eq!((found.total, actual), (expected.len(), expected));
    assert!(found.hits.is_sorted_by_key(|hit| (hit.seq.is_some(), -hit.session.updated_at)));
    assert!(found.hits.iter().all(|hit| caseless(&hit.snippet[hit.highlight.clone()]) == text));

    // A Chinese character is a word of its own wherever it stands, so a scan tells which sessions have it.
    let parts = [Part::Title, Part::Prompt, Part::Answer, Part::Tool]
        .into_iter()
        .chain(context.then_some(Part::Context));
    let found = history.search_words(&Words::new("录").unwrap().within(parts), &Scope::default(), 0..10);
    let having = logs.iter().filter(|(_, log)| log.scan(|passage| passage.contains('录'), context).is_some());
    let mut ids: Vec<_> = found.hits.iter().map(|hit| hit.session.header.id.to_string()).collect();
    ids.sort();
    assert_eq!(ids, having.map(|(id, _)| id.to_string()).collect::<Vec<_>>());
    assert!(found.hits.iter().all(|hit| &hit.snippet[hit.highlight.clone()] == "录"));
}

fn damage(folder: &Path, file: Index, at: Index, cut: bool) {
    let mut files: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().map(|file| file.unwrap().path()).collect();
    files.sort();
    if !files.is_empty() {
        let file = fs::File::options().write(true).open(file.get(&files)).unwrap();
        // Most of a small segment is rows that no query reads, so aim at its text too.
        let at = at.index(file.metadata().unwrap().len().clamp(1, if cut { u64::MAX } else { 300 }) as usize)
            as u64;
        if cut { file.set_len(at) } else { file.write_all_at(b"ab", at) }.unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn search_equals_a_scan_and_folding_in_pieces_equals_folding_whole(steps in prop::collection::vec(step(), 1..50)) {
        let home = tempfile::tempdir().unwrap();
        let (root, index) = (home.path().join("sessions"), home.path().join("index"));
        let (mut history, mut logs) = (History::new(root.clone(), index.clone()), BTreeMap::<u8, Log>::new());
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                Step::Append { session, rows, torn } => {
                    let log = logs.entry(session).or_insert_with(|| {
                        let folder = root.join(format!("project{}/{session}", session % 2));
                        let mut log = Log { folder, version: 2, compressed: session > 0, frames: Vec::new(), torn: false };
                        log.start(session);
                        log
                    });
                    let text = |row| match row {
                        Row::Text(part, text) => (part, text),
                        Row::Padded(text) => (Part::Tool, "0".repeat(7000) + &text),
                    };
                    log.append(rows.into_iter().map(text).collect(), torn);
                }
                Step::Truncate { session, keep } => {
                    logs.entry(session).and_modify(|log| log.truncate(keep.index(log.frames.len() + 1)));
                }
                Step::Delete(session) => logs.remove(&session).into_iter().for_each(|log| fs::remove_dir_all(log.folder).unwrap()),
                Step::Move(session) => {
                    logs.entry(session).and_modify(|log| {
                        let project = root.join(format!("moved{number}"));
                        fs::create_dir(&project).unwrap();
                        fs::rename(std::mem::replace(&mut log.folder, project.join("s")), &log.folder).unwrap();
                    });
                }
                Step::Migrate(session) => {
                    if let Some(log) = logs.get_mut(&session).filter(|log| log.version < 4) {
                        let texts = log.texts().map(|(_, text)| text.clone()).skip(1).collect::<Vec<_>>();
                        log.version += 1;
                        log.start(session);
                        log.append(texts, false);
                    }
                }
                Step::Restart => history = History::new(root.clone(), index.clone()),
                Step::DamageIndex { file, at, cut } => damage(&index, file, at, cut),
                Step::Ask { query, regex, context } => check(&history, &logs, &query, regex, context),
            }
        }
        ["a", "登录", "sk"].into_iter().for_each(|text| check(&history, &logs, text, false, true));
        let whole = History::new(root, home.path().join("other-index"));
        prop_assert_eq!(history.list(&Scope::default(), 0..10).sessions, whole.list(&Scope::default(), 0..10).sessions);
    }
}

#[test]
fn a_long_log_is_read_from_any_point_and_a_deleted_one_leaves_no_text() {
    let home = tempfile::tempdir().unwrap();
    let (root, index) = (home.path().join("sessions"), home.path().join("index"));
    let mut log =
        Log { folder: root.join("p/s"), version: 4, compressed: true, frames: Vec::new(), torn: false };
    log.start(1);
    let pair = || vec![(Part::Prompt, "private".into()), (Part::Tool, "x".repeat(100_000))];
    (0..40).for_each(|_| log.append(pair(), false));
    // One frame that is larger than a batch.
    log.append((0..60).flat_map(|_| pair()).collect(), false);
    let history = History::new(root.clone(), index.clone());

    for (pivot, before, after) in [(u64::MAX, 3, 0), (0, 5, 2), (61, 25, 30), (150, 200, 200)] {
        let prompts = Filter::Parts(vec![Part::Prompt]);
        let read = history
            .transcript(&"1".into(), &prompts, Window { pivot, before, after }, |event| event.seq)
            .unwrap();
        let (earlier, later): (Vec<u64>, Vec<u64>) = (0..200).step_by(2).partition(|seq| *seq < pivot);
        assert_eq!(read.before, earlier[earlier.len().saturating_sub(before)..]);
        assert_eq!((&read.after[..], read.total), (&later[..after.min(later.len())], 100));
    }

    let holds_text = || {
        let mut files = fs::read_dir(&index).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
        files.any(|bytes| memchr::memmem::find(&bytes, b"private").is_some())
    };
    assert!(holds_text());
    drop(history);
    fs::remove_dir_all(&root).unwrap();
    assert_eq!(History::new(root, index.clone()).list(&Scope::default(), 0..1).total, 0);
    assert!(!holds_text());
}

#[test]
fn nothing_is_missed_when_notifications_overflow_or_the_index_cannot_be_written() {
    let home = tempfile::tempdir().unwrap();
    let (root, index) = (home.path().join("sessions"), home.path().join("file"));
    fs::write(&index, "not a folder").unwrap();
    let mut logs: BTreeMap<_, _> = (0..2)
        .map(|id| {
            (
                id,
                Log {
                    folder: root.join(format!("p/{id}")),
                    version: 4,
                    compressed: true,
                    frames: Vec::new(),
                    torn: false,
                },
            )
        })
        .collect();
    logs.iter_mut().for_each(|(id, log)| log.start(*id));
    let history = History::new(root, index);
    history.warm_up();

    let queue_size: usize =
        fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    let noise = ["a", "b"].map(|name| fs::File::create(logs[&0].folder.join(name)).unwrap());
    (0..=queue_size).for_each(|turn| noise[turn % 2].write_all_at(b"x", 0).unwrap());
    logs.get_mut(&1).unwrap().append(vec![(Part::Prompt, "abba".into())], false);
    check(&history, &logs, "abba", false, false);
}

#[test]
fn a_call_waits_for_an_expected_event_but_not_for_ever() {
    let home = tempfile::tempdir().unwrap();
    let root = home.path().join("sessions");
    let mut log =
        Log { folder: root.join("p/s"), version: 4, compressed: true, frames: Vec::new(), torn: false };
    log.start(1);
    let history = History::new(root, home.path().join("index"));
    history.warm_up();
    let messages = || history.list(&Scope::default(), 0..1).sessions[0].message_count();

    history.expect("1".into(), 0);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(50));
            log.append(vec![(Part::Answer, "late".into())], false);
        });
        assert_eq!(messages(), 1);
    });
    history.expect("1".into(), 1);
    assert_eq!(messages(), 1);
}
