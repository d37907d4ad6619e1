//! One log in the catalogue, and reading what is new in it.

use std::{
    fs::File,
    ops::ControlFlow,
    path::{Path, PathBuf},
    sync::Arc,
};

use bridge_core::{Event, EventKind};
use serde::{Deserialize, Serialize};

use crate::{
    Header, Part, Summary,
    error::SkipReason,
    index::{Block, BlockText, Damaged, Writer, grams, terms},
    log::{self, Batch, LogFile, Reader},
    visible,
};

/// How much of a log, decoded, lies between two marks.
const MARK_SPACING: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    /// Where the log is. The catalogue's own key says so, and fills this in.
    #[serde(skip)]
    pub folder: PathBuf,
    pub log: LogFile,
    pub title_mask: u128,
    pub title_terms: u128,
    pub summary: Arc<Summary>,
    /// Its own visible text, in order.
    pub blocks: Vec<Block>,
    /// Places at which reading can start, besides the log's start.
    pub marks: Vec<Mark>,
    /// The end of the last whole frame, and a fingerprint of the log up to there.
    offset: u64,
    fingerprint: u64,
    /// Set if rows after `offset` have been taken in.
    before_tail: Option<BeforeTail>,
    since_mark: usize,
}

/// What a session goes back to when Harness writes a torn tail again.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct BeforeTail {
    summary: Arc<Summary>,
    block_count: usize,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Mark {
    pub offset: u64,
    /// The events from here on have at least this `seq`.
    pub seq: u64,
}

impl Session {
    /// Reads a log, from where `earlier` left it if the log still starts as it did.
    pub fn read(
        folder: &Path,
        log: &LogFile,
        earlier: Option<&Self>,
        reader: &mut Reader,
        writer: &mut Writer,
    ) -> Result<Self, SkipReason> {
        let file = log.open(folder)?;
        let mut session = earlier
            .filter(|earlier| log.may_extend(&earlier.log))
            .and_then(|earlier| earlier.rewound(&file))
            .ok_or(SkipReason::Unreadable("it is empty".into()));
        let (mut text, from) = (BlockText::default(), session.as_ref().map_or(0, |session| session.offset));
        reader.read(&file, log.compressed, from, |batch| {
            let mut rows = batch.rows();
            if session.is_err() {
                session = Header::decode(rows.next().unwrap_or_default())
                    .map(|header| Self::new(header, folder, log));
            }
            let Ok(session) = &mut session else { return ControlFlow::Break(()) };
            session.add_batch(&batch, rows, &mut text, writer);
            ControlFlow::Continue(())
        })?;
        let mut session = session?;
        session.blocks.extend(writer.close(&mut text));
        session.blocks.shrink_to_fit();
        session.log = log.clone();
        let title = session.summary.own_title().unwrap_or_default();
        (session.title_mask, session.title_terms) = (grams::mask(title), terms::mask(title));
        session.fingerprint = log::fingerprint(&file, session.offset)?;
        Ok(session)
    }

    /// Replaces the blocks, in runs that never mix the rows of a torn tail with the others.
    pub fn rewrite_blocks(
        &mut self,
        mut rewrite: impl FnMut(&[Block]) -> Result<Vec<Block>, Damaged>,
    ) -> Result<(), Damaged> {
        let (whole, tail) = self
            .blocks
            .split_at(self.before_tail.as_ref().map_or(self.blocks.len(), |before| before.block_count));
        let (whole, tail) = (rewrite(whole)?, rewrite(tail)?);
        if let Some(before) = &mut self.before_tail {
            before.block_count = whole.len();
        }
        self.blocks = [whole, tail].concat();
        Ok(())
    }

    fn new(header: Header, folder: &Path, log: &LogFile) -> Self {
        let summary = Arc::new(Summary::new(header));
        Self {
            folder: folder.to_owned(),
            log: log.clone(),
            title_mask: 0,
            title_terms: 0,
            summary,
            blocks: Vec::new(),
            marks: Vec::new(),
            offset: 0,
            fingerprint: 0,
            before_tail: None,
            since_mark: 0,
        }
    }

    /// The session as of its last whole frame, if `file` still has that frame.
    fn rewound(&self, file: &File) -> Option<Self> {
        if self.offset == 0 || log::fingerprint(file, self.offset).ok()? != self.fingerprint {
            return None;
        }
        let mut session = self.clone();
        if let Some(BeforeTail { summary, block_count }) = session.before_tail.take() {
            session.summary = summary;
            session.blocks.truncate(block_count);
        }
        Some(session)
    }

    fn add_batch<'a>(
        &mut self,
        batch: &Batch<'_>,
        rows: impl Iterator<Item = &'a [u8]>,
        text: &mut BlockText,
        writer: &mut Writer,
    ) {
        if batch.end.is_none() && self.before_tail.is_none() {
            self.blocks.extend(writer.close(text));
            self.before_tail =
                Some(BeforeTail { summary: Arc::clone(&self.summary), block_count: self.blocks.len() });
        }
        let summary = Arc::make_mut(&mut self.summary);
        for row in rows {
            let Ok(event) = Event::decode(row) else {
                summary.damaged = summary.damaged.saturating_add(1);
                continue;
            };
            summary.push(&event);
            // In a fork of a fork, all text so far has turned out to be inherited. A torn tail is read again anyway.
            if matches!(event.kind, EventKind::EndSeed { inherited: true })
                && batch.end.is_some()
                && self.before_tail.is_none()
            {
                (self.blocks, *text) = (Vec::new(), BlockText::default());
            }
            if let Some(part) = Part::of(&event.kind).filter(|_| summary.is_own(event.seq)) {
                text.push(part, event.seq, &visible::searchable(&event.kind));
                if text.is_full() {
                    self.blocks.extend(writer.close(text));
                }
            }
        }
        summary.damaged = summary.damaged.saturating_add(batch.damaged.into());
        self.since_mark += batch.size();
        if let Some(end) = batch.end {
            (self.offset, self.before_tail) = (end, None);
            if self.since_mark >= MARK_SPACING {
                self.marks.push(Mark { offset: end, seq: summary.next_seq });
                self.since_mark = 0;
            }
        }
    }
}
