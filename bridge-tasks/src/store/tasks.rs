//! Tasks, with their prompts and results.

use std::path::PathBuf;

use bridge_api::Failure;
use bridge_core::{SessionId, TaskId};
use bridge_queue::{Ending, Record, TaskResult};
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};

use super::{
    database::{Store, from_json, rows, run, text, to_json},
    events::{self, NewEvent},
    sessions,
};

/// The caller's words. They can be large, so they are stored apart and loaded only to be sent.
#[derive(Default)]
pub struct Prompt {
    pub task: String,
    pub context: Option<String>,
}

/// What tells a repeat of a request from another request.
#[derive(Clone)]
pub struct Idempotency {
    pub key: Option<String>,
    pub fingerprint: Vec<u8>,
    /// Whether the reply is yet to come, after a wait.
    pub unanswered: bool,
}

impl Store {
    pub async fn insert(
        &self,
        record: Record,
        prompt: Prompt,
        Idempotency { key, fingerprint, unanswered }: Idempotency,
        event: NewEvent,
    ) -> Result<(), Failure> {
        self.write_unless_deleted(move |db| {
            let sql =
                "INSERT INTO tasks (id, cwd, idempotency_key, fingerprint, unanswered, record) VALUES (?, ?, ?, ?, ?, ?)";
            let cwd = record.task.spec.cwd.to_string_lossy();
            run(db, sql, params![record.task.id.as_str(), cwd, key, fingerprint, unanswered, to_json(&record)?])?;
            run(
                db,
                "INSERT INTO prompts VALUES (last_insert_rowid(), ?, ?)",
                params![prompt.task, prompt.context],
            )?;
            events::append(db, &event)
        })
        .await
    }

    /// Replaces records, and adds the event that tells of that.
    pub async fn update(&self, records: Vec<Record>, event: Option<NewEvent>) -> Result<(), Failure> {
        self.write(move |db| {
            records.iter().try_for_each(|record| update(db, record))?;
            event.map_or(Ok(()), |event| events::append(db, &event))
        })
        .await
    }

    /// Makes ended tasks unfinished again.
    pub async fn reopen(&self, tasks: Vec<(Record, NewEvent)>) -> Result<(), Failure> {
        self.write_unless_deleted(move |db| {
            tasks.iter().try_for_each(|(record, event)| {
                run(db, "UPDATE tasks SET finished_at = NULL WHERE id = ?", [record.task.id.as_str()])?;
                update(db, record)?;
                events::append(db, event)
            })
        })
        .await
    }

    /// The tasks after this one that never started because another had failed, in order of arrival.
    pub async fn failed_for_others(&self, after: TaskId) -> Result<Vec<Record>, Failure> {
        let sql = "SELECT record FROM tasks WHERE outcome = 'error' AND number > (SELECT number FROM tasks WHERE id = ?)
            AND record ->> '$.stage.failure.code' = 'dependency-failed' ORDER BY number";
        self.read(move |db| rows(db, sql, [after.as_str()], |row| from_json(row, 0))).await
    }

    /// How many ended tasks have a worktree, and the one that has had it longest.
    pub async fn unapplied(&self) -> Result<Option<(u32, Record)>, Failure> {
        let sql = "SELECT count(*) OVER (), record FROM tasks INDEXED BY tasks_with_worktree
            WHERE has_worktree AND finished_at IS NOT NULL ORDER BY finished_at LIMIT 1";
        self.read(move |db| Ok(rows(db, sql, [], |row| Ok((row.get(0)?, from_json(row, 1)?)))?.pop())).await
    }

    /// Ends a task.
    pub async fn finish(
        &self,
        Ending { record, result, session }: Ending,
        event: NewEvent,
    ) -> Result<(), Failure> {
        self.write(move |db| {
            let id = record.task.id.as_str();
            update(db, &record)?;
            if let Some(result) = &result {
                run(
                    db,
                    "INSERT OR REPLACE INTO results SELECT number, ? FROM tasks WHERE id = ?",
                    params![to_json(result)?, id],
                )?;
            }
            if let Some(session) = &session {
                sessions::leave(db, session)?;
            }
            events::append(db, &event)
        })
        .await
    }

