//! Text to the terms that a ranked search compares: the stems of words and of the parts of identifiers, and single
//! characters and pairs of the scripts that have no spaces. A term is known by its hash.

use std::{cell::RefCell, ops::Range};

use rust_stemmers::{Algorithm, Stemmer};
use xxhash_rust::xxh3::xxh3_64;

/// Enough that no two words of one history are likely to share a hash.
pub const TERM_BITS: u32 = 44;
/// A longer run of letters is encoded data, whose parts would only fill the index.
const MAX_SPLIT_BYTES: usize = 64;
const CACHED_STEMS: usize = 1 << 16;

pub type Term = u64;

thread_local! {
    /// The hash of a word as it was written, and its term. Stemming takes far longer than all the rest.
    static STEMS: RefCell<Vec<(u64, Term)>> = RefCell::new(vec![(0, 0); CACHED_STEMS]);
}

/// Calls `visit` with each term of `text`, and the bytes that it stands for.
#[inline]
pub fn for_each_term(text: &str, visit: impl FnMut(Term, Range<usize>)) {
    for_each_term_with(Initials::ALL, text, visit);
}

/// The first letters of some words, which are those of their stems too. Only ASCII ones are told apart.
#[derive(Clone, Copy, Debug, Default)]
pub struct Initials(u128);

impl Initials {
    const ALL: Self = Self(u128::MAX);

    pub fn add(&mut self, word: &str) {
        self.0 |= word.bytes().next().map_or(0, Self::bit);
    }

    fn bit(first_byte: u8) -> u128 {
        1 << first_byte.to_ascii_lowercase().min(127)
    }
}

/// As [`for_each_term`], but quicker, since it passes over the words that have other initials.
#[inline]
pub fn for_each_term_with(initials: Initials, text: &str, mut visit: impl FnMut(Term, Range<usize>)) {
    STEMS.with_borrow_mut(|stems| {
        for_each_word(text, |range| {
            let first_byte = text.as_bytes()[range.start];
            // The lower case of a letter such as İ begins with an ASCII one.
            if first_byte.is_ascii() && initials.0 & Initials::bit(first_byte) == 0 {
                return;
            }
            let word = &text[range.clone()];
            let written = xxh3_64(word.as_bytes());
            let cached = &mut stems[written as usize % CACHED_STEMS];
            if cached.0 != written {
                *cached = (written, term_of(word));
            }
            visit(cached.1, range);
        });
    });
}

/// A signature of a title's terms, small enough to keep in memory.
pub fn mask(text: &str) -> u128 {
    let mut mask = 0;
    for_each_term(text, |term, _| mask |= mask_of(term));
    mask
}

pub fn mask_of(term: Term) -> u128 {
    1 << (term % 128) | 1 << (term / 128 % 128)
}

/// Chinese, Japanese, Korean and Thai, in which a run of letters is far more than a word.
pub fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{E01}'..='\u{E4E}' | '\u{3041}'..='\u{30FA}' | '\u{30FC}' | '\u{3400}'..='\u{9FFF}'
        | '\u{AC00}'..='\u{D7A3}' | '\u{F900}'..='\u{FAFF}' | '\u{20000}'..='\u{323AF}')
}

fn term_of(word: &str) -> Term {
    let lower = word.to_lowercase();
    let is_english = lower.bytes().all(|byte| byte.is_ascii_lowercase());
    let stem =
        if is_english { Stemmer::create(Algorithm::English).stem(&lower) } else { lower.as_str().into() };
    xxh3_64(stem.as_bytes()) >> (u64::BITS - TERM_BITS)
}

/// Most text is lower-case ASCII, so it goes by bytes and decodes only the rest.
#[inline]
fn for_each_word(text: &str, mut visit: impl FnMut(Range<usize>)) {
    let (bytes, mut end) = (text.as_bytes(), 0);
    let char_at = |at: usize| text[at..].chars().next();
    while let Some(gap) =
        bytes[end..].iter().position(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii())
    {
        let (start, mut may_have_parts) = (end + gap, false);
        end = start;
        while let Some(byte) = bytes.get(end) {
            end += match byte {
                b'a'..=b'z' => 1,
                b'A'..=b'Z' | b'0'..=b'9' => {
                    may_have_parts |= end > start;
                    1
                }
                0x80.. => match char_at(end).filter(|c| !is_unspaced(*c) && c.is_alphanumeric()) {
                    Some(letter) => letter.len_utf8(),
                    None => break,
                },
                _ => break,
            };
        }
        if end > start {
            visit(start..end);
            if may_have_parts && end - start <= MAX_SPLIT_BYTES {
                for_each_part(&text[start..end], |part| visit(start + part.start..start + part.end));
            }
        } else if let Some(c) = char_at(start) {
            end += c.len_utf8();
            if is_unspaced(c) {
                if let Some(next) = char_at(end).filter(|next| is_unspaced(*next)) {
                    visit(start..end + next.len_utf8());
                }
                visit(start..end);
            }
        }
    }
}

/// Splits `parseHTTPHeader2` into `parse`, `HTTP`, `Header` and `2`. A word of one part gives nothing.
fn for_each_part(word: &str, mut visit: impl FnMut(Range<usize>)) {
    let bytes = word.as_bytes();
    // Digits in the middle make it a hash or an id, and not a name with a number.
    let number_at =
        bytes.iter().position(u8::is_ascii_digit).filter(|at| bytes[*at..].iter().all(u8::is_ascii_digit));
    let starts_part = |at: &usize| {
        let ends_acronym =
            || bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase) && &bytes[at + 1..] != b"s";
        number_at == Some(*at)
            || (bytes[*at].is_ascii_uppercase() && (bytes[at - 1].is_ascii_lowercase() || ends_acronym()))
    };
    let mut start = 0;
    for at in (1..bytes.len()).filter(starts_part) {
        visit(start..at);
        start = at;
    }
    if start > 0 {
        visit(start..bytes.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> String {
        let mut words = Vec::new();
        for_each_term(text, |_, range| words.push(&text[range]));
        words.join(" ")
    }

    #[test]
    fn identifiers_paths_and_chinese_are_split() {
        assert_eq!(words("parseHTTPHeader2"), "parseHTTPHeader2 parse HTTP Header 2");
        assert_eq!(words("src/login_form.rs, URLs a1b2 Größe"), "src login form rs URLs a1b2 Größe");
        assert_eq!(words("修复API超时。"), "修复 修 复 API 超时 超 时");
    }

    #[test]
    fn the_forms_of_a_word_have_one_term() {
        assert_eq!([term_of("Retries"), term_of("RETRYING")], [term_of("retry"); 2]);
        assert_ne!(term_of("retry"), term_of("retro"));
    }
}
