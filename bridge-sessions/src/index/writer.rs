//! Writing segments.

use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    io::{self, BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use xxhash_rust::xxh3::xxh3_64;

use super::{
    Block, BlockText, Layout, Passage, Place, Posting, Segment,
    block::HeldBlock,
    grams::{self, ROWS},
    postings::{self, SLOT_BITS},
};

/// A query costs a few reads per segment; writing one holds about 5 KiB per block in memory.
const MAX_SLOTS: u32 = 1 << SLOT_BITS;
const MAX_TEXT_SIZE: u32 = 256 << 20;
const MAX_POSTINGS: usize = 2 << 20;

/// Turns blocks of text into [`Block`]s: held ones up to a limit, then stored ones. With no folder, all are held.
#[derive(Default)]
pub struct Writer {
    target: Option<(PathBuf, Arc<AtomicU32>)>,
    may_hold: usize,
    /// The bytes of the held blocks that it has made.
    pub held: usize,
    open: Option<OpenSegment>,
    written: Vec<Segment>,
    failure: Option<io::Error>,
}

struct OpenSegment {
    layout: Layout,
    file: BufWriter<File>,
    /// For each 64 slots, one word of every row. One of these fits the processor's cache.
    groups: Vec<Box<[u64; ROWS]>>,
    postings: Vec<Posting>,
}

impl Writer {
    /// `next_id` is shared by all writers of the folder.
    pub fn storing(folder: &Path, next_id: &Arc<AtomicU32>, may_hold: usize) -> Self {
        Self { target: Some((folder.to_owned(), Arc::clone(next_id))), may_hold, ..Self::default() }
    }

    /// Takes what `text` holds, if anything. A failure to write is kept for [`finish`](Self::finish).
    pub fn close(&mut self, text: &mut BlockText) -> Option<Block> {
        let block = if text.0.is_empty() || self.failure.is_some() {
            None
        } else if self.target.is_none() || self.held + text.0.len() <= self.may_hold {
            self.held += text.0.len();
            Some(Block::Held(Arc::new(HeldBlock::new(&text.0))))
        } else {
            self.store(&text.0).map(Block::Stored).map_err(|error| self.failure = Some(error)).ok()
        };
        text.0.clear();
        block
    }

    pub fn finish(mut self) -> io::Result<Vec<Segment>> {
        if let Some(error) = self.failure {
            return Err(error);
        }
        self.seal()?;
        Ok(self.written)
    }

    fn store(&mut self, block: &[u8]) -> io::Result<Place> {
        let open = match (&mut self.open, &self.target) {
            (Some(open), _) => open,
            (none, Some((folder, next_id))) => {
                none.insert(OpenSegment::create(folder, next_id.fetch_add(1, Ordering::Relaxed))?)
            }
            (None, None) => return Err(io::ErrorKind::NotFound.into()),
        };
        let place = open.add(block)?;
        if open.layout.slots == MAX_SLOTS
            || open.layout.text_size >= MAX_TEXT_SIZE
            || open.postings.len() >= MAX_POSTINGS
        {
            self.seal()?;
        }
        Ok(place)
    }

    /// Nothing is synced: what a crash loses fails its checksum, and is built again.
    fn seal(&mut self) -> io::Result<()> {
        let Some(OpenSegment { mut layout, mut file, groups, postings }) = self.open.take() else {
            return Ok(());
        };
        let mut bits = Vec::new();
        for row in 0..ROWS {
            bits.clear();
            groups.iter().for_each(|group| bits.extend(group[row].to_le_bytes()));
            file.write_all(&bits)?;
            file.write_all(&layout.checksum(row, &bits))?;
        }
        layout.postings_size = postings::write(postings, &layout, &mut file)?;
        self.written.push(Segment { layout, file: file.into_inner()? });
        Ok(())
    }
}

impl OpenSegment {
    fn create(folder: &Path, id: u32) -> io::Result<Self> {
        let layout =
            Layout { id, slots: 0, text_size: 0, postings_size: 0, seed: RandomState::new().hash_one(id) };
        let file =
            File::options().read(true).write(true).create_new(true).mode(0o600).open(layout.path(folder))?;
        Ok(Self {
            layout,
            file: BufWriter::with_capacity(256 << 10, file),
            groups: Vec::new(),
            postings: Vec::new(),
        })
    }

    fn add(&mut self, block: &[u8]) -> io::Result<Place> {
        let Layout { id: segment, slots: slot, text_size: offset, .. } = self.layout;
        if slot.is_multiple_of(u64::BITS) {
            self.groups.extend(vec![0; ROWS].into_boxed_slice().try_into());
        }
        let (group, bit) = (&mut *self.groups[(slot / u64::BITS) as usize], 1 << (slot % u64::BITS));
        for passage in Passage::all_in(block) {
            grams::for_each_row(passage.as_str(), |row| group[row] |= bit);
        }
        Posting::add_block(block, slot, &mut self.postings);
        self.file.write_all(block)?;
        let size = u32::try_from(block.len()).map_err(io::Error::other)?;
        (self.layout.slots, self.layout.text_size) = (slot + 1, offset + size);
        Ok(Place { segment, slot, offset, size, checksum: xxh3_64(block) })
    }
}