    /// The tasks with these ids and their results, each as `show` makes it, which can take its time.
    pub async fn with_results<T: Send + 'static>(
        &self,
        ids: Vec<TaskId>,
        show: impl Fn(Record, Option<TaskResult>) -> T + Copy + Send + 'static,
    ) -> Result<Vec<Option<T>>, Failure> {
        let sql = "SELECT record, result FROM tasks LEFT JOIN results USING (number) WHERE id = ?";
        let read = move |row: &Row<'_>| Ok(show(from_json(row, 0)?, from_json(row, 1)?));
        self.read(move |db| ids.iter().map(|id| Ok(rows(db, sql, [id.as_str()], read)?.pop())).collect())
            .await
    }

    pub async fn record(&self, id: TaskId) -> Result<Option<Record>, Failure> {
        let sql = "SELECT record FROM tasks WHERE id = ?";
        self.read(move |db| Ok(rows(db, sql, [id.as_str()], |row| from_json(row, 0))?.pop())).await
    }

    /// The checks of the newest task that ran in a session, or names it.
    pub async fn last_checks(&self, session: SessionId) -> Result<Vec<String>, Failure> {
        let sql =
            "SELECT record -> '$.task.spec.checks' FROM tasks WHERE session = ? ORDER BY number DESC LIMIT 1";
        self.read(move |db| {
            Ok(rows(db, sql, [session.as_str()], |row| from_json(row, 0))?.pop().unwrap_or_default())
        })
        .await
    }

    /// The first of these ids that no task has.
    pub async fn first_missing(&self, ids: Vec<TaskId>) -> Result<Option<TaskId>, Failure> {
        let sql = "SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM tasks WHERE tasks.id = value) LIMIT 1";
        self.read(move |db| Ok(rows(db, sql, [to_json(&ids)?], text)?.pop())).await
    }

    /// The task that has this idempotency key, and its fingerprint.
    pub async fn by_key(&self, key: String) -> Result<Option<(TaskId, Vec<u8>)>, Failure> {
        let sql = "SELECT id, fingerprint FROM tasks WHERE idempotency_key = ?";
        self.read(move |db| Ok(rows(db, sql, [key], |row| Ok((text(row)?, row.get(1)?)))?.pop())).await
    }

    /// The newest task without a key that this same request made, if it is unfinished, or if it ended after `since`
    /// and its caller never heard of it. One that has been cancelled does not count.
    ///
    /// It takes its turn among the writes, so that it sees every earlier [`set_unanswered`](Self::set_unanswered).
    pub async fn by_fingerprint(
        &self,
        fingerprint: Vec<u8>,
        since: Timestamp,
    ) -> Result<Option<TaskId>, Failure> {
        let sql = "SELECT id FROM tasks INDEXED BY tasks_to_repeat
            WHERE fingerprint = ? AND idempotency_key IS NULL AND (finished_at IS NULL OR unanswered)
            AND coalesce(finished_at > ?, 1) AND outcome != 'cancelled' AND record ->> '$.stage.stop.code' IS NOT 'cancelled'
            ORDER BY number DESC LIMIT 1";
        self.write(move |db| Ok(rows(db, sql, params![fingerprint, since.as_millisecond()], text)?.pop()))
            .await
    }

    pub async fn set_unanswered(&self, id: TaskId, unanswered: bool) -> Result<(), Failure> {
        let sql = "UPDATE tasks SET unanswered = ?1 WHERE id = ?2 AND unanswered != ?1";
        self.write(move |db| run(db, sql, params![unanswered, id.as_str()]).map(drop)).await
    }

    /// The folders of the stored tasks.
    pub async fn folders(&self) -> Result<Vec<PathBuf>, Failure> {
        self.read(|db| rows(db, "SELECT DISTINCT cwd FROM totals WHERE cwd != ''", [], text)).await
    }

    /// In order of arrival.
    pub async fn unfinished(&self) -> Result<Vec<Record>, Failure> {
        let sql = "SELECT record FROM tasks WHERE finished_at IS NULL ORDER BY number";
        self.read(move |db| rows(db, sql, [], |row| from_json(row, 0))).await
    }

    /// Version 0.1.0 did not keep that of an ended task.
    pub async fn prompt(&self, id: TaskId) -> Result<Option<Prompt>, Failure> {
        let sql = "SELECT task, context FROM prompts JOIN tasks USING (number) WHERE id = ?";
        let read = |row: &Row<'_>| Ok(Prompt { task: row.get(0)?, context: row.get(1)? });
        self.read(move |db| Ok(rows(db, sql, [id.as_str()], read)?.pop())).await
    }
}

/// A task that has ended becomes unfinished again only by a retry, however late an older record comes.
fn update(db: &Connection, record: &Record) -> rusqlite::Result<()> {
    let finished_at = record.end().map(|end| end.at.as_millisecond());
    let outcome = record.end().map_or("", |end| end.status().as_str());
    let sql = "UPDATE tasks SET outcome = ?1, finished_at = coalesce(finished_at, ?2), has_worktree = ?3, record = ?4
        WHERE id = ?5 AND (finished_at IS NULL OR ?2 IS NOT NULL)";
    let task = &record.task;
    run(
        db,
        sql,
        params![outcome, finished_at, task.live_worktree().is_some(), to_json(record)?, task.id.as_str()],
    )
    .map(drop)
}
