//! How often each term is in each block.
//!
//! A segment ends with its postings, sorted and cut into buckets by their terms' first bits, and then with a
//! table of where each bucket ends. So one term takes two reads.

use std::{io, io::Write, ops::Range};

use super::{
    Damaged, Layout, Passage,
    grams::ROWS,
    terms::{self, TERM_BITS, Term},
};

pub const SLOT_BITS: u32 = 12;
const PART_BITS: u32 = 3;
const COUNT_BITS: u32 = 5;
const MAX_COUNT: u64 = (1 << COUNT_BITS) - 1;
const BUCKET_BITS: u32 = 12;
const BUCKETS: usize = 1 << BUCKET_BITS;

/// From the highest bits down: a term, a block's slot, a part, and the term's count in that part of that block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Posting(u64);

impl Posting {
    /// Adds the postings of a block to `all`, in order.
    pub fn add_block(block: &[u8], slot: u32, all: &mut Vec<Self>) {
        let mut found = Vec::with_capacity(block.len() / 4);
        for passage in Passage::all_in(block) {
            let place = (u64::from(slot) << PART_BITS | u64::from(passage.part)) << COUNT_BITS;
            terms::for_each_term(passage.as_str(), |term, _| {
                found.push(term << (u64::BITS - TERM_BITS) | place)
            });
        }
        found.sort_unstable();
        all.extend(found.chunk_by(u64::eq).map(|same| Self(same[0] | (same.len() as u64).min(MAX_COUNT))));
    }

    /// Those of one term, among sorted ones.
    pub fn of_term(sorted: &[Self], term: Term) -> &[Self] {
        let from = &sorted[sorted.partition_point(|posting| posting.term() < term)..];
        &from[..from.partition_point(|posting| posting.term() == term)]
    }

    pub fn slot(self) -> usize {
        (self.0 >> (PART_BITS + COUNT_BITS)) as usize % (1 << SLOT_BITS)
    }

    pub fn part(self) -> u8 {
        (self.0 >> COUNT_BITS) as u8 % (1 << PART_BITS)
    }

    pub fn count(self) -> u8 {
        (self.0 & MAX_COUNT) as u8
    }

    fn term(self) -> Term {
        self.0 >> (u64::BITS - TERM_BITS)
    }
}

fn bucket_of(term: Term) -> usize {
    (term >> (TERM_BITS - BUCKET_BITS)) as usize
}

/// Writes the buckets and their table, and returns the size of the buckets. Each holds the differences between its
/// postings, which are small, and its checksum.
pub fn write(mut postings: Vec<Posting>, layout: &Layout, file: &mut impl Write) -> io::Result<u32> {
    postings.sort_unstable();
    let (mut rest, mut ends) = (postings.as_slice(), vec![0_u32]);
    let mut size = 0;
    for bucket in 0..BUCKETS {
        let inside;
        (inside, rest) = rest.split_at(rest.partition_point(|posting| bucket_of(posting.term()) == bucket));
        let mut previous = 0;
        let steps: Vec<_> =
            inside.iter().map(|Posting(bits)| bits - std::mem::replace(&mut previous, *bits)).collect();
        let mut bytes = postcard::to_stdvec(&steps).map_err(io::Error::other)?;
        bytes.extend(layout.checksum(ROWS + bucket, &bytes));
        file.write_all(&bytes)?;
        size += u32::try_from(bytes.len()).map_err(io::Error::other)?;
        ends.push(size);
    }
    ends.iter().try_for_each(|end| file.write_all(&end.to_le_bytes()))?;
    Ok(size)
}

/// The postings of a term. `read_at` gives bytes of what [`write`] wrote.
pub fn read(
    term: Term,
    layout: &Layout,
    read_at: impl Fn(Range<u32>) -> io::Result<Vec<u8>>,
) -> Result<Vec<Posting>, Damaged> {
    let bucket = bucket_of(term);
    let in_table = layout.postings_size + 4 * bucket as u32;
    let bounds = read_at(in_table..in_table + 8)?;
    let [start, end] = [0, 1].map(|side| u32::from_le_bytes(bounds.as_chunks().0[side]));
    if start > end || end > layout.postings_size {
        return Err("a bucket is out of bounds".into());
    }
    let stored = read_at(start..end)?;
    let is_whole =
        |(bytes, checksum): &(&[u8], &[u8; 8])| **checksum == layout.checksum(ROWS + bucket, bytes);
    let (bytes, _) = stored.split_last_chunk().filter(is_whole).ok_or("a bucket fails its checksum")?;
    let steps: Vec<u64> = postcard::from_bytes(bytes).map_err(io::Error::other)?;
    let postings = steps.into_iter().scan(0, |bits, step| {
        *bits += step;
        Some(Posting(*bits))
    });
    Ok(postings.filter(|posting| posting.term() == term).collect())
}
