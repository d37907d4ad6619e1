//! Lays out text for people: fields, tables and paragraphs.

use bridge_api::tools::Page;
use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::Value;

use crate::escape;

/// A value as its JSON has it, but text without quotes, and nothing for `None`.
pub fn plain(value: &impl Serialize) -> String {
    match serde_json::to_value(value).unwrap_or_default() {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// The parts that are not empty, with a blank line between them.
pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    let parts = parts.into_iter().map(|part| part.trim_end().to_owned());
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// Aligned `label  value` lines, without those whose value is empty.
pub fn fields(rows: &[(&str, String)]) -> String {
    let rows = rows.iter().filter(|(_, value)| !value.is_empty());
    let width = rows.clone().map(|(label, _)| label.len() + 2).max().unwrap_or_default();
    let indent = format!("\n{:width$}", "");
    rows.map(|(label, value)| format!("{label:width$}{}\n", value.trim_end().replace('\n', &indent)))
        .collect()
}

/// A named text of the agent's. Each line is marked, so that none passes for one of ours.
pub fn quoted(name: &str, text: &str) -> String {
    let lines: String =
        text.split('\n').map(|line| format!("  | {}\n", escape::reveal_invisible(line))).collect();
    format!("{}:\n{lines}", escape::reveal_invisible(name))
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings);
    table.add_rows(rows.map(|row| row.map(|cell| escape::one_line(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A further line that says how to get the next page, if there is one.
pub fn next_page_hint(page: &Page) -> String {
    let line = |next| format!("\n{} of {}; for more, add --offset {next}", page.count, page.total);
    page.next_offset.map(line).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_line_up() {
        let rows = [("a", "1\n2".into()), ("skipped", String::new()), ("bcd", "3".into())];
        assert_eq!(fields(&rows), "a    1\n     2\nbcd  3\n");
    }
}
