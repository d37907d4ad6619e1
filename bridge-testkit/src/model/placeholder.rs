//! Fills `$last:KEY` in a step's arguments from a tool result.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Deserializer, Value};

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$last:([A-Za-z0-9_]+)").unwrap());

/// A string that is one placeholder takes the value's type; inside a longer one the value is text.
pub(super) fn fill(args: &mut Value, result: &str) {
    match args {
        Value::Object(fields) => fields.values_mut().for_each(|field| fill(field, result)),
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, result)),
        Value::String(text) => {
            let whole = text.strip_prefix("$last:").and_then(|key| find_in_text(result, key));
            let as_text = |found: &Captures| match find_in_text(result, &found[1]) {
                Some(Value::String(value)) => value,
                Some(value) => value.to_string(),
                None => found[0].to_owned(),
            };
            *args = whole.unwrap_or_else(|| PLACEHOLDER.replace_all(text, as_text).into());
        }
        _ => {}
    }
}

/// The first JSON object in `text`, whatever prose surrounds it.
pub(crate) fn embedded_json(text: &str) -> Option<Value> {
    text.match_indices('{').find_map(|(at, _)| Deserializer::from_str(&text[at..]).into_iter().next()?.ok())
}

fn find_in_text(text: &str, key: &str) -> Option<Value> {
    find(&embedded_json(text)?, key)
}

/// Looks inside strings too, because Hermes passes a tool's JSON on as a string in its own.
fn find(value: &Value, key: &str) -> Option<Value> {
    match value {
        Value::Object(fields) => fields
            .iter()
            .find_map(|(name, field)| if name == key { Some(field.clone()) } else { find(field, key) }),
        Value::Array(items) => items.iter().find_map(|item| find(item, key)),
        Value::String(text) => find_in_text(text, key),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_found_through_wrapping_and_escaping() {
        let reply = json!({"pending": [{"id": "a\"1"}, {"id": "a2"}], "next": 7});
        let result = format!("<data {{untrusted}}>\n{}\n</data>", json!({"result": reply.to_string()}));
        let mut args =
            json!({"ids": ["$last:id"], "n": "$last:next", "line": "$last:id $last:next $last:none"});
        fill(&mut args, &result);
        assert_eq!(args, json!({"ids": ["a\"1"], "n": 7, "line": "a\"1 7 $last:none"}));
    }
}
