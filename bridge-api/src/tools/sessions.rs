//! Tools that list, search and count Harness's sessions.

use std::path::PathBuf;

use bridge_core::{Cost, SandboxMode, SessionId, Stats, TaskId, Usage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::page::{Page, Paging};
use crate::LocalTime;

/// Which sessions count. By default all do.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SessionFilter {
    /// With subfolders.
    pub cwd: Option<PathBuf>,
    /// Last prompted since a date, time or age (7d).
    pub since: Option<String>,
}

/// Asks for sessions.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SessionList {
    #[serde(flatten)]
    pub filter: SessionFilter,
    #[serde(flatten)]
    pub paging: Paging,
}

/// A page of sessions, newest first.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionPage {
    #[serde(flatten)]
    pub page: Page,
    /// How many logs cannot be read.
    pub skipped: usize,
    /// How many of those a newer Harness wrote, if any.
    pub skipped_as_newer_format: Option<usize>,
    pub sessions: Vec<SessionRow>,
}

/// A session in a list.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionRow {
    pub id: SessionId,
    pub title: String,
    pub cwd: PathBuf,
    pub created_at: LocalTime,
    pub updated_at: LocalTime,
    /// Whether Harness holds it in memory.
    pub live: bool,
    pub message_count: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Seconds in the model.
    pub llm_time: f64,
    pub sandbox_mode: Option<SandboxMode>,
    pub parent_id: Option<SessionId>,
    /// How many frames and rows of its log cannot be read, if any.
    pub damaged: Option<u32>,
}

/// Searches all sessions.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SessionSearch {
    pub query: String,
    #[serde(rename = "match")]
    pub matching: Option<Matching>,
    #[serde(default)]
    pub regex: bool,
    /// Default: all but context (what Harness injected).
    #[serde(rename = "in")]
    pub parts: Option<Vec<SearchPart>>,
    #[serde(flatten)]
    pub filter: SessionFilter,
    #[serde(flatten)]
    pub paging: Paging,
}

/// Whether a query is text to find, or words to rank by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(description = "")]
pub enum Matching {
    Exact,
    Words,
}

/// A kind of text in a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(description = "")]
pub enum SearchPart {
    Title,
    Prompt,
    Answer,
    Tool,
    Context,
}

/// A page of the sessions that match.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchPage {
    #[serde(flatten)]
    pub page: Page,
    /// How many logs could not be searched, if any.
    pub skipped: Option<usize>,
    pub results: Vec<SearchHit>,
    /// The best sessions for the query's words, if it has several and nothing matches it exactly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related: Vec<SearchHit>,
}

/// A session that matches, and one place where it does.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SearchHit {
    pub session_id: SessionId,
    /// The task that the match is part of, for as long as that is kept.
    pub task_id: Option<TaskId>,
    pub title: String,
    pub cwd: PathBuf,
    pub updated_at: LocalTime,
    pub matched: Matched,
    pub snippet: String,
    /// The start and the end of the match in `snippet`, in characters.
    pub highlight: [usize; 2],
    /// The event that matches, unless the title does.
    pub seq: Option<u64>,
}

/// Where a session matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Matched {
    Title,
    Content,
}

/// Asks for the figures of one session, or for totals.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionStats {
    pub session_id: Option<SessionId>,
    #[serde(flatten)]
    pub filter: SessionFilter,
    pub by: Option<GroupBy>,
}

/// What tokens and costs are split by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(description = "")]
pub enum GroupBy {
    Day,
    Model,
    Folder,
}

/// The tokens and the cost of one day, model or folder.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    #[serde(flatten)]
    pub key: GroupKey,
    #[serde(flatten)]
    pub usage: Usage,
    pub cost: Option<Cost>,
}

/// What a group's tokens have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GroupKey {
    /// A local date.
    Day(String),
    Model(String),
    /// For a worktree, its project.
    Folder(PathBuf),
}

/// The figures of one session, or totals.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatsReply {
    /// How many sessions the totals cover.
    pub sessions: Option<usize>,
    /// The one session.
    pub session_id: Option<SessionId>,
    /// How many frames and rows of its log cannot be read, if any.
    pub damaged: Option<u32>,
    #[serde(flatten)]
    pub stats: Stats,
    /// The newest day first, or else the dearest group.
    pub groups: Option<Vec<Group>>,
    /// How many groups did not fit, if any.
    pub omitted_groups: Option<usize>,
}
