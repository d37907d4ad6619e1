//! Three-way merges of one file's text.

use std::{ffi::OsStr, path::Path};

use crate::{
    Result,
    git::{self, Git},
};

/// The lines around a conflict. They name its two sides, and show later whether it has been resolved.
const OPENING: &str = "<<<<<<< ";
const CLOSING: &str = ">>>>>>> ";
pub const TASK: &str = "the task";
pub const PROJECT: &str = "the project";
const MAX_HUNK_LINES: usize = 60;

pub enum Merged {
    Cleanly,
    WithMarkers,
    /// It is binary, so the file is as it was.
    NotAtAll,
}

/// Brings the changes from `base` to `theirs` into the private file `ours`. `names` are those of ours and theirs.
pub fn merge(git: &Git, [ours, base, theirs]: [&Path; 3], names: [&str; 2]) -> Result<Merged> {
    let options = ["merge-file", "--quiet", "--diff3", "-L", names[0], "-L", "before", "-L", names[1], "--"];
    let mut merge = git.command("/".as_ref(), options.map(OsStr::new))?;
    // It exits with the number of conflicts, up to 127.
    Ok(match git::run(merge.args([ours, base, theirs]), 0..=255)?.status.code() {
        Some(0) => Merged::Cleanly,
        Some(..=127) => Merged::WithMarkers,
        _ => Merged::NotAtAll,
    })
}

/// The first conflicts that a merge has marked in `text`, each after the number of its line. `None` if it has none.
pub fn hunks(text: &[u8]) -> Option<String> {
    let is_marker =
        |line: &str, start| line.strip_prefix(start).is_some_and(|name| [TASK, PROJECT].contains(&name));
    let (mut lines, mut is_inside) = (Vec::new(), false);
    for (index, line) in String::from_utf8_lossy(text).lines().enumerate() {
        if is_marker(line, OPENING) {
            is_inside = true;
            lines.push(format!("@@ line {}", index + 1));
        }
        if is_inside && lines.len() < MAX_HUNK_LINES {
            lines.push(line.to_owned());
        }
        is_inside &= !is_marker(line, CLOSING);
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}
