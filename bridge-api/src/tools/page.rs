//! Lists in pages.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

const DEFAULT_LIMIT: usize = 20;

/// Which part of a list is wanted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Paging {
    pub offset: Option<usize>,
    /// At most 100.
    pub limit: Option<usize>,
}

impl Paging {
    /// The most rows in a page.
    pub const MAX_LIMIT: usize = 100;

    /// How many rows to skip.
    pub fn offset(self) -> usize {
        self.offset.unwrap_or(0)
    }

    /// How many rows to give.
    pub fn limit(self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, Self::MAX_LIMIT)
    }

    /// The positions of those rows.
    pub fn range(self) -> Range<usize> {
        self.offset()..self.offset().saturating_add(self.limit())
    }

    /// Describes a page that holds `count` of `total` rows.
    pub fn page(self, count: usize, total: usize) -> Page {
        Page { total, offset: self.offset(), limit: self.limit(), ..Page::default() }.with_count(count)
    }
}

/// Which part of a list a reply holds.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    /// The rows in the whole list.
    pub total: usize,
    /// The rows in this reply. It is under `limit` if no more fit.
    pub count: usize,
    pub offset: usize,
    pub limit: usize,
    /// Whether more rows follow.
    pub truncated: bool,
    pub next_offset: Option<usize>,
}

impl Page {
    /// This page with `count` rows, and the next one starting after them.
    pub fn with_count(self, count: usize) -> Self {
        let end = self.offset.saturating_add(count);
        let truncated = end < self.total;
        Self { count, truncated, next_offset: truncated.then_some(end), ..self }
    }
}
