//! Showing recorded changes: counts of lines, and the unified diff in pages.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use bridge_core::text;
use tempfile::TempDir;

use crate::{
    Error, FileChange, Result,
    changes::{Change, Changes, Side},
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
    /// Changed files that the diff leaves out, for their size or their name.
    pub unshown: Vec<PathBuf>,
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

    /// The diff of what lies at or under `path`, from the byte `offset` on, within a [`text::size`] of `room`.
    pub fn diff(&self, git: &Git, path: &Path, offset: u64, room: usize) -> Result<DiffPage> {
        let within = self
            .list
            .iter()
            .filter(|change| change.status().is_some() && Path::new(&change.path).starts_with(path));
        let (shown, unshown): (Vec<_>, Vec<_>) = within.partition(|change| change.shown);
        let mut page = DiffPage {
            unshown: unshown.iter().map(|change| change.path.clone().into()).collect(),
            ..DiffPage::default()
        };
        if shown.is_empty() {
            return Ok(page);
        }
        // Git is never given `path`, which on one side may lead through a file or a link.
        let part = (path != Path::new("")).then(|| self.link_subset(&shown)).transpose()?;
        let folder = part.as_ref().map_or(&*self.folder, TempDir::path);
        let mut child = git_diff(git, folder, &[])?.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut window = Vec::new();
        let read = child.stdout.take().map(|mut text| {
            io::copy(&mut (&mut text).take(offset), &mut io::sink())?;
            text.take(4 * room as u64 + 4).read_to_end(&mut window)
        });
        if child.wait()?.code().is_some_and(|code| code > 1) {
            return Err(Error::Git("it cannot diff the kept files".into()));
        }
        read.transpose()?;
        let used = bytes_that_fit(&window, room);
        page.next = (used < window.len()).then_some(offset + used as u64);
        window.truncate(used);
        page.diff = window;
        Ok(page)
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
