//! The search index: visible text in small blocks, and for each block a signature of what it holds.
//!
//! A block's signature has one bit per row of [`grams`], set if the block holds a gram that hashes there.
//! A [`Segment`] stores the signatures of its blocks row by row, so a query reads only its own few rows.
//! For ranked search it also stores which blocks hold each of the [`terms`].
//! Segments never change. Each block, row and bucket of postings has a checksum that is verified whenever it is read, which is
//! why damage can never change an answer, and why opening the index checks nothing.

mod block;
mod damaged;
pub mod grams;
mod layout;
mod passage;
mod postings;
mod segment;
pub mod terms;
mod writer;

pub use block::{Block, Place};
pub use damaged::Damaged;
pub use layout::Layout;
pub use passage::{BlockText, Passage};
pub use postings::Posting;
pub use segment::{Segment, Segments};
pub use writer::Writer;
