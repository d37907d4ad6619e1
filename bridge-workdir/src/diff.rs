//! Showing recorded changes: counts of lines, and the unified diff in pages.

use std::{
    io::{self, Read, Seek},
    path::{Path, PathBuf},
};

use bridge_core::text;
use tempfile::TempDir;

use crate::{
    Result,
    changes::{Change, Changes, Side, link_if_there},
    git::Git,
    patch::{self, DiffScope, LineCounts},
};

/// A page leaves room to spell each byte that is not UTF-8, and those of U+FFFD, as U+FFFD and two hex digits.
const SPELLED_BYTE_SIZE: usize = 3;

/// A stretch of a unified diff.
#[derive(Clone, Debug, Default)]
pub struct DiffPage {
    /// The exact bytes, which are in whatever encodings the files have. No UTF-8 character spans two pages.
    pub diff: Vec<u8>,
    /// The byte offset of the next page, if there is more.
    pub next: Option<u64>,
    /// Changed files that the diff leaves out, for their size or their name. The first page has them.
    pub unshown: Vec<PathBuf>,
}

/// The diff of the changes in `folder`, from the byte `offset` on, within a [`text::size`] of `room`.
/// It is made once and kept, so a page costs only its own size.
pub fn page(git: &Git, folder: &Path, scope: DiffScope<'_>, offset: u64, room: usize) -> Result<DiffPage> {
    let mut page = DiffPage::default();
    let mut patch = patch::kept(folder, scope);
    if offset == 0 || patch.is_none() {
        let changes = Changes::load(folder)?;
        let is_within = |change: &&Change| {
            change.status().is_some() && changes.relative(change.path.as_ref()).starts_with(scope.path)
        };
        let (shown, unshown): (Vec<_>, Vec<_>) =
            changes.list.iter().filter(is_within).partition(|change| change.shown);
        page.unshown = unshown.iter().map(|change| changes.relative(change.path.as_ref())).collect();
        if patch.is_none() && !shown.is_empty() {
            // Git is never given the path, which on one side may lead through a file or a link.
            let part = (scope.path != Path::new("")).then(|| changes.link_subset(&shown)).transpose()?;
            patch::make(git, part.as_ref().map_or(folder, TempDir::path), folder, scope)?;
            patch = patch::kept(folder, scope);
        }
    }
    let Some(mut file) = patch else { return Ok(page) };
    file.seek(io::SeekFrom::Start(offset.min(file.metadata()?.len())))?;
    file.take(4 * room as u64 + 4).read_to_end(&mut page.diff)?;
    let used = bytes_that_fit(&page.diff, room);
    page.next = (used < page.diff.len()).then_some(offset + used as u64);
    page.diff.truncate(used);
    Ok(page)
}

impl Changes {
    /// Without git, the lines are not counted. The same run of git makes the whole patch.
    pub fn count_lines(&self, git: &Git) -> LineCounts {
        let whole = DiffScope { path: Path::new(""), binary: false };
        let any_shown = self.list.iter().any(|change| change.shown);
        any_shown
            .then(|| patch::make(git, &self.folder, &self.folder, whole).ok())
            .flatten()
            .unwrap_or_default()
    }

    /// Another `a` and `b`, with only these changes.
    fn link_subset(&self, changes: &[&Change]) -> io::Result<TempDir> {
        let part = tempfile::tempdir_in(&self.folder)?;
        for side in Side::BOTH {
            let folder = part.path().join(side.folder());
            changes.iter().try_for_each(|change| {
                link_if_there(&self.copy_of(change, side), &folder.join(self.relative(change.path.as_ref())))
            })?;
        }
        Ok(part)
    }
}

/// How many of `bytes` fit in `room` as text, in whole lines if one fits.
fn bytes_that_fit(bytes: &[u8], mut room: usize) -> usize {
    const INVALID: char = char::REPLACEMENT_CHARACTER;
    let chars = bytes.utf8_chunks().flat_map(|chunk| {
        let valid = chunk.valid().chars().map(|c| (c, c.len_utf8()));
        valid.chain(chunk.invalid().iter().map(|_| (INVALID, 1)))
    });
    let (mut used, mut whole_lines) = (0, None);
    for (c, length) in chars {
        let size =
            if c == INVALID { SPELLED_BYTE_SIZE * length } else { text::size(c.encode_utf8(&mut [0; 4])) };
        let Some(left) = room.checked_sub(size) else { return whole_lines.unwrap_or(used) };
        (room, used) = (left, used + length);
        if c == '\n' {
            whole_lines = Some(used);
        }
    }
    used
}
