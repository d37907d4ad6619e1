//! Bringing the index on disk up to date, and keeping it compact.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::Catalogue;
use crate::index::{Block, BlockText, Damaged, Layout};

/// Segments below this size are merged once there are many, since each costs every query a few reads.
const SMALL_SEGMENT: u32 = 8 << 20;
const MAX_SMALL_SEGMENTS: usize = 8;

impl Catalogue {
    /// Moves held blocks, and those of segments that should go, into new segments. Then saves the catalogue.
    pub(super) fn store(&mut self) -> Result<(), Damaged> {
        let Some(folder) = self.folder.clone() else { return Ok(()) };
        let replaced = self.segments_to_replace();
        let must_move =
            |block: &Block| !matches!(block, Block::Stored(place) if !replaced.contains(&place.segment));
        let (mut writer, mut text, mut buffer) = (self.writer(0), BlockText::default(), Vec::new());
        let sessions = self.entries.values_mut().filter_map(|entry| entry.as_mut().ok());
        for session in sessions.filter(|session| session.blocks.iter().any(must_move)) {
            Arc::make_mut(session).rewrite_blocks(|run| {
                let mut blocks = Vec::new();
                for block in run {
                    if must_move(block) {
                        text.append(self.segments.read(block, &mut buffer)?);
                    }
                    // A live session's many small additions become few blocks.
                    if text.is_full() || !must_move(block) {
                        blocks.extend(writer.close(&mut text));
                    }
                    if !must_move(block) {
                        blocks.push(block.clone());
                    }
                }
                blocks.extend(writer.close(&mut text));
                Ok(blocks)
            })?;
        }
        self.segments.0.retain(|id, _| !replaced.contains(id));
        self.segments
            .0
            .extend(writer.finish()?.into_iter().map(|segment| (segment.layout.id, Arc::new(segment))));
        (self.unsaved, self.held) = (0, 0);
        Ok(self.save(&folder)?)
    }

    /// Those that hold text which is no longer in any session, and the small ones if they are many.
    fn segments_to_replace(&self) -> HashSet<u32> {
        let mut live = HashMap::<u32, u32>::new();
        let sessions = self.entries.values().filter_map(|entry| entry.as_ref().ok());
        for block in sessions.flat_map(|session| &session.blocks) {
            if let Block::Stored(place) = block {
                *live.entry(place.segment).or_default() += 1;
            }
        }
        let layouts = || self.segments.0.values().map(|segment| segment.layout);
        let is_small = |layout: &Layout| layout.text_size < SMALL_SEGMENT && layout.slots < 2048;
        let merge = layouts().filter(is_small).count() > MAX_SMALL_SEGMENTS;
        let must_go =
            |layout: &Layout| live.get(&layout.id) != Some(&layout.slots) || (merge && is_small(layout));
        layouts().filter(must_go).map(|layout| layout.id).collect()
    }
}
