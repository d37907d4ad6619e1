//! Text to the rows of a signature: every run of two and of four bytes, after case is folded.
//!
//! Pairs serve the shortest queries, one Chinese character included. Runs of four tell a word from others
//! that are made of the same syllables.

pub const ROWS: usize = 1 << 14;

/// Calls `visit` with the row of each gram. If a query matches a text, its rows are among the text's.
#[inline]
pub fn for_each_row(text: &str, mut visit: impl FnMut(usize)) {
    let row = |gram: u32| (gram.wrapping_mul(0x9E37_79B1) >> (u32::BITS - ROWS.ilog2())) as usize;
    let (mut window, mut seen) = (0_u32, 0_usize);
    let mut push = |byte: u8| {
        window = window << 8 | u32::from(byte);
        seen += 1;
        if seen >= 2 {
            visit(row(window & 0xFFFF));
        }
        if seen >= 4 {
            visit(row(window));
        }
    };
    for c in text.chars() {
        if c.is_ascii() {
            push((c as u8).to_ascii_lowercase());
        } else {
            fold(c).encode_utf8(&mut [0; 4]).bytes().for_each(&mut push);
        }
    }
}

/// A signature small enough to keep in memory, for a title.
pub fn mask(text: &str) -> u128 {
    let mut mask = 0;
    for_each_row(text, |row| mask |= 1 << (row % 128));
    mask
}

/// Gives the same for all characters that match each other. Giving the same for more is harmless.
pub fn fold(c: char) -> char {
    // From the CJK radicals to Vai, nothing has a case.
    if ('\u{2E80}'..'\u{A640}').contains(&c) {
        return c;
    }
    c.to_lowercase()
        .take(1)
        .flat_map(char::to_uppercase)
        .take(1)
        .flat_map(char::to_lowercase)
        .next()
        .unwrap_or(c)
}

#[cfg(test)]
mod tests {
    use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

    use super::*;

    #[test]
    fn characters_that_match_each_other_fold_alike() {
        for c in '\0'..'\u{20000}' {
            let mut class = ClassUnicode::new([ClassUnicodeRange::new(c, c)]);
            class.case_fold_simple();
            assert!(
                class.iter().flat_map(|range| range.start()..=range.end()).all(|same| fold(same) == fold(c)),
                "{c}"
            );
            assert!(!c.is_ascii() || fold(c) == c.to_ascii_lowercase());
        }
    }
}
