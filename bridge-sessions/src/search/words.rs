//! The query of a ranked search.

use super::{check_size, invalid_query};
use crate::{
    Error, Part,
    index::terms::{self, Initials, Term},
    visible::Parts,
};

const MAX_BYTES: usize = 4 << 10;
/// One Chinese character says less than a pair, and is counted in two pairs besides.
const CHARACTER_WEIGHT: f32 = 0.5;
/// Questions are full of these, and they say nothing of the subject.
const STOP_WORDS: &str = "a about after all also am an and any are as at be been before being but by can could did \
    do does doing for from had has have he her hers him his how i if in into is it its me my of on or our s she \
    should so some t than that the their them then there these they this those to us was we were what when where \
    which while who whom whose why will with would you your \
    的 了 是 在 和 与 我 你 他 她 它 们 这 那 个 吗 呢 吧 把 被 什 么 怎 哪 什么 怎么 哪个 我们 这个 那个 如何";

/// Words to rank sessions by, in any order and any form.
#[derive(Clone, Debug)]
pub struct Words {
    /// Each term once, with its weight.
    pub(super) terms: Vec<(Term, f32)>,
    pub(super) initials: Initials,
    pub(super) parts: Parts,
    are_several: bool,
}

impl Words {
    /// A text of up to 4 KiB. Words such as "the" count only if it has no others.
    pub fn new(text: &str) -> Result<Self, Error> {
        check_size(text, MAX_BYTES)?;
        let (mut telling, mut common) = (Vec::new(), Vec::new());
        let mut initials = Initials::default();
        terms::for_each_term(text, |term, range| {
            let word = text[range].to_lowercase();
            initials.add(&word);
            let is_character = word.chars().count() == 1 && word.chars().all(terms::is_unspaced);
            let terms =
                if STOP_WORDS.split(' ').any(|stop| stop == word) { &mut common } else { &mut telling };
            if terms.iter().all(|(known, _)| *known != term) {
                terms.push((term, if is_character { CHARACTER_WEIGHT } else { 1.0 }));
            }
        });
        let are_several = telling.len() + common.len() > 1;
        let terms = if telling.is_empty() { common } else { telling };
        if terms.is_empty() {
            return Err(invalid_query(text, "it has no words"));
        }
        Ok(Self { terms, initials, are_several, parts: Parts::default() })
    }

    /// Looks only in these parts. The default is all but [`Part::Context`].
    pub fn within(self, parts: impl IntoIterator<Item = Part>) -> Self {
        Self { parts: parts.into_iter().collect(), ..self }
    }

    /// Whether the text had more than one word.
    pub fn are_several(&self) -> bool {
        self.are_several
    }
}
