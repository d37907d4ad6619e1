//! Reads the files that a scan has listed.

use std::{
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use bridge_core::files::is_dependency_folder;
use cap_std::fs::Dir;
use rayon::prelude::*;

use crate::{
    Result,
    handle::{is_gone, open},
    tree::{self, Content, File, Node, Tree},
};

/// A larger file is hashed, so a change to it shows, but its old bytes are not kept.
pub const MAX_KEPT_BYTES: u64 = 64 << 20;
/// Ignored files are read only up to this size each, and up to the next in all.
const MAX_IGNORED_FILE_BYTES: u64 = 1 << 20;
const MAX_IGNORED_BYTES: u64 = 32 << 20;
const BATCH_BYTES: usize = 1 << 20;

/// The files whose bytes matter, with their paths.
#[derive(Default)]
struct Files<'a> {
    unread: Vec<(PathBuf, &'a mut File)>,
    /// Those outside dependency folders, read or not.
    ignored: Vec<(PathBuf, &'a mut File)>,
}

/// Hashes the files that have no hash yet, and adds them to the end of `pack`. Drops those that have vanished since
/// they were listed.
pub fn read_unread(dir: &Dir, root: &mut Tree, pack: Option<&std::fs::File>) -> Result<()> {
    let mut found = Files::default();
    found.collect(root, Path::new(""), false);
    let (Files { unread: mut files, mut ignored }, mut room) = (found, MAX_IGNORED_BYTES);
    // If not all fit, a `.env` matters more than a folder of data.
    ignored.sort_by_cached_key(|(path, file)| (path.iter().count(), file.size));
    for (path, file) in ignored.into_iter().filter(|(_, file)| file.size <= MAX_IGNORED_FILE_BYTES) {
        if let Some(left) = room.checked_sub(file.size) {
            room = left;
            files.extend(file.hash.is_none().then_some((path, file)));
        }
    }

    let pack =
        pack.map(|file| file.metadata().map(|found| (file, AtomicU64::new(found.len())))).transpose()?;
    let gone = files.par_chunks_mut(128).map(|files| read_files(dir, files, pack.as_ref()));
    gone.collect::<Result<Vec<_>>>()?.iter().flatten().for_each(|path| root.remove(path));
    Ok(())
}

impl<'a> Files<'a> {
    /// A dependency folder need not be ignored itself: many tools put a `.gitignore` with `*` in theirs.
    fn collect(&mut self, tree: &'a mut Tree, path: &Path, in_dependencies: bool) {
        for Node { name, ignored, content, .. } in &mut tree.nodes {
            match content {
                Content::Folder(tree) => {
                    self.collect(tree, &path.join(&name), in_dependencies || is_dependency_folder(name))
                }
                Content::File(file) => {
                    // A copy needs every ignore file, even one that ignores itself.
                    if !*ignored || name == ".gitignore" {
                        self.unread.extend(file.hash.is_none().then(|| (path.join(name), file)));
                    } else if !in_dependencies {
                        self.ignored.push((path.join(name), file));
                    }
                }
                _ => {}
            }
        }
    }
}

/// Returns the paths of those that are gone.
fn read_files(
    dir: &Dir,
    mut files: &mut [(PathBuf, &mut File)],
    pack: Option<&(&std::fs::File, AtomicU64)>,
) -> Result<Vec<PathBuf>> {
    let (mut batch, mut gone) = (Vec::new(), Vec::new());
    while !files.is_empty() {
        let mut count = 0;
        for (path, file) in files.iter_mut() {
            count += 1;
            match read_file(dir, path, file, &mut batch) {
                Err(error) if is_gone(&error) => gone.push(path.clone()),
                Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error.into()),
                _ if batch.len() >= BATCH_BYTES => break,
                _ => {}
            }
        }
        let start = pack.map(|(pack, end)| {
            let start = end.fetch_add(batch.len() as u64, Relaxed);
            pack.write_all_at(&batch, start).map(|()| start)
        });
        let (start, (read, rest)) = (start.transpose()?, files.split_at_mut(count));
        read.iter_mut()
            .for_each(|(_, file)| file.offset = file.offset.zip(start).map(|(within, start)| start + within));
        batch.clear();
        files = rest;
    }
    Ok(gone)
}

/// A file that grows meanwhile is taken at the size that it had.
fn read_file(dir: &Dir, path: &Path, file: &mut File, batch: &mut Vec<u8>) -> io::Result<()> {
    let mut bytes = open(dir, path)?.take(file.size);
    if file.size > MAX_KEPT_BYTES {
        file.hash = Some(tree::copy_hashing(bytes, io::sink())?);
        return Ok(());
    }
    let start = batch.len();
    batch.reserve(file.size as usize);
    file.size = bytes.read_to_end(batch)? as u64;
    (file.hash, file.offset) = (Some(blake3::hash(&batch[start..])), Some(start as u64));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_vanish_before_they_are_read_are_dropped() {
        let temp = tempfile::tempdir().unwrap();
        let dir = Dir::open_ambient_dir(&temp, cap_std::ambient_authority()).unwrap();
        dir.create_dir_all("d/folder")
            .and(dir.write("d/kept", ""))
            .and(dir.symlink("kept", "d/link"))
            .unwrap();
        let node = |name: &str, content| Node { name: name.into(), mode: 0, ignored: false, content };
        let file = |name| node(name, Content::File(File { size: 1, ..File::default() }));
        let listed =
            Tree { nodes: ["folder", "kept", "link", "removed"].map(file).into(), ..Tree::default() };
        let mut root = Tree { nodes: vec![node("d", Content::Folder(listed.into()))], ..Tree::default() };
        read_unread(&dir, &mut root, None).unwrap();
        assert!(matches!(&root.nodes[0].tree().unwrap().nodes[..], [only] if only.name == "kept"));
    }
}
