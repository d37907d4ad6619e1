//! Search over a generated history, in which the right answers are known.

use bridge_testkit::{Bridge, Corpus, Place, Scratch};
use serde_json::{Value, json};

use crate::world::{bridge, text};

/// The sessions on all pages of a search, in order of id.
async fn found(bridge: &Bridge, query: &str, parts: Value) -> Vec<String> {
    let (mut ids, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let page =
            bridge.call("session_search", json!({"query": query, "in": parts, "offset": offset})).await;
        for hit in page["results"].as_array().unwrap() {
            assert!(text(&hit["snippet"]).to_lowercase().contains(&query.to_lowercase()), "{hit}");
            ids.push(text(&hit["sessionId"]).to_owned());
        }
        offset = page["nextOffset"].clone();
        assert_eq!(offset.is_null(), page["total"] == ids.len(), "{page}");
    }
    ids.sort();
    ids
}

#[tokio::test]
async fn every_needle_is_found_in_exactly_its_sessions() {
    let scratch = Scratch::new();
    let corpus = Corpus::generate(&scratch.dsh_home(), 200, 1);
    let bridge = bridge(&scratch).start().await;
    let usual = [Place::Prompt, Place::Answer, Place::Tool];
    let scopes = usual.iter().chain(&[Place::Context]).map(|place| (json!([place]), vec![*place]));

    for (parts, places) in scopes.chain([(Value::Null, usual.to_vec())]) {
        for (name, needle) in &corpus.needles {
            assert!(!needle.sessions.is_empty(), "{name} was planted");
            let expected: Vec<_> =
                needle.sessions.iter().filter(|_| places.contains(&needle.place)).cloned().collect();
            for query in [&needle.query, &needle.query.to_uppercase()] {
                assert_eq!(
                    found(&bridge, query, parts.clone()).await,
                    expected,
                    "{name} as {query} in {parts}"
                );
            }
        }
    }
}
