//! Lists in pages. A page ends early when a reply would grow too long, so `nextOffset` never skips.

use bridge_core::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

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
        name: &str,
        items: impl IntoIterator<Item = impl Serialize>,
    ) -> Value {
        let items = fitting(items.into_iter().take(self.limit()));
        let end = self.offset().saturating_add(items.len());
        json!({
            "total": total,
            "count": items.len(),
            "offset": self.offset(),
            "limit": self.limit(),
            "truncated": end < total,
            "nextOffset": (end < total).then_some(end),
            name: items,
        })
    }
}

/// The first items that fit in a reply, and always one.
pub(crate) fn fitting(items: impl IntoIterator<Item = impl Serialize>) -> Vec<Value> {
    let mut used = 0;
    let fits = |(index, item): &(usize, Value)| {
        used += text::size(&item.to_string()) + 1;
        *index == 0 || used <= ITEMS_SIZE
    };
    items.into_iter().map(|item| json!(item)).enumerate().take_while(fits).map(|(_, item)| item).collect()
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
        let page = Paging { offset: Some(3), limit: Some(500), ..Paging::default() }.reply(
            50,
            "items",
            vec!["x".repeat(10_000); 47],
        );
        assert_eq!([&page["count"], &page["limit"], &page["nextOffset"]], [2, 100, 5]);
        let last = Paging { offset: Some(49), ..Paging::default() }.reply(50, "items", [1]);
        assert_eq!((&last["truncated"], &last["nextOffset"]), (&json!(false), &Value::Null));
    }
}
