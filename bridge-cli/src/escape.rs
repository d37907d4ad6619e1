//! Makes text safe to print. Agents write much of it, so no control character may reach a terminal.

/// `text` as whole lines that cannot steer a terminal.
pub fn lines(text: &str) -> String {
    text.lines().map(|line| except_tabs(line) + "\n").collect()
}

pub fn except_tabs(text: &str) -> String {
    escape_if(text, |c| is_control(c) && c != '\t')
}

pub fn except_newlines(text: &str) -> String {
    escape_if(text, |c| is_control(c) && c != '\n')
}

/// `text` for a table's cell or a line of progress.
pub fn one_line(text: &str) -> String {
    escape_if(text, is_control)
}

/// A line that the user must judge, with every character that prints as nothing spelled out.
pub fn reveal_invisible(line: &str) -> String {
    escape_if(line, |c| c != '\t' && (is_control(c) || (!c.is_ascii() && c.escape_debug().len() > 1)))
}

/// Control characters, and those that reorder bidirectional text.
fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells the chosen characters as JSON does, so that JSON stays valid.
fn escape_if(text: &str, chosen: impl Fn(char) -> bool) -> String {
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
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn control_characters_become_text() {
        assert_eq!(lines("a\x1b[2J\u{9b}\rb\r\n\t汉"), "a\\u001b[2J\\u009b\\u000db\n\t汉\n");
        let value = json!("\x1b\u{9b}\x7f\n\u{202e}");
        assert!(lines(&value.to_string()).is_ascii());
        assert_eq!(serde_json::from_str::<Value>(&lines(&value.to_string())).unwrap(), value);
    }
}
