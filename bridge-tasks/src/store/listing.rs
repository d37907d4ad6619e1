//! Finding tasks by their status, folder, words, files or session.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use bridge_api::{Failure, Status};
use bridge_core::{SessionId, TaskId};
use bridge_queue::Record;
use jiff::Timestamp;
use rusqlite::{Row, params};

use super::database::{Store, from_json, rows, text, to_json};

/// The folders with tasks that are the folder `?1` or under it. `0` is the character after `/`.
const FOLDERS: &str =
    "SELECT cwd FROM totals WHERE cwd = ?1 OR (cwd > rtrim(?1, '/') || '/' AND cwd < rtrim(?1, '/') || '0')";

/// Which tasks to list. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct TaskFilter {
    /// Only those with this status.
    pub status: Option<Status>,
    /// Only those in this folder or under it.
    pub cwd: Option<PathBuf>,
    /// Only those whose title, text, answer or summary have each of these, in any letter case.
    pub words: Vec<String>,
    /// Only those that changed this file, or one in this folder. A relative path can be any part of the file's.
    pub path: Option<PathBuf>,
    /// Only those that were accepted since.
    pub since: Option<Timestamp>,
}

impl TaskFilter {
    /// Whether the stored counts tell how many tasks match.
    pub(crate) fn is_counted(&self) -> bool {
        self.status.is_none_or(Status::is_final)
            && self.words.is_empty()
            && self.path.is_none()
            && self.since.is_none()
    }

    /// The condition on `?1`, the folder, and `?2`, the outcome. It names only what is asked for, so that each
    /// statement walks its own index.
    fn condition(&self) -> String {
        let by_cwd = if self.cwd.is_some() { format!("cwd IN ({FOLDERS})") } else { "1".into() };
        format!("{by_cwd} AND {}", if self.status.is_some() { "outcome = ?2" } else { "1" })
    }

    fn outcome(&self) -> Option<&'static str> {
        self.status.map(|status| if status.is_final() { status.as_str() } else { "" })
    }
}

fn lossy(path: Option<&Path>) -> Option<String> {
    path.map(|path| path.to_string_lossy().into_owned())
}

impl Store {
    /// How many tasks match a filter that [is counted](TaskFilter::is_counted), and a page of them, newest first.
    pub async fn list(
        &self,
        filter: TaskFilter,
        offset: usize,
        limit: usize,
    ) -> Result<(usize, Vec<Record>), Failure> {
        self.read(move |db| {
            let (cwd, outcome, condition) = (lossy(filter.cwd.as_deref()), filter.outcome(), filter.condition());
            let in_folder = if cwd.is_some() { format!("cwd IN ({FOLDERS})") } else { "cwd = ''".into() };
            let sql = format!("SELECT coalesce(sum(total), 0) FROM totals WHERE {in_folder} AND outcome = coalesce(?2, outcome)");
            let total: u32 = db.prepare_cached(&sql)?.query_row(params![cwd, outcome], |row| row.get(0))?;
            let sql = format!(
                "SELECT record FROM tasks WHERE number IN
                (SELECT number FROM tasks WHERE {condition} ORDER BY number DESC LIMIT ?3 OFFSET ?4) ORDER BY number DESC"
            );
            let [limit, offset] = [limit, offset].map(|count| i64::try_from(count).unwrap_or(i64::MAX));
            Ok((total as usize, rows(db, &sql, params![cwd, outcome, limit, offset], |row| from_json(row, 0))?))
        })
        .await
    }

    /// All the tasks that match, newest first. A status that is not final matches every unfinished task.
    pub async fn find(&self, filter: TaskFilter) -> Result<Vec<TaskId>, Failure> {
        let texts = if filter.words.is_empty() {
            "''"
        } else {
            "concat_ws(' ', record ->> '$.task.title', (SELECT task FROM prompts WHERE number = tasks.number),
            (SELECT concat_ws(' ', result ->> 'answer', result ->> '$.summary.changes') FROM results WHERE number = tasks.number))"
        };
        let project = "coalesce((SELECT project FROM worktrees WHERE folder = cwd), cwd)";
        let changed = if filter.path.as_deref().is_some_and(Path::is_absolute) {
            format!(
                "path NOT LIKE '../%' AND instr({project} || '/' || path || '/', rtrim(?3, '/') || '/') = 1"
            )
        } else {
            // It can begin in the project's own path. So little of that is taken that it cannot also end there.
            format!("instr(substr({project}, -length(?3)) || '/' || path || '/', '/' || ?3 || '/')")
        };
        let sql = format!(
            "SELECT id, {texts} FROM tasks WHERE {}
            AND (?3 IS NULL OR EXISTS (SELECT 1 FROM changed_files WHERE number = tasks.number AND {changed}))
            AND (?4 IS NULL OR (coalesce(finished_at >= ?4, 1) AND unixepoch(record ->> '$.task.created_at', 'subsec') * 1000 >= ?4))
            ORDER BY number DESC",
            filter.condition()
        );
        self.read(move |db| {
            let words: Vec<_> = filter.words.iter().map(|word| word.to_lowercase()).collect();
            let if_it_has_words = |row: &Row<'_>| {
                let texts = row.get::<_, String>(1)?.to_lowercase();
                words.iter().all(|word| texts.contains(word)).then(|| text(row)).transpose()
            };
            let [cwd, path] = [&filter.cwd, &filter.path].map(|path| lossy(path.as_deref()));
            let values = params![cwd, filter.outcome(), path, filter.since.map(Timestamp::as_millisecond)];
            Ok(rows(db, &sql, values, if_it_has_words)?.into_iter().flatten().collect())
        })
        .await
    }

    /// The tasks with these ids, newest first.
    pub async fn records(&self, ids: Vec<TaskId>) -> Result<Vec<Record>, Failure> {
        let sql =
            "SELECT record FROM tasks WHERE id IN (SELECT value FROM json_each(?)) ORDER BY number DESC";
        self.read(move |db| rows(db, sql, [to_json(&ids)?], |row| from_json(row, 0))).await
    }

    /// The tasks that ran in these sessions or name them, newest first.
    pub async fn in_sessions(&self, sessions: Vec<SessionId>) -> Result<Vec<Record>, Failure> {
        let sql =
            "SELECT record FROM tasks WHERE session IN (SELECT value FROM json_each(?)) ORDER BY number DESC";
        self.read(move |db| rows(db, sql, [to_json(&sessions)?], |row| from_json(row, 0))).await
    }

    /// Each worktree that there has been of `folder` or of one under it, with that project.
    pub async fn worktrees_under(&self, folder: PathBuf) -> Result<HashMap<PathBuf, PathBuf>, Failure> {
        let sql = "SELECT folder, project FROM worktrees
            WHERE project = ?1 OR (project > rtrim(?1, '/') || '/' AND project < rtrim(?1, '/') || '0')";
        let read = |row: &Row<'_>| Ok((text(row)?, row.get::<_, String>(1)?.into()));
        self.read(move |db| Ok(rows(db, sql, [folder.to_string_lossy()], read)?.into_iter().collect())).await
    }
}
