//! Finding a query in a text, in time linear in the text.

use std::{collections::HashMap, ops::Range};

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

/// The most memory that a pattern may compile to.
const MAX_PROGRAM_BYTES: usize = 4 << 20;
/// A regex is fastest for a short literal, but can take the product of both lengths for a long one.
const MAX_SHORT_LITERAL: usize = 256;

#[derive(Clone, Debug)]
pub enum Matcher {
    Regex(Regex),
    /// `folded` is the literal with each character as `folds` maps it.
    Long {
        folded: String,
        folds: HashMap<char, char>,
    },
}

impl Matcher {
    pub fn literal(text: &str) -> Result<Self, regex::Error> {
        if text.len() <= MAX_SHORT_LITERAL {
            return Self::regex(&regex::escape(text));
        }
        let mut folds = HashMap::new();
        for c in text.chars() {
            if !folds.contains_key(&c) {
                let mut cases = ClassUnicode::new([ClassUnicodeRange::new(c, c)]);
                cases.case_fold_simple();
                folds
                    .extend(cases.iter().flat_map(|range| range.start()..=range.end()).map(|case| (case, c)));
            }
        }
        Ok(Self::Long { folded: fold(text, &folds), folds })
    }

    pub fn regex(pattern: &str) -> Result<Self, regex::Error> {
        let mut regex = RegexBuilder::new(pattern);
        regex
            .case_insensitive(true)
            .multi_line(true)
            .crlf(true)
            .size_limit(MAX_PROGRAM_BYTES)
            .build()
            .map(Self::Regex)
    }

    pub fn is_match(&self, text: &[u8]) -> bool {
        match self {
            Self::Regex(regex) => regex.is_match(text),
            Self::Long { .. } => self.find(text).is_some(),
        }
    }

    pub fn find(&self, text: &[u8]) -> Option<Range<usize>> {
        match self {
            Self::Regex(regex) => regex.find(text).map(|found| found.range()),
            Self::Long { folded: literal, folds } => {
                // Folding changes a character's size at most threefold.
                let text = std::str::from_utf8(text).ok().filter(|text| text.len() >= literal.len() / 3)?;
                let folded = fold(text, folds);
                let before =
                    folded[..memchr::memmem::find(folded.as_bytes(), literal.as_bytes())?].chars().count();
                let offset = |chars| text.len() - bridge_core::text::skip(text, chars).len();
                Some(offset(before)..offset(before + literal.chars().count()))
            }
        }
    }
}

fn fold(text: &str, folds: &HashMap<char, char>) -> String {
    text.chars().map(|c| *folds.get(&c).unwrap_or(&c)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_literal_matches_as_a_short_one_does() {
        let (query, same) = ("kσ登".repeat(100), "\u{212A}ς登".repeat(100));
        let text = format!("é{same}!");
        let matcher = Matcher::literal(&query).unwrap();
        assert_eq!(matcher.find(text.as_bytes()), Some(2..2 + same.len()));
        assert_eq!(Matcher::regex(&query).unwrap().find(text.as_bytes()), Some(2..2 + same.len()));
        assert!(!matcher.is_match(text.replacen('登', "录", 1).as_bytes()));
    }
}
