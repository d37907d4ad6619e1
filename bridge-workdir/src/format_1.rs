//! The stored types as version 0.1.0 wrote them. Its snapshots have no ignored files and no modification times.

use std::ffi::OsString;

use blake3::Hash;
use serde::Deserialize;

use crate::tree::{self, Version};

#[derive(Deserialize)]
pub struct Snapshot {
    _outer_rules: Vec<(usize, String)>,
    pub root: Tree,
}

#[derive(Deserialize)]
pub struct Tree {
    _rules: String,
    is_repo: bool,
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    name: OsString,
    mode: u32,
    content: Content,
}

#[derive(Deserialize)]
enum Content {
    File { size: u64, _stamp: Option<(u64, i64, i64)>, hash: Option<Hash>, offset: Option<u64> },
    Link(OsString),
    Folder(Box<Tree>),
    Unreadable,
}

#[derive(Deserialize)]
pub struct Change {
    pub path: OsString,
    pub before: Version,
    pub after: Version,
    pub shown: bool,
}

impl From<Tree> for tree::Tree {
    fn from(Tree { is_repo, nodes, .. }: Tree) -> Self {
        Self { is_repo, unlisted: None, nodes: nodes.into_iter().map(Into::into).collect() }
    }
}

impl From<Node> for tree::Node {
    fn from(Node { name, mode, content }: Node) -> Self {
        let content = match content {
            Content::File { size, hash, offset, .. } => {
                tree::Content::File(tree::File { size, hash, offset, ..tree::File::default() })
            }
            Content::Link(target) => tree::Content::Link(target),
            Content::Folder(tree) => tree::Content::Folder(Box::new((*tree).into())),
            Content::Unreadable => tree::Content::Unreadable,
        };
        Self { name, mode, ignored: false, content }
    }
}
