//! The agent's own summary of its work, which the prompt asks for as JSON.

use bridge_api::AgentSummary;
use serde_json::{Map, Value};

const FIELDS: [&str; 3] = ["changes", "verification", "leftovers"];
/// Each try can read to the end of the answer, so their number is what keeps the search linear.
const MAX_TRIES: usize = 16;

/// The last summary in an answer, fenced or not.
pub fn find(answer: &str) -> Option<AgentSummary> {
    let opens_summary = |object: &&str| {
        let key = object[1..].trim_start().strip_prefix('"');
        key.is_some_and(|key| FIELDS.iter().any(|field| key.starts_with(field)))
    };
    let starts = answer.rmatch_indices('{').map(|(at, _)| &answer[at..]).filter(opens_summary);
    let object = starts
        .take(MAX_TRIES)
        .find_map(|start| serde_json::Deserializer::from_str(start).into_iter::<Map<_, _>>().next()?.ok())?;
    let [changes, verification, leftovers] =
        FIELDS.map(|field| object.get(field).map(as_text).unwrap_or_default());
    Some(AgentSummary { changes, verification, leftovers })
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
        let expected =
            AgentSummary { changes: changes.into(), verification: "a\nb".into(), leftovers: "".into() };
        assert_eq!(find(&answer), Some(expected));
    }

    #[test]
    fn a_missing_or_broken_summary_is_none() {
        for answer in ["Done.", "{", r#"{"name": "x"}"#, r#"{"changes": "cut"#] {
            assert_eq!(find(answer), None, "{answer}");
        }
    }

    fn noise() -> impl Strategy<Value = String> {
        r#"(\{|\}|\[|\]|"|\\|\\ud83d|:|,|\{"changes":|"leftovers"|1e999|```|\n|汉|\PC){0,24}"#
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn fuzz_summaries(before in noise(), changes in noise(), leftovers in noise(), cut: Index) {
            let summary = AgentSummary { changes, verification: "ran".into(), leftovers };
            let answer = format!("{before}\n{:#}", json!(summary));
            find(&answer[..answer.floor_char_boundary(cut.index(answer.len()))]);
            prop_assert_eq!(find(&answer), Some(summary));
        }
    }
}
