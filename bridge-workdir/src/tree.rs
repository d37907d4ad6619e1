//! A folder at one moment. These types are the format of stored snapshots.

use std::{
    ffi::{OsStr, OsString},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use blake3::Hash;
use cap_std::fs::{Metadata, MetadataExt};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    /// Whether it is the top of a repository.
    pub is_repo: bool,
    /// The folder's own stamp, if it has too many ignored entries to list them.
    pub unlisted: Option<Stamp>,
    /// Sorted by name.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: OsString,
    pub mode: u32,
    /// Whether git passes over it and all that is in it.
    pub ignored: bool,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    File(File),
    Link(OsString),
    Folder(Box<Tree>),
    Unreadable,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub size: u64,
    pub stamp: Stamp,
    /// False if it changed so lately that a further change might get the same stamp.
    pub is_settled: bool,
    /// `None` unless it has been read.
    pub hash: Option<Hash>,
    /// Where the pack has its bytes.
    pub offset: Option<u64>,
}

/// Differs once a file has been written or replaced. Its times are nanoseconds since the epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub changed: i64,
    pub modified: i64,
}

/// What is at a path, in just enough detail to tell two versions apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Version {
    Absent,
    File {
        mode: u32,
        hash: Hash,
    },
    Link(OsString),
    Folder {
        mode: u32,
    },
    Unreadable,
    /// It was ignored, and has not been read.
    NotKept,
}

/// Whether something other than a folder is there.
pub fn is_leaf(version: &Version) -> bool {
    !matches!(version, Version::Absent | Version::Folder { .. })
}

impl Stamp {
    pub fn of(found: &Metadata) -> Self {
        let nanoseconds = |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        Self {
            inode: found.ino(),
            changed: nanoseconds(found.ctime(), found.ctime_nsec()),
            modified: nanoseconds(found.mtime(), found.mtime_nsec()),
        }
    }
}

impl File {
    /// Whether the two are one file that has not been written, though it may have been moved.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.stamp.inode, self.stamp.modified, self.size)
            == (other.stamp.inode, other.stamp.modified, other.size)
    }
}

impl Tree {
    pub fn get(&self, name: &OsStr) -> Option<&Node> {
        self.nodes.get(self.nodes.binary_search_by(|node| (*node.name).cmp(name)).ok()?)
    }

    pub fn with(&self, nodes: Vec<Node>) -> Self {
        Self { is_repo: self.is_repo, unlisted: self.unlisted, nodes }
    }

    pub fn folder(&self, path: &Path) -> Option<&Self> {
        path.iter().try_fold(self, |tree, name| tree.get(name)?.tree())
    }

    pub fn folder_mut(&mut self, path: &Path) -> Option<&mut Self> {
        path.iter().try_fold(self, |tree, name| {
            match &mut tree.nodes.iter_mut().find(|node| node.name == name)?.content {
                Content::Folder(tree) => Some(&mut **tree),
                _ => None,
            }
        })
    }

    /// Differs between any two trees whose files differ, of those that git does not ignore.
    pub fn fingerprint(&self) -> Hash {
        let mut hasher = blake3::Hasher::new();
        for node in self.nodes.iter().filter(|node| !node.ignored) {
            let content = match &node.content {
                Content::File(File { hash: Some(hash), .. }) => {
                    blake3::keyed_hash(hash.as_bytes(), &node.mode.to_le_bytes())
                }
                Content::Link(target) => blake3::hash(target.as_encoded_bytes()),
                Content::Folder(tree) => tree.fingerprint(),
                Content::File(_) | Content::Unreadable => continue,
            };
            // Git knows no empty folders, and build tools make them all the time.
            if node.tree().is_none() || content != blake3::hash(&[]) {
                hasher.update(node.name.as_encoded_bytes()).update(&[0]).update(content.as_bytes());
            }
        }
        hasher.finalize()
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

    /// Every node with its path, each folder ahead of what is in it.
    pub fn walk(&self) -> impl Iterator<Item = (PathBuf, &Node)> {
        let mut levels = vec![(PathBuf::new(), self.nodes.iter())];
        std::iter::from_fn(move || {
            loop {
                let (folder, nodes) = levels.last_mut()?;
                let Some(node) = nodes.next() else {
                    levels.pop();
                    continue;
                };
                let path = folder.join(&node.name);
                levels.extend(node.tree().map(|tree| (path.clone(), tree.nodes.iter())));
                return Some((path, node));
            }
        })
    }
}

impl Node {
    pub fn with(&self, content: Content) -> Self {
        Self { name: self.name.clone(), mode: self.mode, ignored: self.ignored, content }
    }

    pub fn tree(&self) -> Option<&Tree> {
        if let Content::Folder(tree) = &self.content { Some(tree) } else { None }
    }

    pub fn file(&self) -> Option<&File> {
        if let Content::File(file) = &self.content { Some(file) } else { None }
    }

    pub fn version(&self) -> Version {
        match &self.content {
            Content::File(File { hash: Some(hash), .. }) => Version::File { mode: self.mode, hash: *hash },
            Content::File(_) if self.ignored => Version::NotKept,
            Content::Link(target) => Version::Link(target.clone()),
            Content::Folder(_) => Version::Folder { mode: self.mode },
            Content::File(_) | Content::Unreadable => Version::Unreadable,
        }
    }

    /// Where one of the two has not been read or listed, their stamps decide.
    pub fn differs_from(&self, other: &Self) -> bool {
        let versions = [self.version(), other.version()];
        match (&self.content, &other.content) {
            (Content::File(one), Content::File(other)) if versions.contains(&Version::NotKept) => {
                !one.is_same_as(other)
            }
            (Content::Folder(one), Content::Folder(other))
                if one.unlisted.is_some() && other.unlisted.is_some() =>
            {
                one.unlisted != other.unlisted
            }
            _ => versions[0] != versions[1],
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
