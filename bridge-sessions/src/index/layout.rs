//! Where things are in a segment's file.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Layout {
    pub id: u32,
    pub slots: u32,
    pub text_size: u32,
    pub(super) postings_size: u32,
    /// Random, so that no other segment's rows can pass for this one's.
    pub(super) seed: u64,
}

impl Layout {
    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{}.segment", self.id))
    }

    /// Where a row begins. The postings begin after the last.
    pub(super) fn row_offset(&self, row: usize) -> u64 {
        u64::from(self.text_size) + row as u64 * u64::from(self.slots.div_ceil(u64::BITS) + 1) * 8
    }

    pub(super) fn checksum(&self, row: usize, bits: &[u8]) -> [u8; 8] {
        xxh3_64_with_seed(bits, self.seed.wrapping_add(row as u64)).to_le_bytes()
    }
}
