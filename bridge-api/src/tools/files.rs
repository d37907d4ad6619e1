//! Tools that read and write files. In a path, a byte that is not UTF-8 is `�` and two hex digits.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::page::Page;
use crate::LocalTime;

/// Asks for some lines of a text file.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FsRead {
    pub path: String,
    /// First line, from 1.
    pub offset: Option<u64>,
    /// Lines: default 400, at most 2000.
    pub limit: Option<usize>,
    /// nextColumn, to continue a long line.
    pub column: Option<u64>,
}

/// Some lines of a text file.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FilePage {
    pub path: String,
    /// `None` if the lines were not all counted.
    pub total_lines: Option<u64>,
    pub offset: u64,
    pub truncated: bool,
    pub next_offset: Option<u64>,
    /// Where the next page starts, if this one ends inside a line.
    pub next_column: Option<u64>,
    /// Each line after its number and a tab.
    pub content: String,
}

/// Asks for a folder's entries.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FsList {
    pub path: String,
    /// 1 to 5. Stays out of .git, node_modules, target.
    pub depth: Option<usize>,
    pub offset: Option<usize>,
    /// Default 200, at most 1000.
    pub limit: Option<usize>,
}

/// A page of a folder's entries.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FolderPage {
    #[serde(flatten)]
    pub page: Page,
    pub path: String,
    /// Whether there are more entries than were counted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub total_is_at_least: bool,
    pub entries: Vec<FolderEntry>,
}

/// One entry of a folder.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FolderEntry {
    /// Its path from the listed folder.
    pub name: String,
    #[serde(rename = "type")]
    pub kind: EntryKind,
    pub size: Option<u64>,
    pub mtime: Option<LocalTime>,
    /// Whether it is a folder within the depth whose entries are left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unlisted: bool,
}

/// What an entry of a folder is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    Dir,
    File,
    Symlink,
    Other,
}

/// Asks whether a path exists.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FsStat {
    pub path: String,
}

/// What is at a path. All that is optional is there if it exists.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatReply {
    pub exists: bool,
    pub path: String,
    pub size: Option<u64>,
    pub mtime: Option<LocalTime>,
    pub is_dir: Option<bool>,
    pub is_file: Option<bool>,
}

/// Writes a file.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FsWrite {
    pub path: String,
    pub content: String,
    /// Default overwrite.
    pub mode: Option<WriteMode>,
}

/// What a write does to a file that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(description = "")]
pub enum WriteMode {
    Overwrite,
    Append,
    CreateNew,
}

/// What was written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteReply {
    pub ok: bool,
    pub path: String,
    pub bytes: usize,
}
