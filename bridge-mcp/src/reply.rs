//! The text of a reply: compact JSON, without nulls, and never too long for a client to show.

use bridge_api::{Failure, tools::Notices};
use bridge_core::text;
use serde::Serialize;
use serde_json::{Map, Value};

/// The most characters in a reply, once the client has escaped it.
const MAX_SIZE: usize = 30_000;

/// Where in a reply its notices go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NoticePlace {
    End,
    /// Ahead of the last field, a long list behind which they would be missed.
    BeforeRows,
}

/// Compact JSON without null fields.
pub(crate) fn to_json(reply: &impl Serialize) -> serde_json::Result<String> {
    let json = serde_json::to_string(reply)?;
    // The reply types skip their own nulls, but the settings and an agent's arguments are free-form.
    if !json.contains(":null") {
        return Ok(json);
    }
    let mut value = serde_json::to_value(reply)?;
    drop_nulls(&mut value);
    serde_json::to_string(&value)
}

pub(crate) fn of_failure(failure: &Failure) -> String {
    // A text and a code always serialize.
    serde_json::to_string(failure).unwrap_or_default()
}

/// The JSON object `reply`, with the fields of `notices` added.
pub(crate) fn with_notices(reply: String, notices: &Notices, place: NoticePlace) -> String {
    if *notices == Notices::default() {
        return reply;
    }
    let (Ok(mut fields), Ok(Value::Object(notices))) =
        (serde_json::from_str::<Map<_, _>>(&reply), serde_json::to_value(notices))
    else {
        return reply;
    };
    for (name, notice) in notices {
        let index = match place {
            NoticePlace::End => fields.len(),
            NoticePlace::BeforeRows => fields.len().saturating_sub(1),
        };
        fields.shift_insert(index, name, notice);
    }
    Value::Object(fields).to_string()
}

/// Tools page their own output. This is the last guard: it clips what is still too long, and sets `truncated`.
pub(crate) fn bounded(mut reply: String) -> String {
    // Escaping makes at most two characters of each byte of compact JSON.
    if reply.len() <= MAX_SIZE / 2 || text::size(&reply) <= MAX_SIZE {
        return reply;
    }
    let whole = serde_json::from_str(&reply).unwrap_or_default();
    let mut room = MAX_SIZE;
    while text::size(&reply) > MAX_SIZE {
        room = room * 9 / 10;
        let mut clipped = clip(&whole, room);
        if let Value::Object(fields) = &mut clipped {
            fields.insert("truncated".into(), true.into());
        }
        reply = clipped.to_string();
    }
    reply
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
        let reply = to_json(&json!({"b": "汉", "a": [{"c": null}], "d": null})).unwrap();
        assert_eq!(reply, r#"{"b":"汉","a":[{}]}"#);
    }

    #[test]
    fn notices_come_last_or_ahead_of_the_rows() {
        let notices = Notices { ignored: vec!["x".into()], not_waited: None };
        let placed = |place| with_notices(r#"{"total":0,"rows":[]}"#.into(), &notices, place);
        assert_eq!(placed(NoticePlace::End), r#"{"total":0,"rows":[],"ignored":["x"]}"#);
        assert_eq!(placed(NoticePlace::BeforeRows), r#"{"total":0,"ignored":["x"],"rows":[]}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn any_reply_fits_and_a_cut_is_marked(unit in "[a汉\"\\\\\n\u{1}]{1,4}", size in 0..12_000usize, items in 0..6usize) {
            let whole = json!({"status": "done", "list": vec![unit.repeat(size); items]});
            let rendered = bounded(whole.to_string());
            prop_assert!(text::size(&rendered) <= MAX_SIZE);
            let reply: Value = serde_json::from_str(&rendered).unwrap();
            prop_assert_eq!(&reply["status"], "done");
            prop_assert_eq!(reply == whole, text::size(&whole.to_string()) <= MAX_SIZE);
            prop_assert_eq!(reply == whole, reply.get("truncated").is_none());
        }
    }
}
