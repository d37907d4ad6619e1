//! The literals that every match of a regex must hold, so that it can use the index.

use regex_syntax::{
    ParserBuilder,
    hir::{Class, Hir, HirKind},
};

use crate::index::grams;

/// Each one costs its own reads in every segment.
const MAX_ALTERNATIVES: usize = 16;

/// A match holds all the literals of one of these, in some letter case.
type Alternatives = Vec<Vec<String>>;

pub fn required(pattern: &str) -> Alternatives {
    let parsed = ParserBuilder::new().utf8(false).build().parse(pattern);
    parsed.map_or_else(|_| nothing(), |hir| required_by(&hir))
}

fn nothing() -> Alternatives {
    vec![Vec::new()]
}

fn required_by(hir: &Hir) -> Alternatives {
    match hir.kind() {
        HirKind::Capture(group) => required_by(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => required_by(&repeated.sub),
        HirKind::Concat(pieces) => required_by_all(pieces),
        HirKind::Alternation(choices) => {
            let any: Alternatives = choices.iter().flat_map(required_by).collect();
            if any.len() > MAX_ALTERNATIVES || any.iter().any(Vec::is_empty) { nothing() } else { any }
        }
        _ => vec![Vec::from_iter(fixed_text(hir))],
    }
}

fn required_by_all(pieces: &[Hir]) -> Alternatives {
    let mut all = nothing();
    for run in pieces.chunk_by(|one, next| fixed_text(one).is_some() && fixed_text(next).is_some()) {
        let text: Option<String> = run.iter().map(fixed_text).collect();
        let more = text.map_or_else(|| required_by(&run[0]), |text| vec![vec![text]]);
        if all.len() * more.len() <= MAX_ALTERNATIVES {
            all =
                all.iter().flat_map(|some| more.iter().map(move |more| [&some[..], more].concat())).collect();
        }
    }
    all
}

/// The one text that it matches, if letter case is left aside.
fn fixed_text(hir: &Hir) -> Option<String> {
    match hir.kind() {
        HirKind::Literal(literal) => String::from_utf8(literal.0.to_vec()).ok(),
        HirKind::Class(Class::Unicode(class)) => {
            let mut chars = class.iter().flat_map(|range| range.start()..=range.end());
            let first = chars.next()?;
            chars.all(|c| grams::fold(c) == grams::fold(first)).then(|| first.into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::search::matcher::Matcher;

    #[test]
    fn literals_are_found_through_groups_choices_and_flags() {
        assert_eq!(required(r"\berror.{0,9}(timeout|retry)+x?"), [["error", "timeout"], ["error", "retry"]]);
        assert_eq!(required(r"(?i)ab\d+"), [["AB"]]);
        assert_eq!(required(r"(ab)*\w|cd"), nothing());
    }

    fn pattern() -> impl Strategy<Value = String> {
        let atoms = vec!["a", "bA", "k", "σ", ".", "[ab]", "[^a]", r"\b", "(?i:kb)", "(?-i:[^b])", ""];
        prop::sample::select(atoms).prop_map(String::from).prop_recursive(4, 16, 2, |inner| {
            (inner.clone(), inner, prop::sample::select(vec!["", "|", "?", "*", "+", "{2}"]))
                .prop_map(|(one, other, operator)| format!("(?:({one}){operator}{other})"))
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_text_that_matches_holds_one_alternative(
            pattern in pattern(),
            texts in prop::collection::vec("[abABk\u{212A}σς ]{0,8}", 30),
        ) {
            let (matcher, alternatives) = (Matcher::regex(&pattern).unwrap(), required(&pattern));
            let folded = |text: &str| text.chars().map(grams::fold).collect::<String>();
            for text in texts.iter().filter(|text| matcher.is_match(text.as_bytes())) {
                let holds = |literal: &String| folded(text).contains(&folded(literal));
                prop_assert!(alternatives.iter().any(|literals| literals.iter().all(holds)), "{text} {alternatives:?}");
            }
        }
    }
}
