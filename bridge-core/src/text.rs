//! Bounded text. Sizes count characters as they stand in a JSON string, since that is what a reply's
//! reader pays for.

use std::borrow::Cow;

/// Room for the mark that [`cut`] appends.
const MARK_SIZE: usize = 32;

fn escaped_size(c: char) -> usize {
    match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        '\0'..='\x1f' => 6,
        _ => 1,
    }
}

/// The size of `text` once it is escaped for JSON.
pub fn size(text: &str) -> usize {
    size_with(text, Extra { quote: 1, short_control: 1, long_control: 5 })
}

/// The size of `text` in JSON that is itself sent as a JSON string.
pub fn twice_escaped_size(text: &str) -> usize {
    size_with(text, Extra { quote: 3, short_control: 2, long_control: 6 })
}

/// How many characters escaping adds to each kind of character.
#[derive(Clone, Copy)]
struct Extra {
    /// A quote or a backslash.
    quote: u16,
    /// A control with a short escape, such as `\n`.
    short_control: u16,
    long_control: u16,
}

#[inline]
fn size_with(text: &str, extra: Extra) -> usize {
    // Summing bytes in `u16`, without a branch, lets the compiler vectorise the loop.
    let of_byte = |byte: &u8| {
        let (quote, short) = (matches!(byte, b'"' | b'\\'), matches!(byte, b'\n' | b'\r' | b'\t'));
        u16::from(byte & 0xC0 != 0x80)
            + extra.quote * u16::from(quote)
            + extra.short_control * u16::from(short)
            + extra.long_control * u16::from(*byte < 0x20 && !short)
    };
    text.as_bytes()
        .chunks(4096)
        .map(|chunk| usize::from(chunk.iter().map(of_byte).fold(0, u16::wrapping_add)))
        .sum()
}

/// The longest start of `text` whose [`size`] is at most `max`.
pub fn prefix(text: &str, max: usize) -> &str {
    if text.len() / 4 <= max && size(text) <= max {
        return text;
    }
    let mut used = 0;
    let end = text.char_indices().find(|&(_, c)| {
        used += escaped_size(c);
        used > max
    });
    &text[..end.map_or(text.len(), |(at, _)| at)]
}

/// `text` without its first `chars` characters.
pub fn skip(text: &str, chars: usize) -> &str {
    &text[text.char_indices().nth(chars).map_or(text.len(), |(at, _)| at)..]
}

/// `text`, or its start and a mark that says how much is missing, within a [`size`] of `max`.
/// The mark is never left out, so a `max` under 32 can be exceeded.
pub fn cut(text: &str, max: usize) -> Cow<'_, str> {
    if prefix(text, max).len() == text.len() {
        return text.into();
    }
    let kept = prefix(text, max.saturating_sub(MARK_SIZE));
    format!("{kept}…[{} more characters]", text[kept.len()..].chars().count()).into()
}

/// `text`, or a mark and its end, within a [`size`] of `max`.
pub fn tail(text: &str, max: usize) -> Cow<'_, str> {
    match split_off_tail(text, max.saturating_sub(1)) {
        ("", _) => text.into(),
        (_, tail) => format!("…{tail}").into(),
    }
}

/// Splits before the longest end of `text` whose [`size`] is at most `max`.
fn split_off_tail(text: &str, max: usize) -> (&str, &str) {
    let mut used = 0;
    let before_tail = text.char_indices().rfind(|&(_, c)| {
        used += escaped_size(c);
        used > max
    });
    text.split_at(before_tail.map_or(0, |(at, c)| at + c.len_utf8()))
}

/// Like [`cut`], but keeps the end too, where a command's output says how it went.
pub fn cut_middle(text: &str, max: usize) -> Cow<'_, str> {
    if prefix(text, max).len() == text.len() {
        return text.into();
    }
    let half = max.saturating_sub(MARK_SIZE) / 2;
    let (head, tail) = split_off_tail(text, half);
    let kept = prefix(head, half);
    format!("{kept}…[{} more characters]…{tail}", head[kept.len()..].chars().count()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_text_is_whole() {
        assert_eq!(cut("汉字", 2), "汉字");
    }

    #[test]
    fn sizes_are_those_of_the_json() {
        let text = "a汉\"\\\n\r\t\u{1}".repeat(1000);
        let once = serde_json::to_string(&text).unwrap();
        let twice = serde_json::to_string(&once).unwrap();
        assert_eq!(
            (size(&text), twice_escaped_size(&text)),
            (once.chars().count() - 2, twice.chars().count() - 6)
        );
    }

    #[test]
    fn a_cut_is_marked_and_counts_escapes() {
        assert_eq!(cut(&"汉".repeat(100), 34), "汉汉…[98 more characters]");
        assert_eq!(cut_middle(&format!("ab{}yz", "汉".repeat(100)), 36), "ab…[100 more characters]…yz");
        let quoted = "\"\u{1}".repeat(100);
        assert!(serde_json::to_string(&cut(&quoted, 100)).unwrap().chars().count() <= 102);
    }
}
