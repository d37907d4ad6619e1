//! All that commands print. Agents write much of it, so no control character reaches a terminal.

use std::{
    env,
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use bridge_core::Failure;
use comfy_table::{Table, presets};
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

/// A piece of a description.
pub enum Span {
    Plain(String),
    Highlighted(String),
}

impl Output {
    /// Prints `value` with `--json`, and otherwise its description.
    pub fn show(self, value: &Value, describe: impl FnOnce(&Value) -> String) {
        let text = if self.json { value.to_string() } else { describe(value) };
        write_result(inert(text.trim_end()));
    }

    /// Like [`show`](Self::show), for a description with highlights.
    pub fn show_spans(self, value: &Value, describe: impl FnOnce(&Value) -> Vec<Span>) {
        if self.json {
            return self.show(value, Value::to_string);
        }
        let colour = wants_colour(io::stdout());
        let spans = describe(value).into_iter().map(|span| match span {
            Span::Highlighted(text) if colour => format!("\x1b[1;31m{}\x1b[0m", one_line(&text)),
            Span::Highlighted(text) => one_line(&text),
            Span::Plain(text) => spelled(&text, |c| steers(c) && c != '\n'),
        });
        write_result(format!("{}\n", spans.collect::<String>().trim_end()));
    }

    /// Reports the reply of a tool that acts, which either has an `error` or did what `done` says.
    pub fn receipt(self, reply: &Value, done: &str) -> ExitCode {
        let error = reply.get("error");
        match error {
            Some(error) if !self.json => note(&format!("error: {}", plain(error))),
            _ => self.show(reply, |_| done.into()),
        }
        if error.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }

    pub fn failure(self, failure: &Failure) {
        if self.json {
            self.show(&json!(failure), Value::to_string);
        } else {
            note(&format!("error: {failure}"));
        }
    }
}

pub fn wants_colour(stream: impl IsTerminal) -> bool {
    stream.is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Prints a unified diff: the files' own bytes for a program, and inert for a terminal.
pub fn patch(diff: &str) {
    if io::stdout().is_terminal() {
        write_result(readable_patch(diff, wants_colour(io::stdout())))
    } else {
        write_result(bridge_fs_jail::names::parse(diff).as_os_str().as_encoded_bytes())
    }
}

fn readable_patch(diff: &str, colour: bool) -> String {
    let mut in_header = false;
    let paint = |line: &str| {
        in_header = line.starts_with("diff ") || (in_header && !line.starts_with('@'));
        let style = match line.chars().next() {
            _ if in_header => Some(1),
            Some('@') => Some(36),
            Some('+') => Some(32),
            Some('-') => Some(31),
            _ => None,
        };
        let line = spelled(line, |c| steers(c) && c != '\t');
        match style.filter(|_| colour) {
            Some(style) => format!("\x1b[{style}m{line}\x1b[0m\n"),
            None => line + "\n",
        }
    };
    // Not `lines`, which would hide a change of line endings.
    diff.split_terminator('\n').map(paint).collect()
}

/// Tells the user something that is not the command's result.
pub fn note(text: &str) {
    // There is nowhere left to report that standard error is closed.
    let _ = io::stderr().write_all(inert(text.trim_end()).as_bytes());
}

/// A field of a reply as people read it: text without quotes, and nothing for a missing field.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A list of a reply, where an empty one is left out.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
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

/// A table of `rows`. Each column is a heading and the name of a field.
pub fn table(columns: &[(&str, &str)], rows: &[Value]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|(heading, _)| heading));
    table.add_rows(rows.iter().map(|row| columns.iter().map(|(_, name)| one_line(&plain(&row[name])))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A further line that says how to get the next page, if there is one.
pub fn more(page: &Value) -> String {
    let line = |next| format!("\n{} of {}; for more, add --offset {next}", page["count"], page["total"]);
    page.get("nextOffset").map(line).unwrap_or_default()
}

fn write_result(text: impl AsRef<[u8]>) {
    // A reader that has gone, such as `head`, has all that it wants.
    if let Err(error) = io::stdout().write_all(text.as_ref())
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        note(&format!("error: cannot write the output: {error}"));
        std::process::exit(1);
    }
}

/// `text` as whole lines that cannot steer a terminal.
fn inert(text: &str) -> String {
    text.lines().map(|line| spelled(line, |c| steers(c) && c != '\t') + "\n").collect()
}

/// `text` for a table's cell or a line of progress.
pub fn one_line(text: &str) -> String {
    spelled(text, steers)
}

/// A line that the user must judge, with every character that prints as nothing spelled out.
pub fn exact(line: &str) -> String {
    spelled(line, |c| c != '\t' && (steers(c) || (!c.is_ascii() && c.escape_debug().len() > 1)))
}

/// Control characters, and those that reorder bidirectional text.
fn steers(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells the chosen characters as JSON does, so that JSON stays valid.
fn spelled(text: &str, chosen: impl Fn(char) -> bool) -> String {
    let mut safe = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        if chosen(c) {
            safe.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            safe.push(c);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_text() {
        assert_eq!(inert("a\x1b[2J\u{9b}\rb\r\n\t汉"), "a\\u001b[2J\\u009b\\u000db\n\t汉\n");
        let value = json!("\x1b\u{9b}\x7f\n\u{202e}");
        assert!(inert(&value.to_string()).is_ascii());
        assert_eq!(serde_json::from_str::<Value>(&inert(&value.to_string())).unwrap(), value);
    }

    #[test]
    fn fields_line_up() {
        let rows = [("a", "1\n2".into()), ("skipped", String::new()), ("bcd", "3".into())];
        assert_eq!(fields(&rows), "a    1\n     2\nbcd  3\n");
    }
}
