//! Fits a list into a reply. A page ends early when it would grow too long, so `nextOffset` never skips.

use bridge_api::tools::Page;
use bridge_core::text;
use serde::Serialize;

use crate::reply;

/// What a reply's rows may take, leaving room for its other fields.
pub(crate) const ROWS_SIZE: usize = 27_000;

/// A reply that is one page of a list, with the rows as its last field.
pub(crate) trait Paged: Serialize {
    fn page_and_rows(&mut self) -> (&mut Page, &mut Vec<impl Serialize>);
}

/// The JSON of `reply`, with as many of its rows as fit.
pub(crate) fn to_json(mut reply: impl Paged) -> serde_json::Result<String> {
    // Most pages fit whole, and then no row needs measuring.
    let whole = reply::to_json(&reply)?;
    if text::size(&whole) <= ROWS_SIZE {
        return Ok(whole);
    }
    let (page, rows) = reply.page_and_rows();
    rows.truncate(count_fitting(rows));
    *page = page.with_count(rows.len());
    reply::to_json(&reply)
}

/// How many of the first rows fit in a reply. The very first always counts, so that paging gets on.
pub(crate) fn count_fitting(rows: &[impl Serialize]) -> usize {
    let mut used = 0;
    for (index, row) in rows.iter().enumerate() {
        used += text::size(&reply::to_json(row).unwrap_or_default()) + 1;
        if index > 0 && used > ROWS_SIZE {
            return index;
        }
    }
    rows.len()
}

#[cfg(test)]
mod tests {
    use bridge_api::tools::Paging;
    use serde::Deserialize;

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Texts(Page, Vec<String>);

    impl Paged for Texts {
        fn page_and_rows(&mut self) -> (&mut Page, &mut Vec<impl Serialize>) {
            (&mut self.0, &mut self.1)
        }
    }

    fn sent(paging: Paging, rows: Vec<String>) -> Texts {
        serde_json::from_str(&to_json(Texts(paging.page(rows.len(), 50), rows)).unwrap()).unwrap()
    }

    #[test]
    fn a_page_of_large_rows_ends_early_and_says_where_to_go_on() {
        let Texts(page, rows) =
            sent(Paging { offset: Some(3), limit: Some(500) }, vec!["x".repeat(10_000); 47]);
        assert_eq!((rows.len(), page.count, page.limit, page.next_offset), (2, 2, 100, Some(5)));
    }

    #[test]
    fn the_last_page_has_no_next() {
        let Texts(page, _) = sent(Paging { offset: Some(49), limit: None }, vec!["x".into()]);
        assert_eq!((page.truncated, page.next_offset), (false, None));
    }
}
