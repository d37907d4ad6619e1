//! The bytes of a block: passages, one after the other.

use crate::Part;

/// Smaller blocks are quicker to check, but each costs a signature of 2 KiB.
const FULL_SIZE: usize = 6 << 10;
/// A passage's part, `seq` and length.
const HEAD_SIZE: usize = 1 + 8 + 4;

/// A block that is being filled. A passage is never split, so no match can straddle two blocks.
#[derive(Default)]
pub struct BlockText(pub(super) Vec<u8>);

impl BlockText {
    pub fn push(&mut self, part: Part, seq: u64, text: &str) {
        if !text.is_empty() {
            self.0.push(part as u8);
            self.0.extend(seq.to_le_bytes());
            // Rows are far below 4 GiB.
            self.0.extend((text.len() as u32).to_le_bytes());
            self.0.extend_from_slice(text.as_bytes());
        }
    }

    /// Adds the passages of a whole block.
    pub fn append(&mut self, block: &[u8]) {
        self.0.extend_from_slice(block);
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= FULL_SIZE
    }
}

/// The visible text of one event.
pub struct Passage<'a> {
    /// A [`Part`], as a number.
    pub part: u8,
    pub seq: u64,
    pub text: &'a [u8],
}

impl<'a> Passage<'a> {
    /// Its text, which was written from a `str`.
    pub fn as_str(&self) -> &'a str {
        std::str::from_utf8(self.text).unwrap_or_default()
    }

    pub fn all_in(mut block: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let (head, rest) = block.split_first_chunk::<HEAD_SIZE>()?;
            let (seq, size) =
                (u64::from_le_bytes(*head[1..].first_chunk()?), u32::from_le_bytes(*head.last_chunk()?));
            let text;
            (text, block) = rest.split_at_checked(size as usize)?;
            Some(Self { part: head[0], seq, text })
        })
    }
}
