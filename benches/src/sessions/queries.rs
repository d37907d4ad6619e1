//! What is searched for, and the right answers, which come from a plain scan.

use std::collections::BTreeSet;

use bridge_testkit::{Corpus, Needle, Place};
use fastrand::Rng;
use rayon::prelude::*;
use regex::{Regex, RegexBuilder};
use serde_json::{Value, json};

const SAMPLED_WORDS: usize = 4;
const SYLLABLES: [&str; 8] = ["con", "de", "er", "ing", "ment", "pro", "re", "ter"];

pub struct Query {
    pub name: String,
    pub text: String,
    pub regex: bool,
    /// The sessions that match.
    pub expected: BTreeSet<String>,
}

impl Query {
    pub fn of_needle(name: &str, needle: &Needle) -> Self {
        let hidden = matches!(needle.place, Place::Reasoning | Place::Context);
        let expected = if hidden { BTreeSet::new() } else { needle.sessions.clone() };
        Self { name: name.replace('_', " "), text: needle.query.clone(), regex: false, expected }
    }

    pub fn arguments(&self) -> Value {
        json!({"query": self.text, "regex": self.regex})
    }

    /// Panics unless `reply` is a right first page.
    pub fn check(&self, reply: &Value) {
        let ids: BTreeSet<_> = session_ids(&reply["results"]).collect();
        let right = reply["total"] == self.expected.len()
            && ids.len() == self.expected.len().min(20)
            && ids.is_subset(&self.expected);
        assert!(right, "{} is in {} sessions, but the bridge says {reply}", self.text, self.expected.len());
    }
}

pub fn session_ids(hits: &Value) -> impl Iterator<Item = String> {
    hits.as_array().unwrap().iter().map(|hit| hit["sessionId"].as_str().unwrap().to_owned())
}

/// The needles first, then other literals, then regular expressions.
pub fn all(corpus: &Corpus, seed: u64) -> Vec<Query> {
    let sessions: Vec<(String, Vec<String>)> = (corpus.logs().par_iter())
        .map(|log| (Corpus::id_of(log).to_owned(), Corpus::rows(log).iter().filter_map(visible).collect()))
        .collect();
    let query = |name: &str, text: &str, regex| {
        let pattern = if regex { text.to_owned() } else { regex::escape(text) };
        let matcher = RegexBuilder::new(&pattern).case_insensitive(true).build().unwrap();
        let matching =
            sessions.par_iter().filter(|(_, texts)| texts.iter().any(|text| matcher.is_match(text)));
        Query {
            name: name.into(),
            text: text.into(),
            regex,
            expected: matching.map(|(id, _)| id.clone()).collect(),
        }
    };
    let mut rng = Rng::with_seed(seed);
    let mut queries: Vec<_> =
        corpus.needles.iter().map(|(name, needle)| Query::of_needle(name, needle)).collect();
    for (name, text) in [
        ("very common word", "the"),
        ("one letter", "e"),
        ("one Chinese character", "的"),
        ("absent word", "xylqzwv"),
    ] {
        queries.push(query(name, text, false));
    }
    let invented =
        std::iter::repeat_with(|| (0..5).map(|_| rng.choice(SYLLABLES).unwrap()).collect::<String>());
    let mut invented = invented.map(|word| query("absent, of common syllables", &word, false));
    queries.extend(invented.find(|query| query.expected.is_empty()));

    let word = Regex::new("[a-z]{3,}").unwrap();
    for _ in 0..SAMPLED_WORDS {
        let (_, texts) = rng.choice(&sessions).unwrap();
        // Among distinct words, or nearly every sample would be a very common one.
        let words: BTreeSet<_> =
            texts.iter().flat_map(|text| word.find_iter(text)).map(|word| word.as_str()).collect();
        queries.push(query("sampled word", rng.choice(words).unwrap(), false));
    }

    let [rare, inner] = ["rare", "substring"].map(|name| regex::escape(&corpus.needles[name].query));
    for (name, pattern) in [
        ("literal part", &*format!(r"[a-z]+{inner}\w+")),
        ("word boundaries", &format!(r"\b{rare}\b")),
        ("common literal parts", r"error.{0,20}(timeout|retry)"),
        ("no literal part", r"[a-z]{12,}\s[a-z]{11,}"),
        ("no literal part, no match", r"[0-9]{4}[a-f][0-9]{9}"),
        ("no literal part, word boundaries", r"\b[a-z]{19}\b"),
        ("Unicode class", r"\p{Han}{17}"),
    ] {
        queries.push(query(name, pattern, true));
    }
    queries
}

/// The text of a row that a search looks at by default, in the rows that generated sessions have.
pub fn visible(row: &Value) -> Option<String> {
    let data = &row["data"];
    let text_blocks = |message: &Value| {
        let blocks = message["content"].as_array()?.iter().filter(|block| block["type"] == "text");
        blocks.map(|block| block["text"].as_str()).collect()
    };
    match row["type"].as_str()? {
        "session/title" => data["title"].as_str().map(String::from),
        "user/message" if data["source"]["kind"] == "user" => text_blocks(data),
        "assistant/message" | "tool/result" => text_blocks(&data["message"]),
        "tool/call" => {
            let arguments: Value = serde_json::from_str(data["arguments"].as_str()?).ok()?;
            let values = std::iter::once(&data["name"]).chain(arguments.as_object()?.values());
            Some(values.filter_map(Value::as_str).collect::<Vec<_>>().join("\n"))
        }
        _ => None,
    }
}
