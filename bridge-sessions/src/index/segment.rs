//! Reading a segment: its blocks, then its rows, each row followed by its checksum, and then its postings.
//!
//! Files are read, not mapped, so that one cut short under a running search is an error and not a crash.

use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt, path::Path, sync::Arc};

use xxhash_rust::xxh3::xxh3_64;

use super::{Block, Damaged, Layout, Posting, grams::ROWS, postings, terms::Term};

pub struct Segment {
    pub layout: Layout,
    pub(super) file: File,
}

impl Segment {
    pub fn open(folder: &Path, layout: Layout) -> Result<Self, Damaged> {
        Ok(Self { file: File::open(layout.path(folder))?, layout })
    }

    /// Where a term is, in the order of the slots.
    pub fn postings(&self, term: Term) -> Result<Vec<Posting>, Damaged> {
        postings::read(term, &self.layout, |range| {
            let mut bytes = vec![0; range.len()];
            let offset = self.layout.row_offset(ROWS) + u64::from(range.start);
            self.file.read_exact_at(&mut bytes, offset).map(|()| bytes)
        })
    }

    /// The slots whose blocks have all of `rows`, and perhaps some that lack one.
    pub fn candidates(&self, rows: &[usize]) -> Result<impl Iterator<Item = usize>, Damaged> {
        let words = self.layout.slots.div_ceil(u64::BITS) as usize;
        let (mut slots, mut stored) = (vec![u64::MAX; words], vec![0; (words + 1) * 8]);
        for &row in rows {
            self.file.read_exact_at(&mut stored, self.layout.row_offset(row))?;
            let (bits, checksum) = stored.split_at(words * 8);
            if checksum != self.layout.checksum(row, bits) {
                return Err("a row fails its checksum".into());
            }
            let before = count(&slots);
            slots
                .iter_mut()
                .zip(bits.as_chunks().0)
                .for_each(|(word, bits)| *word &= u64::from_le_bytes(*bits));
            // Once a few are left that a row does not thin out, they most likely match.
            if count(&slots) == 0 || (before <= 2 && count(&slots) == before) {
                break;
            }
        }
        let set_bits = |(index, word): (usize, u64)| {
            let rest = std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)));
            rest.take_while(|word| *word != 0).map(move |word| index * 64 + word.trailing_zeros() as usize)
        };
        Ok(slots.into_iter().enumerate().flat_map(set_bits))
    }
}

fn count(slots: &[u64]) -> u32 {
    slots.iter().map(|word| word.count_ones()).sum()
}

/// The open segments, by id.
#[derive(Clone, Default)]
pub struct Segments(pub BTreeMap<u32, Arc<Segment>>);

impl Segments {
    /// A block's bytes. `buffer` only ever grows, so that it is not cleared for each block.
    pub fn read<'a>(&self, block: &'a Block, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], Damaged> {
        let place = match block {
            Block::Held(held) => return Ok(&held.bytes),
            Block::Stored(place) => place,
        };
        buffer.resize(buffer.len().max(place.size as usize), 0);
        let bytes = &mut buffer[..place.size as usize];
        self.0
            .get(&place.segment)
            .ok_or("a segment is missing")?
            .file
            .read_exact_at(bytes, place.offset.into())?;
        if xxh3_64(bytes) == place.checksum { Ok(bytes) } else { Err("a block fails its checksum".into()) }
    }
}
