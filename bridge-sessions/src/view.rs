//! The catalogue at one moment, arranged for answering. Many calls can use it at once.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use bridge_core::SessionId;

use crate::{
    Error, Summary,
    catalogue::Catalogue,
    error::SkipReason,
    index::{Block, Segments},
    session::Session,
};

/// Which sessions a call is about. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// If any are given, only sessions in or under one of these folders.
    pub folders: Vec<PathBuf>,
    /// Copies of those folders. The sessions in exactly one of these count too.
    pub copies: HashSet<PathBuf>,
    /// Only sessions that were updated at or after this time, in Unix milliseconds.
    pub since: Option<i64>,
}

impl Scope {
    pub(crate) fn is_everything(&self) -> bool {
        self.folders.is_empty() && self.since.is_none()
    }

    pub(crate) fn holds(&self, session: &Summary) -> bool {
        self.since.is_none_or(|since| session.updated_at >= since)
            && (self.folders.is_empty()
                || self.folders.iter().any(|folder| is_within(&session.header.cwd, folder))
                || self.copies.contains(&session.header.cwd))
    }
}

/// As `Path::starts_with` for the clean paths that Harness stores, at a fraction of its cost.
fn is_within(path: &Path, folder: &Path) -> bool {
    let [path, folder] = [path, folder].map(|path| path.as_os_str().as_encoded_bytes());
    let rest = path.strip_prefix(folder.strip_suffix(b"/").unwrap_or(folder));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/"))
}

/// Names a block. The order is that of the sessions, and then of each one's text.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BlockId {
    /// Its session's index in [`View::sessions`].
    pub rank: u32,
    /// Its index among that session's blocks.
    pub index: u32,
}

#[derive(Default)]
pub(crate) struct View {
    /// Newest first.
    pub sessions: Vec<Arc<Session>>,
    /// The signature of each one's title, side by side so that a query runs through them quickly.
    pub title_masks: Vec<u128>,
    /// Likewise, the signature of each title's terms.
    pub title_terms: Vec<u128>,
    /// The bytes of each one's text.
    pub sizes: Vec<f32>,
    pub skipped: Vec<(SessionId, SkipReason)>,
    pub segments: Segments,
    /// For each segment, the block in each slot.
    pub slots: HashMap<u32, Vec<Option<BlockId>>>,
    pub held: Vec<BlockId>,
}

impl View {
    pub fn of(catalogue: &Catalogue) -> Self {
        let mut view = Self { segments: catalogue.segments.clone(), ..Self::default() };
        for (folder, session) in &catalogue.entries {
            match session {
                Ok(session) => view.sessions.push(Arc::clone(session)),
                // With no header to go by, the folder's name is the best guess at the id.
                Err(skip) => view.skipped.push((
                    folder.path.file_name().unwrap_or_default().to_string_lossy().into(),
                    skip.clone(),
                )),
            }
        }
        view.sessions.sort_by_cached_key(|session| Reverse(session.summary.updated_at));
        view.title_masks = view.sessions.iter().map(|session| session.title_mask).collect();
        view.title_terms = view.sessions.iter().map(|session| session.title_terms).collect();
        let size = |session: &Arc<Session>| session.blocks.iter().map(Block::size).sum::<usize>() as f32;
        view.sizes = view.sessions.iter().map(size).collect();
        view.slots = view
            .segments
            .0
            .iter()
            .map(|(id, segment)| (*id, vec![None; segment.layout.slots as usize]))
            .collect();
        for (rank, session) in (0..).zip(&view.sessions) {
            for (index, block) in (0..).zip(&session.blocks) {
                match block {
                    Block::Held(_) => view.held.push(BlockId { rank, index }),
                    Block::Stored(place) => {
                        if let Some(slots) = view.slots.get_mut(&place.segment) {
                            slots[place.slot as usize] = Some(BlockId { rank, index });
                        }
                    }
                }
            }
        }
        view
    }

    pub fn summary(&self, rank: u32) -> &Arc<Summary> {
        &self.sessions[rank as usize].summary
    }

    pub fn block(&self, BlockId { rank, index }: BlockId) -> &Block {
        &self.sessions[rank as usize].blocks[index as usize]
    }

    pub fn within<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = &'a Arc<Summary>> {
        self.sessions.iter().map(|session| &session.summary).filter(|summary| scope.holds(summary))
    }

    pub fn find(&self, id: &SessionId) -> Result<&Session, Error> {
        let found = self.sessions.iter().find(|session| session.summary.header.id == *id);
        found.map(|session| &**session).ok_or_else(|| {
            match self.skipped.iter().find(|(skipped, _)| skipped == id) {
                Some((_, skip)) => skip.clone().into_error(id.clone()),
                None => Error::NotFound(id.clone()),
            }
        })
    }
}
