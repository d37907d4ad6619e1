//! A run of one session's passages.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::Posting;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Block {
    Stored(Place),
    /// What live sessions add is held here until there is enough of it for a segment.
    Held(Arc<HeldBlock>),
}

impl Block {
    pub fn size(&self) -> usize {
        match self {
            Self::Stored(place) => place.size as usize,
            Self::Held(held) => held.bytes.len(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HeldBlock {
    pub(super) bytes: Box<[u8]>,
    #[serde(skip)]
    postings: OnceLock<Box<[Posting]>>,
}

impl HeldBlock {
    pub(super) fn new(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), postings: OnceLock::new() }
    }

    /// Sorted. They are made for the first ranked search, so that no other call waits for them.
    pub fn postings(&self) -> &[Posting] {
        self.postings.get_or_init(|| {
            let mut postings = Vec::new();
            Posting::add_block(&self.bytes, 0, &mut postings);
            postings.into()
        })
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Place {
    pub segment: u32,
    /// Its bit in each row.
    pub slot: u32,
    pub offset: u32,
    pub size: u32,
    pub checksum: u64,
}
