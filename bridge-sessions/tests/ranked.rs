//! The order of a ranked search, and its passages.

#![expect(clippy::unwrap_used, reason = "a test's helper should fail its test at once")]

use std::{fs, ops::Range};

use bridge_sessions::{Found, History, Scope, Words};
use serde_json::json;
use tempfile::TempDir;

/// Sessions that have only these prompts. Each one's id is its index. `fork` ends what it has inherited.
fn history_of(sessions: &[Vec<String>]) -> (TempDir, History) {
    let home = tempfile::tempdir().unwrap();
    for (id, prompts) in sessions.iter().enumerate() {
        let mut log =
            format!("{}\n", json!({"type": "session", "version": 4, "id": id.to_string(), "createdAt": 1}));
        for (seq, text) in prompts.iter().enumerate() {
            let data = json!({"content": [{"type": "text", "text": text}], "source": {"kind": "user"}});
            if text == "fork" {
                let marker =
                    json!({"type": "session/end-seed", "seq": seq, "time": id, "data": {"inherited": true}});
                log += &format!("{marker}\n");
                continue;
            }
            log += &format!("{}\n", json!({"type": "user/message", "seq": seq, "time": id, "data": data}));
        }
        let folder = home.path().join(format!("sessions/app/{id}"));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("session.v4.jsonl"), log).unwrap();
    }
    let history = History::new(home.path().join("sessions"), home.path().join("index"));
    (home, history)
}

fn search(history: &History, text: &str, page: Range<usize>) -> Found {
    history.search_words(&Words::new(text).unwrap(), &Scope::default(), page)
}

fn ids(found: &Found) -> Vec<String> {
    found.hits.iter().map(|hit| hit.session.header.id.to_string()).collect()
}

#[test]
fn words_that_stand_together_beat_the_same_words_far_apart() {
    let session = |prompts: &str| prompts.split('|').map(String::from).collect();
    let (_home, history) = history_of(&[
        session("one|two|three|four|the loginTimeout expired"),
        session("the login|one|two|three|four|timeout expired"),
        session("the timeout alone"),
        session("the rest"),
    ]);
    let found = search(&history, "Why do the timeouts of logins happen?", 0..10);
    let first = &found.hits[0];
    assert_eq!(ids(&found), ["0", "1", "2"]);
    assert_eq!((first.seq, &first.snippet[first.highlight.clone()]), (Some(4), "loginTimeout"));
    assert_eq!(search(&history, "the", 0..10).total, 4);
}

#[test]
fn pages_neither_repeat_nor_miss_a_session() {
    let session = |number: usize| vec!["retry ".repeat(number % 7 + 1), "other ".repeat(number * 37 % 300)];
    let (_home, history) = history_of(&(0..70).map(session).collect::<Vec<_>>());
    let paged: Vec<_> =
        (0..70).step_by(9).flat_map(|from| ids(&search(&history, "retries", from..from + 9))).collect();
    assert_eq!((paged.len(), paged), (70, ids(&search(&history, "retries", 0..100))));
}

#[test]
fn a_fork_of_a_fork_is_not_found_by_its_parents_words() {
    let (_home, history) = history_of(&[["fork", "zebra", "fork", "lion"].map(String::from).into()]);
    assert_eq!(["zebra", "lion"].map(|word| search(&history, word, 0..10).total), [0, 1]);
}
