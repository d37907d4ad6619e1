//! Patches, which git makes once and which are then kept among a task's changes.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::{self, File},
    io::{self, BufRead},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::{
    Result,
    changes::{PATCHES, Side},
    git::{self, Git},
    stored,
};

/// Which diff to show.
#[derive(Clone, Copy, Debug)]
pub struct DiffScope<'a> {
    /// Only what lies at or under this relative path.
    pub path: &'a Path,
    /// Whether binary files are spelled out for `git apply`, and not only named.
    pub binary: bool,
}

/// The lines that each file has gained and lost, unless it is binary.
pub type LineCounts = HashMap<PathBuf, [Option<u64>; 2]>;

/// The patch that is kept in `record`, if it is whole. A power cut can have left it short.
pub fn kept(record: &Path, scope: DiffScope<'_>) -> Option<File> {
    let path = place(record, scope);
    let (size, file): (u64, _) = (stored::load(&path.with_extension("size")).ok()?, File::open(path).ok()?);
    (file.metadata().ok()?.len() == size).then_some(file)
}

/// Compares the `a` and `b` in `folder`, and keeps the patch in `record`.
pub fn make(git: &Git, folder: &Path, record: &Path, scope: DiffScope<'_>) -> Result<LineCounts> {
    let sides = Side::BOTH.map(Side::folder);
    [folder.join(sides[0]), folder.join(sides[1]), record.join(PATCHES)]
        .iter()
        .try_for_each(fs::create_dir_all)?;
    let options = "diff --no-index --no-renames --no-prefix --no-ext-diff --numstat -z --patch";
    let mut diff = git.command(folder, options.split(' '))?;
    diff.args(scope.binary.then_some("--binary")).arg("--").args(sides);
    let mut draft = tempfile::NamedTempFile::new_in(record.join(PATCHES))?;
    // Git exits with 1 if there are differences.
    let (counts, size) = git::run_reading(&mut diff, 0..=1, |mut output| {
        Ok((read_counts(&mut output)?, io::copy(&mut output, &mut draft)?))
    })?;

    let path = place(record, scope);
    draft.persist(&path).map_err(|error| error.error)?;
    stored::save(&path.with_extension("size"), &size)?;
    if counts.values().all(|[added, _]| added.is_some()) {
        let twin = place(record, DiffScope { binary: !scope.binary, ..scope });
        for extension in ["", "size"] {
            let _ = fs::hard_link(path.with_extension(extension), twin.with_extension(extension));
        }
    }
    Ok(counts)
}

fn place(record: &Path, scope: DiffScope<'_>) -> PathBuf {
    let name = blake3::Hasher::new()
        .update(&[scope.binary.into()])
        .update(scope.path.as_os_str().as_bytes())
        .finalize();
    record.join(PATCHES).join(&name.to_hex()[..32])
}

/// Each file has three fields: `added<TAB>removed<TAB>`, its old path and its new one, where a missing one is
/// /dev/null. An empty field comes before the patch.
fn read_counts(output: &mut impl BufRead) -> io::Result<LineCounts> {
    let fields = output.split(0).take_while(|field| !field.as_ref().is_ok_and(Vec::is_empty));
    let entry = |[counts, old, new]: &[Vec<u8>; 3]| {
        let path = old.strip_prefix(b"a/").or_else(|| new.strip_prefix(b"b/"))?;
        let mut counts = std::str::from_utf8(counts).ok()?.split('\t').map(|count| count.parse().ok());
        Some((OsStr::from_bytes(path).into(), [counts.next()?, counts.next()?]))
    };
    Ok(fields.collect::<io::Result<Vec<_>>>()?.as_chunks().0.iter().filter_map(entry).collect())
}
