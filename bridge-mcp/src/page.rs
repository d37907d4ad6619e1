//! Lists in pages. A page ends early when a reply would grow too long, so `nextOffset` never skips.

use bridge_core::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::reply::{self, Reply};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 100;
/// What a reply's items may take, leaving room for its other fields.
pub(crate) const ITEMS_SIZE: usize = 27_000;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub(crate) struct Paging {
    offset: Option<usize>,
    /// Default 20, at most 100.
    limit: Option<usize>,
    #[serde(skip)]
    max_limit: Option<usize>,
}

impl Paging {
    /// For a tool whose limits are its own.
    pub(crate) fn up_to(offset: Option<usize>, limit: usize, max_limit: usize) -> Self {
        Self { offset, limit: Some(limit), max_limit: Some(max_limit) }
    }

    pub(crate) fn offset(self) -> usize {
        self.offset.unwrap_or(0)
    }

    pub(crate) fn limit(self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, self.max_limit.unwrap_or(MAX_LIMIT))
    }

    pub(crate) fn range(self) -> std::ops::Range<usize> {
        self.offset()..self.offset().saturating_add(self.limit())
    }

    /// The paging fields, and under `name` those of `items` that fit. `items` start at the offset.
    pub(crate) fn reply(
        self,
        total: usize,
        name: &'static str,
        items: impl IntoIterator<Item = impl Serialize>,
    ) -> Reply {
        let (count, items) = fitting(items.into_iter().take(self.limit()));
        Reply { fields: self.fields(total, count), list: Some((name, items)) }
    }

    pub(crate) fn fields(self, total: usize, count: usize) -> Value {
        let end = self.offset().saturating_add(count);
        json!({
            "total": total,
            "count": count,
            "offset": self.offset(),
            "limit": self.limit(),
            "truncated": end < total,
            "nextOffset": (end < total).then_some(end),
        })
    }
}

/// How many of the first items fit in a reply, which is always one, and their JSON, joined by commas.
pub(crate) fn fitting(items: impl IntoIterator<Item = impl Serialize>) -> (usize, String) {
    let (mut count, mut used, mut joined) = (0, 0, String::new());
    for item in items {
        let item = reply::item_text(&item);
        used += text::size(&item) + 1;
        if count > 0 && used > ITEMS_SIZE {
            break;
        }
        joined.extend([if count > 0 { "," } else { "" }, &item]);
        count += 1;
    }
    (count, joined)
}

/// The fields of `first`, then those of `second`.
pub(crate) fn merged(mut first: Value, second: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut first, second) {
        fields.extend(more);
    }
    first
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_of_large_items_ends_early_and_says_where_to_go_on() {
        let page = Paging { offset: Some(3), limit: Some(500), ..Paging::default() }
            .reply(50, "items", vec!["x".repeat(10_000); 47])
            .fields;
        assert_eq!([&page["count"], &page["limit"], &page["nextOffset"]], [2, 100, 5]);
        let last = Paging { offset: Some(49), ..Paging::default() }.reply(50, "items", [1]).fields;
        assert_eq!((&last["truncated"], &last["nextOffset"]), (&json!(false), &Value::Null));
    }
}
