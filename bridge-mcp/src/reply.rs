//! The text of a reply: compact JSON, without nulls, and never too long for a client to show.

use bridge_core::text;
use serde_json::Value;

/// The most characters in a reply, once the client has escaped it.
const MAX_SIZE: usize = 30_000;

/// What a tool answers. A list is kept as the JSON text that it was measured as.
pub(crate) struct Reply {
    pub fields: Value,
    pub list: Option<(&'static str, String)>,
}

impl From<Value> for Reply {
    fn from(fields: Value) -> Self {
        Self { fields, list: None }
    }
}

impl Reply {
    /// Adds fields, ahead of the list.
    pub(crate) fn with(self, more: Value) -> Self {
        Self { fields: crate::page::merged(self.fields, more), ..self }
    }
}

/// An item of a list as JSON, without nulls.
pub(crate) fn item_text(item: &impl serde::Serialize) -> String {
    let text = serde_json::to_string(item).unwrap_or_default();
    if !text.contains(":null") {
        return text;
    }
    let mut item = serde_json::json!(item);
    drop_nulls(&mut item);
    item.to_string()
}

/// Tools page their own output; the clipping here is the last guard, and sets `truncated`.
pub(crate) fn render(reply: impl Into<Reply>) -> String {
    let Reply { fields: mut reply, list } = reply.into();
    drop_nulls(&mut reply);
    let mut rendered = serde_json::to_string(&reply).unwrap_or_default();
    if let Some((name, items)) = list {
        rendered.pop();
        rendered.extend([",\"", name, "\":[", &items, "]}"]);
    }
    if text::size(&rendered) <= MAX_SIZE {
        return rendered;
    }
    let (reply, mut room) = (serde_json::from_str(&rendered).unwrap_or(reply), MAX_SIZE);
    while text::size(&rendered) > MAX_SIZE {
        room = room * 9 / 10;
        let mut clipped = clip(&reply, room);
        if let Value::Object(fields) = &mut clipped {
            fields.insert("truncated".into(), true.into());
        }
        rendered = clipped.to_string();
    }
    rendered
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// `value` with no text longer than `room`, and with lists shortened in proportion.
fn clip(value: &Value, room: usize) -> Value {
    match value {
        Value::String(string) => text::cut(string, room).into(),
        Value::Array(items) => items.iter().take(room / 32).map(|item| clip(item, room)).collect(),
        Value::Object(fields) => {
            fields.iter().take(room).map(|(key, field)| (key, clip(field, room))).collect()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reply_is_compact_and_has_no_nulls() {
        assert_eq!(render(json!({"b": "汉", "a": [{"c": null}], "d": null})), r#"{"b":"汉","a":[{}]}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn any_reply_fits_and_a_cut_is_marked(unit in "[a汉\"\\\\\n\u{1}]{1,4}", size in 0..12_000usize, items in 0..6usize) {
            let whole = json!({"status": "done", "list": vec![unit.repeat(size); items]});
            let rendered = render(whole.clone());
            prop_assert!(text::size(&rendered) <= MAX_SIZE);
            let reply: Value = serde_json::from_str(&rendered).unwrap();
            prop_assert_eq!(&reply["status"], "done");
            prop_assert_eq!(reply == whole, text::size(&whole.to_string()) <= MAX_SIZE);
            prop_assert_eq!(reply == whole, reply.get("truncated").is_none());
        }
    }
}
