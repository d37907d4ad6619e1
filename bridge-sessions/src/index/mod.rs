//! The search index: visible text in small blocks, and for each block a signature of what it holds.
//!
//! A block's signature has one bit per row of [`grams`], set if the block holds a gram that hashes there.
//! A [`Segment`] stores the signatures of its blocks row by row, so a query reads only its own few rows.
//! Segments never change. Each block and row has a checksum that is verified whenever it is read, which is
//! why damage can never change an answer, and why opening the index checks nothing.

mod block;
mod damaged;
pub mod grams;
mod segment;
mod writer;

pub use block::{Block, BlockText, Passage, Place};
pub use damaged::Damaged;
pub use segment::{Layout, Segment, Segments};
pub use writer::Writer;
