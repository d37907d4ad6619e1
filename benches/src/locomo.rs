//! How well ranked search finds the session that answers a question, on LoCoMo (Maharana et al., 2024,
//! <https://github.com/snap-research/locomo>). Each conversation is a history of its own.

use std::{collections::BTreeSet, fs, path::Path};

use bridge_testkit::{Bridge, Scratch};
use regex::Regex;
use serde_json::{Value, json};

use crate::measure::table;

/// The conversations that the ranking was tuned on.
const TUNED_ON: [&str; 5] = ["26", "30", "41", "42", "43"];

pub async fn run(binary: &Path, folder: &Path) {
    let (mut tuned, mut unseen) = (Vec::new(), Vec::new());
    for file in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let places = if TUNED_ON.iter().any(|name| file.file_stem().unwrap() == *name) {
            &mut tuned
        } else {
            &mut unseen
        };
        places.extend(places_in(binary, &serde_json::from_slice(&fs::read(file).unwrap()).unwrap()).await);
    }
    table("Search quality", &["Conversations", "Questions", "First", "In the top five"]);
    for (name, places) in
        [("All", [&tuned[..], &unseen].concat()), ("Tuned on", tuned), ("The others", unseen)]
    {
        let share = |top| {
            100.0 * places.iter().flatten().filter(|place| **place < top).count() as f64 / places.len() as f64
        };
        println!("| {name} | {} | {:.1}% | {:.1}% |", places.len(), share(1), share(5));
    }
}

/// For each question with evidence, the place of the first hit that holds some.
async fn places_in(binary: &Path, conversation: &Value) -> Vec<Option<usize>> {
    let scratch = Scratch::new();
    for (key, messages) in conversation.as_object().unwrap() {
        if let Some(id) = key.strip_prefix("session_").filter(|id| id.parse::<u32>().is_ok()) {
            write_session(&scratch, id, messages.as_array().unwrap());
        }
    }
    let (bridge, session_of) =
        (Bridge::builder(binary, &scratch).start().await, Regex::new(r"D(\d+):").unwrap());
    let mut places = Vec::new();
    for question in conversation["qa"].as_array().unwrap() {
        let evidence = question["evidence"].to_string();
        let labelled: BTreeSet<_> =
            session_of.captures_iter(&evidence).map(|found| found[1].to_owned()).collect();
        if !labelled.is_empty() {
            let found =
                bridge.call("session_search", json!({"query": question["question"], "match": "words"})).await;
            let mut hits = found["results"].as_array().unwrap().iter();
            places.push(hits.position(|hit| labelled.contains(hit["sessionId"].as_str().unwrap())));
        }
    }
    places
}

/// Each message becomes a prompt, with its speaker's name in front. Dates and pictures' captions are left out.
fn write_session(scratch: &Scratch, id: &str, messages: &[Value]) {
    let mut log = format!("{}\n", json!({"type": "session", "version": 4, "id": id, "createdAt": 1}));
    for (seq, message) in messages.iter().enumerate() {
        let text = ["speaker", "text"].map(|field| message[field].as_str().unwrap()).join(": ");
        let data = json!({"content": [{"type": "text", "text": text}], "source": {"kind": "user"}});
        log += &format!("{}\n", json!({"type": "user/message", "seq": seq, "time": 1, "data": data}));
    }
    let folder = scratch.dsh_home().join("sessions/locomo").join(id);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("session.v4.jsonl"), log).unwrap();
}
