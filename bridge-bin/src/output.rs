//! All that commands print. Agents write much of it, so no control character reaches the terminal.

use std::io::{self, Write};

use bridge_core::Failure;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` with `--json`, and otherwise its description.
    pub fn show(self, value: &Value, describe: impl FnOnce(&Value) -> String) {
        let text = if self.json { value.to_string() } else { describe(value) };
        // A reader that has gone, such as `head`, has all that it wants.
        if let Err(error) = print(io::stdout(), &text)
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            note(&format!("error: cannot write the output: {error}"));
            std::process::exit(1);
        }
    }

    pub fn failure(self, failure: &Failure) {
        if self.json {
            self.show(&json!(failure), Value::to_string);
        } else {
            note(&format!("error: {failure}"));
        }
    }
}

/// Tells the user something that is not the command's result.
pub fn note(text: &str) {
    // There is nowhere left to report that standard error is closed.
    let _ = print(io::stderr(), text);
}

/// A field of a reply as people read it: text without quotes, and nothing for a missing field.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Aligned `label  value` lines, without those whose value is empty.
pub fn fields(rows: &[(&str, String)]) -> String {
    let rows = rows.iter().filter(|(_, value)| !value.is_empty());
    let width = rows.clone().map(|(label, _)| label.len() + 2).max().unwrap_or_default();
    let indent = format!("\n{:width$}", "");
    rows.map(|(label, value)| format!("{label:width$}{}\n", value.trim_end().replace('\n', &indent)))
        .collect()
}

fn print(mut stream: impl Write, text: &str) -> io::Result<()> {
    stream.write_all(inert(text.trim_end()).as_bytes())
}

/// `text` as whole lines, with control characters spelled as JSON spells them, so that JSON stays valid.
fn inert(text: &str) -> String {
    let mut safe = String::with_capacity(text.len() + 1);
    for line in text.lines() {
        for c in line.chars() {
            if c.is_control() && c != '\t' {
                safe += &format!("\\u{:04x}", u32::from(c));
            } else {
                safe.push(c);
            }
        }
        safe.push('\n');
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_text() {
        assert_eq!(inert("a\x1b[2J\u{9b}\rb\r\n\t汉"), "a\\u001b[2J\\u009b\\u000db\n\t汉\n");
        let value = json!("\x1b\u{9b}\x7f\n");
        assert_eq!(serde_json::from_str::<Value>(&inert(&value.to_string())).unwrap(), value);
    }

    #[test]
    fn fields_line_up() {
        let rows = [("a", "1\n2".into()), ("skipped", String::new()), ("bcd", "3".into())];
        assert_eq!(fields(&rows), "a    1\n     2\nbcd  3\n");
    }
}
