//! Showing recorded changes: counts of lines, and the unified diff in pages.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs,
    io::{self, Read, Seek},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use bridge_core::text;
use tempfile::TempDir;

use crate::{
    FileChange, Result,
    changes::{Change, Changes, PATCHES, Side},
    git::{self, Git},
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

/// Which diff to show.
#[derive(Clone, Copy, Debug)]
pub struct DiffScope<'a> {
    /// Only what lies at or under this relative path.
    pub path: &'a Path,
    /// Whether binary files are spelled out for `git apply`, and not only named.
    pub binary: bool,
}

/// The diff of the changes in `folder`, from the byte `offset` on, within a [`text::size`] of `room`.
/// It is made once and kept, so a page costs only its own size.
pub fn page(git: &Git, folder: &Path, scope: DiffScope<'_>, offset: u64, room: usize) -> Result<DiffPage> {
    let name = blake3::Hasher::new()
        .update(&[scope.binary.into()])
        .update(scope.path.as_os_str().as_bytes())
        .finalize();
    let (patch, mut page) = (folder.join(PATCHES).join(&name.to_hex()[..32]), DiffPage::default());
    if offset == 0 || !patch.exists() {
        let changes = Changes::load(folder)?;
        let is_within =
            |change: &&Change| change.status().is_some() && Path::new(&change.path).starts_with(scope.path);
        let (shown, unshown): (Vec<_>, Vec<_>) =
            changes.list.iter().filter(is_within).partition(|change| change.shown);
        page.unshown = unshown.iter().map(|change| change.path.clone().into()).collect();
        if shown.is_empty() {
            return Ok(page);
        }
        if !patch.exists() {
            changes.write_patch(git, &shown, scope, &patch)?;
        }
    }
    let mut file = fs::File::open(patch)?;
    file.seek(io::SeekFrom::Start(offset.min(file.metadata()?.len())))?;
    file.take(4 * room as u64 + 4).read_to_end(&mut page.diff)?;
    let used = bytes_that_fit(&page.diff, room);
    page.next = (used < page.diff.len()).then_some(offset + used as u64);
    page.diff.truncate(used);
    Ok(page)
}

impl Changes {
    /// Without git, the lines are not counted.
    pub fn files(&self, git: &Git) -> Vec<FileChange> {
        let any_shown = self.list.iter().any(|change| change.shown && change.status().is_some());
        let mut counts = if any_shown { self.count_lines(git).unwrap_or_default() } else { HashMap::new() };
        let file = |change: &Change| {
            let [added, removed] = counts.remove(Path::new(&change.path)).unwrap_or_default();
            Some(FileChange { path: change.path.clone().into(), status: change.status()?, added, removed })
        };
        self.list.iter().filter_map(file).collect()
    }

    fn count_lines(&self, git: &Git) -> Result<HashMap<PathBuf, [Option<u64>; 2]>> {
        // Git exits with 1 if there are differences.
        let listed = git::run(&mut git_diff(git, &self.folder, &["--numstat", "-z"])?, 0..=1)?.stdout;
        // For each file: `added<TAB>removed<TAB>`, its old path and its new one, where a missing one is /dev/null.
        let fields: Vec<_> = listed.split(|byte| *byte == 0).collect();
        let entry = |[counts, old, new]: &[&[u8]; 3]| {
            let path = old.strip_prefix(b"a/").or_else(|| new.strip_prefix(b"b/"))?;
            let mut counts = std::str::from_utf8(counts).ok()?.split('\t').map(|count| count.parse().ok());
            Some((OsStr::from_bytes(path).into(), [counts.next()?, counts.next()?]))
        };
        Ok(fields.as_chunks().0.iter().filter_map(entry).collect())
    }

    fn write_patch(&self, git: &Git, shown: &[&Change], scope: DiffScope<'_>, patch: &Path) -> Result<()> {
        // Git is never given the path, which on one side may lead through a file or a link.
        let part = (scope.path != Path::new("")).then(|| self.link_subset(shown)).transpose()?;
        let folder = part.as_ref().map_or(&*self.folder, TempDir::path);
        fs::create_dir_all(self.folder.join(PATCHES))?;
        let draft = tempfile::NamedTempFile::new_in(self.folder.join(PATCHES))?;
        let options: &[_] = if scope.binary { &["--binary"] } else { &[] };
        git::run(git_diff(git, folder, options)?.stdout(draft.reopen()?), 0..=1)?;
        // A patch that a power cut had left short would pass for whole.
        draft.as_file().sync_data()?;
        Ok(draft.persist(patch).map(drop).map_err(|error| error.error)?)
    }

    /// Another `a` and `b`, with only these changes.
    fn link_subset(&self, changes: &[&Change]) -> io::Result<TempDir> {
        let part = tempfile::tempdir_in(&self.folder)?;
        for side in Side::BOTH {
            let folder = part.path().join(side.folder());
            changes.iter().try_for_each(|change| self.link_into(&folder, change, side))?;
        }
        Ok(part)
    }
}

/// Compares the `a` and `b` in `folder`.
fn git_diff(git: &Git, folder: &Path, options: &[&str]) -> Result<std::process::Command> {
    let sides = Side::BOTH.map(Side::folder);
    sides.into_iter().try_for_each(|side| fs::create_dir_all(folder.join(side)))?;
    let mut diff =
        git.command(folder, ["diff", "--no-index", "--no-renames", "--no-prefix", "--no-ext-diff"])?;
    diff.args(options).arg("--").args(sides);
    Ok(diff)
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
