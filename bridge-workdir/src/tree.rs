//! A folder at one moment. These types are the format of stored snapshots.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use blake3::Hash;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Error, Result};

/// Starts every stored file. Raise it with any change to a stored type, and keep reading the old one.
const FORMAT: &[u8] = b"workdir 1\n";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The ignore files above the folder, as `rules::outer_files` gives them.
    pub outer_rules: Vec<(usize, String)>,
    pub root: Tree,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    /// The ignore rules that this folder adds.
    pub rules: String,
    /// The top of a repository inherits no rules.
    pub is_repo: bool,
    /// Sorted by name.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: OsString,
    pub mode: u32,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    File(File),
    Link(OsString),
    Folder(Box<Tree>),
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub size: u64,
    /// `None` if it changed so lately that a further change might get the same stamp.
    pub stamp: Option<Stamp>,
    /// `None` until it is read, or if it cannot be.
    pub hash: Option<Hash>,
    /// Where the pack has its bytes.
    pub offset: Option<u64>,
}

/// Differs once a file has been written or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub ctime: i64,
    pub ctime_nsec: i64,
}

/// What is at a path, in just enough detail to tell two versions apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    Absent,
    File { mode: u32, hash: Hash },
    Link(OsString),
    Folder { mode: u32 },
    Unreadable,
}

/// Whether something other than a folder is there.
pub fn is_leaf(version: &Version) -> bool {
    !matches!(version, Version::Absent | Version::Folder { .. })
}

impl Tree {
    pub fn get(&self, name: &std::ffi::OsStr) -> Option<&Node> {
        self.nodes.get(self.nodes.binary_search_by(|node| (*node.name).cmp(name)).ok()?)
    }

    pub fn remove(&mut self, path: &Path) {
        let mut names = path.iter();
        let found = names.next().map(|name| self.nodes.binary_search_by(|node| (*node.name).cmp(name)));
        let Some(Ok(index)) = found else { return };
        match &mut self.nodes[index].content {
            Content::Folder(tree) if names.as_path() != "" => tree.remove(names.as_path()),
            _ => drop(self.nodes.remove(index)),
        }
    }
}

impl Node {
    pub fn tree(&self) -> Option<&Tree> {
        if let Content::Folder(tree) = &self.content { Some(tree) } else { None }
    }

    pub fn file(&self) -> Option<&File> {
        if let Content::File(file) = &self.content { Some(file) } else { None }
    }

    pub fn version(&self) -> Version {
        match &self.content {
            Content::File(File { hash: Some(hash), .. }) => Version::File { mode: self.mode, hash: *hash },
            Content::Link(target) => Version::Link(target.clone()),
            Content::Folder(_) => Version::Folder { mode: self.mode },
            Content::File(_) | Content::Unreadable => Version::Unreadable,
        }
    }
}

/// A path whose versions in two trees differ.
pub struct Difference<'a> {
    pub path: PathBuf,
    pub before: Option<&'a Node>,
    pub after: Option<&'a Node>,
}

/// Adds the differences under `path`, each folder ahead of what is in it.
pub fn differences<'a>(
    before: Option<&'a Tree>,
    after: Option<&'a Tree>,
    path: &Path,
    found: &mut Vec<Difference<'a>>,
) {
    let nodes = |tree: Option<&'a Tree>| tree.map_or(&[][..], |tree| &tree.nodes).iter().peekable();
    let (mut old, mut new) = (nodes(before), nodes(after));
    while let Some(name) = old.peek().into_iter().chain(new.peek()).map(|node| &node.name).min() {
        let (before, after) =
            (old.next_if(|node| node.name == *name), new.next_if(|node| node.name == *name));
        let versions = [before, after].map(|node| node.map(Node::version));
        if versions[0] != versions[1] {
            found.push(Difference { path: path.join(name), before, after });
        }
        // What is in a folder that cannot be read is unknown, not absent.
        let trees = [before, after].map(|node| node.and_then(Node::tree));
        if trees.iter().any(Option::is_some) && !versions.contains(&Some(Version::Unreadable)) {
            differences(trees[0], trees[1], &path.join(name), found);
        }
    }
}

/// Copies all of `from` to `to`, and returns its hash.
pub fn copy_hashing(mut from: impl Read, to: impl Write) -> io::Result<Hash> {
    struct Tee<W> {
        hasher: blake3::Hasher,
        output: W,
    }
    impl<W: Write> Write for Tee<W> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.output.write_all(bytes)?;
            self.hasher.write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            self.output.flush()
        }
    }
    let mut tee = io::BufWriter::with_capacity(64 << 10, Tee { hasher: blake3::Hasher::new(), output: to });
    io::copy(&mut from, &mut tee)?;
    Ok(tee.into_inner().map_err(io::IntoInnerError::into_error)?.hasher.finalize())
}

/// Replaces a file, which is missing for a moment but never half written. Its checksum tells if a power cut has
/// damaged it.
pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let body = postcard::to_extend(value, FORMAT.to_vec()).map_err(io::Error::other)?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(&body)?;
    draft.write_all(blake3::hash(&body).as_bytes())?;
    // Renaming over a file makes ext4 start writing it out, which a cache need not wait for.
    let _ = std::fs::remove_file(path);
    Ok(draft.persist(path).map(drop).map_err(|error| error.error)?)
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).map_err(|_| Error::NoSnapshot)?;
    let whole = bytes.split_last_chunk().filter(|(body, checksum)| blake3::hash(body) == **checksum);
    whole.and_then(|(body, _)| postcard::from_bytes(body.strip_prefix(FORMAT)?).ok()).ok_or(Error::NoSnapshot)
}
