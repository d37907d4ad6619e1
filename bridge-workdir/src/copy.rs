//! Writes a snapshot's files into a folder, keeping what an earlier copy there still has right.

use std::{
    ffi::OsStr,
    fs::{self, FileTimes, Permissions},
    io::{self, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use bridge_core::files::is_dependency_folder;
use cap_std::fs::{Dir, DirEntry, Metadata};
use rayon::prelude::*;

use crate::{
    Result,
    baseline::{Pack, Snapshot},
    handle,
    remove::Trash,
    tree::{Content, File, Node, Stamp, Tree},
};

/// Python makes it again in no time, and a folder that shared one with the project could not be renamed.
const PYTHON_CACHE: &str = "__pycache__";

struct Copier<'a> {
    top: &'a Path,
    pack: &'a Pack,
    /// Has the files that are too large for the pack.
    source: &'a Dir,
    trash: &'a Trash,
}

/// Makes the existing folder `top` a copy of `snapshot`, and returns its tree. `present` is the tree that an earlier
/// call returned for it, and anything may have been done there since.
pub fn make(top: &Path, present: &Tree, snapshot: &Snapshot, source: &Dir, trash: &Trash) -> Result<Tree> {
    Copier { top, pack: &snapshot.pack, source, trash }.folder(Path::new(""), Some(present), &snapshot.root)
}

/// The ignored files and folders that a copy lacks, in whole or in part, and has to share with its source.
pub fn shared(tree: &Tree) -> Vec<PathBuf> {
    let of_node = |node: &Node| match &node.content {
        _ if node.name == PYTHON_CACHE => Vec::new(),
        Content::Folder(tree)
            if is_copied(node) && tree.unlisted.is_none() && !is_dependency_folder(&node.name) =>
        {
            shared(tree).into_iter().map(|path| Path::new(&node.name).join(path)).collect()
        }
        Content::Folder(tree) if node.ignored || tree.unlisted.is_some() || !shared(tree).is_empty() => {
            vec![node.name.clone().into()]
        }
        Content::File(_) if node.ignored && !is_copied(node) => vec![node.name.clone().into()],
        _ => Vec::new(),
    };
    tree.nodes.iter().flat_map(of_node).collect()
}

fn is_copied(node: &Node) -> bool {
    match &node.content {
        Content::File(file) => file.hash.is_some(),
        Content::Link(_) => true,
        Content::Folder(tree) => {
            !node.ignored || !(tree.unlisted.is_some() || tree.is_repo || is_dependency_folder(&node.name))
        }
        Content::Unreadable => false,
    }
}

impl Copier<'_> {
    /// `present` is `None` for a folder that has just been made.
    fn folder(&self, path: &Path, present: Option<&Tree>, wanted: &Tree) -> Result<Tree> {
        let kept = match present {
            Some(present) => self.clear(path, present, wanted)?,
            None => vec![None; wanted.nodes.len()],
        };
        let nodes = wanted.nodes.par_iter().zip(kept).filter(|(node, _)| is_copied(node));
        let nodes = nodes.map(|(node, kept)| self.node(&path.join(&node.name), node, kept));
        Ok(Tree { unlisted: None, ..wanted.with(nodes.collect::<Result<_>>()?) })
    }

    /// Removes from a folder all that is not wanted as it is. Returns what is left of each wanted node.
    fn clear<'a>(&self, path: &Path, present: &'a Tree, wanted: &Tree) -> Result<Vec<Option<&'a Node>>> {
        let (folder, mut kept) = (self.top.join(path), vec![None; wanted.nodes.len()]);
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        // An overlay may have marked it as hiding what lies below.
        xattr::list(&folder).into_iter().flatten().for_each(|name| _ = xattr::remove(&folder, name));
        let dir = Dir::open_ambient_dir(&folder, cap_std::ambient_authority())?;
        for entry in dir.entries()? {
            let entry: DirEntry = entry?;
            let (name, found) = (entry.file_name(), entry.metadata()?);
            let place = wanted.nodes.binary_search_by(|node| (*node.name).cmp(OsStr::new(&name))).ok();
            match place
                .zip(present.get(&name))
                .filter(|(at, old)| is_still_right(old, &found, &wanted.nodes[*at]))
            {
                Some((at, old)) => kept[at] = Some(old),
                None if found.is_dir() => self.trash.throw(&folder.join(name)),
                None => entry.remove_file()?,
            }
        }
        Ok(kept)
    }

    fn node(&self, path: &Path, node: &Node, kept: Option<&Node>) -> Result<Node> {
        Ok(node.with(match (&node.content, kept.and_then(Node::file)) {
            (Content::File(file), Some(old)) => Content::File(File { offset: file.offset, ..old.clone() }),
            (Content::File(file), None) => Content::File(self.file(path, file, node.mode)?),
            (Content::Folder(tree), _) => {
                let place = self.top.join(path);
                if kept.is_none() {
                    fs::create_dir(&place)?;
                }
                let tree = self.folder(path, kept.and_then(Node::tree), tree)?;
                fs::set_permissions(place, Permissions::from_mode(node.mode))?;
                Content::Folder(tree.into())
            }
            (Content::Link(target), _) => {
                symlink(target, self.top.join(path)).map(|()| node.content.clone())?
            }
            (Content::Unreadable, _) => Content::Unreadable,
        }))
    }

    /// It keeps its time, by which build tools tell that their output is up to date.
    fn file(&self, path: &Path, file: &File, mode: u32) -> Result<File> {
        let mut copy = fs::File::create_new(self.top.join(path))?;
        match self.pack.read(file)? {
            Some(bytes) => copy.write_all(&bytes)?,
            None => _ = io::copy(&mut handle::open(self.source, path)?, &mut copy)?,
        }
        let modified =
            SystemTime::UNIX_EPOCH + Duration::from_nanos(file.stamp.modified.max(0).cast_unsigned());
        copy.set_permissions(Permissions::from_mode(mode))?;
        copy.set_times(FileTimes::new().set_modified(modified))?;
        // Any write from now on gives it a later time than that of a file that had settled.
        Ok(File { stamp: Stamp::of(&Metadata::from_file(&copy)?), ..file.clone() })
    }
}

fn is_still_right(old: &Node, found: &Metadata, wanted: &Node) -> bool {
    is_copied(wanted)
        && match (&old.content, &wanted.content) {
            (Content::Folder(_), Content::Folder(_)) => found.is_dir(),
            (Content::File(had), Content::File(file)) => {
                let is_untouched = had.is_settled && had.stamp == Stamp::of(found) && had.size == found.len();
                is_untouched
                    && (had.hash, had.stamp.modified, old.mode)
                        == (file.hash, file.stamp.modified, wanted.mode)
            }
            _ => false,
        }
}
