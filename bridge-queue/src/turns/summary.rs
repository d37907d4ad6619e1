//! The agent's own summary of its work, which the prompt asks for as JSON.

use bridge_api::AgentSummary;
use serde_json::{Map, Value};

const FIELDS: [&str; 3] = ["changes", "verification", "leftovers"];
/// Each try can read to the end of the answer, so their number is what keeps the search linear.
const MAX_TRIES: usize = 16;
/// No summary is longer, and the repair of a long text is slow.
const MAX_REPAIRED_BYTES: usize = 16 << 10;

/// The last summary in a message, fenced or not. Models often write JSON that is not quite valid, which is repaired.
pub fn find(message: &str) -> Option<AgentSummary> {
    let last_key = FIELDS
        .iter()
        .chain([&"finished"])
        .filter_map(|field| message.rfind(&format!("\"{field}\"")))
        .max()?;
    let first_key = |start: usize| message[start + 1..].trim_start().strip_prefix('"');
    let opens_with = |start: usize, key: &str| first_key(start).is_some_and(|rest| rest.starts_with(key));
    let objects =
        message[..last_key].rmatch_indices('{').map(|(at, _)| at).filter(|at| first_key(*at).is_some());
    // A summary can hold more objects than are tried, as when `changes` is a list of them.
    let likely = objects.clone().filter(|at| opens_with(*at, "finished") || opens_with(*at, "changes"));
    let starts: Vec<_> = objects.take(MAX_TRIES).chain(likely.take(MAX_TRIES)).collect();

    let parse = |start: usize| {
        let mut objects = serde_json::Deserializer::from_str(&message[start..]).into_iter();
        Some((objects.next()?.ok()?, start + objects.byte_offset()))
    };
    // Of nested objects, the outermost ends last.
    let valid = starts.iter().filter_map(|start| parse(*start));
    let valid =
        valid.filter_map(|(object, end)| Some((from_object(&object)?, end))).max_by_key(|(_, end)| *end);
    let may_be_better = |start: usize| {
        valid.as_ref().is_none_or(|(summary, end)| {
            start >= *end
                || (summary.finished.is_none() && opens_with(start, "finished") && parse(start).is_none())
        })
    };
    let repaired = starts.iter().filter(|start| may_be_better(**start)).find_map(|&start| {
        let broken =
            message.get(start..=message.rfind('}')?).filter(|text| text.len() <= MAX_REPAIRED_BYTES)?;
        from_object(&serde_json::from_str(&jsonrepair_rs::jsonrepair(broken).ok()?).ok()?)
    });
    repaired.or(valid.map(|(summary, _)| summary))
}

/// Other JSON can have a key `finished` too, so that alone makes a summary only if there is no other key.
fn from_object(object: &Map<String, Value>) -> Option<AgentSummary> {
    let finished = object.get("finished").and_then(|value| as_text(value).trim().to_lowercase().parse().ok());
    let is_summary =
        FIELDS.iter().any(|field| object.contains_key(*field)) || (finished.is_some() && object.len() == 1);
    let [changes, verification, leftovers] =
        FIELDS.map(|field| object.get(field).map(as_text).unwrap_or_default());
    is_summary.then_some(AgentSummary { finished, changes, verification, leftovers })
}

/// Models often give a list where a string was asked for.
fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join("\n"),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    #[test]
    fn braces_fences_and_chinese_stay_whole() {
        let changes = "修复了 `fn a() {}`\n```rust\n}{\"changes\":\"no\"}\n```";
        let summary = json!({"changes": changes, "verification": ["a", "b"], "leftovers": null});
        let answer = format!("Was {{\"changes\": \"old\"}}.\n```json\n{summary:#}\n```\nBye {{}}");
        let expected = AgentSummary {
            finished: None,
            changes: changes.into(),
            verification: "a\nb".into(),
            leftovers: "".into(),
        };
        assert_eq!(find(&answer), Some(expected));
    }

    #[test]
    fn a_missing_or_broken_summary_is_none() {
        for answer in ["Done.", "{", r#"{"name": "x"}"#, r#"{"changes": "cut"#] {
            assert_eq!(find(answer), None, "{answer}");
        }
    }

    #[test]
    fn json_that_is_not_quite_valid_is_repaired() {
        for (object, changes) in [
            (r#"{"changes": "named it "x" now", "verification": "ran"}"#, r#"named it "x" now"#),
            (r#"{"changes": "matched \d+", "verification": "ran"}"#, "matched d+"),
            ("{\"changes\": \"a\nb 汉\", \"verification\": \"ran\"}", "a\nb 汉"),
            (r#"{"changes": "a", "verification": "ran",}"#, "a"),
            (r#"{"status": {"ok": 1}, "changes": "a", "verification": "ran"}"#, "a"),
        ] {
            let summary = find(&format!("Was {{\"changes\": \"old\"}}.\n```json\n{object}\n```")).unwrap();
            assert_eq!([&summary.changes, &summary.verification], [changes, "ran"], "{object}");
        }
    }

    #[test]
    fn finished_is_read_only_from_a_summary() {
        for (message, finished) in [
            (r#"{"finished": false, "leftovers": "all"}"#, Some(false)),
            (r#"{"changes": "", "finished": "False",}"#, Some(false)),
            (r#"{"finished": false}"#, Some(false)),
            (r#"{"finished": false, "changes": [{"file": "a", "changes": "x"}]}"#, Some(false)),
            (r#"{"finished": false, "changes": [{"file": "a", "changes": "x"}],}"#, Some(false)),
            (
                &json!({"finished": false, "changes": vec![json!({"file": "a"}); 40], "leftovers": ""})
                    .to_string(),
                Some(false),
            ),
            (r#"The API gives {"id": 1, "finished": false}."#, None),
            ("I could not finish.", None),
        ] {
            assert_eq!(find(message).and_then(|summary| summary.finished), finished, "{message}");
        }
    }

    fn noise() -> impl Strategy<Value = String> {
        r#"(\{|\}|\[|\]|"|\\|\\ud83d|:|,|\{"changes":|"leftovers"|1e999|```|\n|汉|\PC){0,24}"#
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn fuzz_summaries(before in noise(), changes in noise(), leftovers in noise(), cut: Index) {
            let summary = AgentSummary { finished: Some(true), changes, verification: "ran".into(), leftovers };
            let answer = format!("{before}\n{:#}", json!(summary));
            find(&answer[..answer.floor_char_boundary(cut.index(answer.len()))]);
            prop_assert_eq!(find(&answer), Some(summary));
        }
    }
}
