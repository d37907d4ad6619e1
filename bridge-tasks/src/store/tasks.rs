//! Tasks, with their briefs and reports.

use std::path::Path;

use bridge_core::{Failure, TaskId};
use jiff::Timestamp;
use rusqlite::{Connection, Row, params, types::Type};
use serde::{Serialize, de::DeserializeOwned};

use super::{Fate, Store, failure, outbox::post, run, sessions::settle};
use crate::{
    Report, Status, Task,
    record::{Brief, Record},
    request::Idempotency,
    webhooks::Letter,
};

impl Store {
    pub async fn insert(
        &self,
        record: Record,
        brief: Brief,
        idempotency: Option<Idempotency>,
    ) -> Result<(), Failure> {
        self.write(move |db| {
            let (key, fingerprint) = idempotency.map(|given| (given.key, given.fingerprint)).unzip();
            let sql =
                "INSERT INTO tasks (id, cwd, idempotency_key, fingerprint, record) VALUES (?, ?, ?, ?, ?)";
            let cwd = record.order.cwd.to_string_lossy();
            run(db, sql, params![record.id.as_str(), cwd, key, fingerprint, to_json(&record)?])?;
            run(
                db,
                "INSERT INTO briefs VALUES (last_insert_rowid(), ?, ?)",
                params![brief.task, brief.context],
            )
        })
        .await
    }

    pub async fn update(&self, record: Record) -> Result<(), Failure> {
        self.write(move |db| update(db, &record)).await
    }

    /// Lets a finished task's time to live start again. The column serves only expiry; the record has the real end.
    pub async fn renew(&self, id: TaskId) -> Result<(), Failure> {
        let sql = "UPDATE tasks SET finished_at = ? WHERE id = ? AND finished_at IS NOT NULL";
        self.write(move |db| run(db, sql, params![Timestamp::now().as_millisecond(), id.as_str()])).await
    }

    /// Sets `paused_at` for the tasks that have started.
    pub async fn pause_started(&self) -> Result<(), Failure> {
        let sql = "UPDATE tasks SET record = json_set(record, '$.paused_at', ?)
            WHERE finished_at IS NULL AND record ->> 'started_at' IS NOT NULL AND record ->> 'paused_at' IS NULL";
        self.write(move |db| run(db, sql, [Timestamp::now().to_string()])).await
    }

    pub async fn request_cancel(&self, id: TaskId) -> Result<(), Failure> {
        self.write(move |db| run(db, "UPDATE tasks SET cancel_requested = 1 WHERE id = ?", [id.as_str()]))
            .await
    }

    /// Ends a task.
    pub async fn finish(
        &self,
        record: Record,
        report: Option<Report>,
        fate: Option<Fate>,
        letters: Vec<Letter>,
    ) -> Result<(), Failure> {
        self.write(move |db| {
            update(db, &record)?;
            post(db, &letters)?;
            let id = record.id.as_str();
            run(db, "DELETE FROM briefs WHERE number = (SELECT number FROM tasks WHERE id = ?)", [id])?;
            if let Some(report) = &report {
                run(
                    db,
                    "INSERT INTO reports SELECT number, ? FROM tasks WHERE id = ?",
                    params![to_json(report)?, id],
                )?;
            }
            fate.map_or(Ok(()), |fate| settle(db, fate))
        })
        .await
    }

    pub fn task(&self, id: &TaskId) -> Result<Option<Task>, Failure> {
        let sql = "SELECT record, report FROM tasks LEFT JOIN reports USING (number) WHERE id = ?";
        let read = |row: &Row<'_>| {
            Ok(Task { result: from_json(row, 1)?, ..Task::from(&from_json::<Record>(row, 0)?) })
        };
        Ok(self.rows(sql, [id.as_str()], read)?.pop())
    }

    pub fn record(&self, id: &TaskId) -> Result<Option<Record>, Failure> {
        Ok(self.rows("SELECT record FROM tasks WHERE id = ?", [id.as_str()], |row| from_json(row, 0))?.pop())
    }

    /// The task that has this idempotency key, and its fingerprint.
    pub fn by_key(&self, key: &str) -> Result<Option<(TaskId, Vec<u8>)>, Failure> {
        let sql = "SELECT id, fingerprint FROM tasks WHERE idempotency_key = ?";
        Ok(self.rows(sql, [key], |row| Ok((row.get::<_, String>(0)?.into(), row.get(1)?)))?.pop())
    }

    /// How many tasks match, and a page of them, newest first.
    pub fn list(
        &self,
        outcome: Option<Status>,
        cwd: Option<&Path>,
        offset: usize,
        limit: usize,
    ) -> Result<(usize, Vec<Task>), Failure> {
        let (outcome, cwd) = (outcome.map(Status::as_str), cwd.map(Path::to_string_lossy));
        let sql = "SELECT coalesce(sum(total), 0) FROM totals WHERE cwd = coalesce(?1, '') AND outcome = coalesce(?2, outcome)";
        let total = self.rows(sql, params![cwd, outcome], |row| row.get::<_, u32>(0))?.pop().unwrap_or(0);
        // One statement per filter, so that each walks its own index.
        let by_cwd = if cwd.is_some() { "cwd = ?1" } else { "1" };
        let by_outcome = if outcome.is_some() { "outcome = ?2" } else { "1" };
        let sql = format!(
            "SELECT record FROM tasks WHERE {by_cwd} AND {by_outcome} ORDER BY number DESC LIMIT ?3 OFFSET ?4"
        );
        let [limit, offset] = [limit, offset].map(|count| i64::try_from(count).unwrap_or(i64::MAX));
        let page =
            self.rows(&sql, params![cwd, outcome, limit, offset], |row| Ok(Task::from(&from_json(row, 0)?)))?;
        Ok((total as usize, page))
    }

    /// Deletes the tasks that ended or were renewed, and forgets the sessions that were last used, before `cutoff`.
    /// A task with an unapplied worktree stays. Returns the ids of those that are gone.
    pub async fn expire(&self, cutoff: Timestamp) -> Result<Vec<TaskId>, Failure> {
        self.write(move |db| {
            let mut delete =
                db.prepare("DELETE FROM tasks WHERE finished_at < ? AND NOT has_worktree RETURNING id")?;
            let gone = delete
                .query_map([cutoff.as_millisecond()], |row| Ok(row.get::<_, String>(0)?.into()))?
                .collect();
            run(db, "DELETE FROM outbox WHERE stale_at < ?", [Timestamp::now().as_millisecond()])?;
            run(db, "DELETE FROM pool WHERE returned_at < ?", [cutoff.as_millisecond()])?;
            run(db, "DELETE FROM totals WHERE total = 0", []).and(gone)
        })
        .await
    }

    /// The folders of the stored tasks.
    pub fn folders(&self) -> Result<Vec<std::path::PathBuf>, Failure> {
        self.rows("SELECT DISTINCT cwd FROM totals WHERE cwd != ''", [], |row| {
            Ok(row.get::<_, String>(0)?.into())
        })
    }

    /// The unfinished tasks that have been told to stop.
    pub fn cancelling(&self) -> Result<Vec<TaskId>, Failure> {
        let sql = "SELECT id FROM tasks WHERE finished_at IS NULL AND cancel_requested";
        self.rows(sql, [], |row| Ok(row.get::<_, String>(0)?.into()))
    }

    /// In order of arrival.
    pub fn unfinished(&self) -> Result<Vec<Record>, Failure> {
        self.rows("SELECT record FROM tasks WHERE finished_at IS NULL ORDER BY number", [], |row| {
            from_json(row, 0)
        })
    }

    pub fn brief(&self, id: &TaskId) -> Result<Brief, Failure> {
        let sql = "SELECT task, context FROM briefs JOIN tasks USING (number) WHERE id = ?";
        let read = |row: &Row<'_>| Ok(Brief { task: row.get(0)?, context: row.get(1)? });
        self.reader.lock().query_row(sql, [id.as_str()], read).map_err(failure)
    }
}

fn update(db: &Connection, record: &Record) -> rusqlite::Result<()> {
    let finished_at = record.end.as_ref().map(|end| end.at.as_millisecond());
    let outcome = record.end.as_ref().map_or("", |end| end.status.as_str());
    let values =
        params![outcome, finished_at, record.live_worktree().is_some(), to_json(record)?, record.id.as_str()];
    run(
        db,
        "UPDATE tasks SET outcome = ?, finished_at = coalesce(finished_at, ?), has_worktree = ?, record = ? WHERE id = ?",
        values,
    )
}

fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str_or_null()?.unwrap_or("null"))
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_renewed_task_outlives_one_that_ended_with_it() {
        let (store, long_ago) = (Store::open(":memory:".as_ref()).unwrap(), Timestamp::UNIX_EPOCH);
        for id in ["left", "renewed"] {
            let order = json!({"cwd": "/app", "sandbox": "read-only", "sandbox_was_given": false, "fresh": false,
                "budget": {"timeout_ms": 1}, "checks": [], "max_repairs": 0, "after": [], "isolated": false});
            let record = json!({"id": id, "title": "", "created_at": long_ago, "order": order, "work": "Undone",
                "end": {"at": long_ago, "status": "done"}});
            let record: Record = serde_json::from_value(record).unwrap();
            store.insert(record.clone(), Brief { task: String::new(), context: None }, None).await.unwrap();
            store.finish(record.clone(), None, None, Vec::new()).await.unwrap();
            if id == "renewed" {
                store.renew(id.into()).await.unwrap();
            }
            store.update(record).await.unwrap();
        }
        assert_eq!(store.expire(Timestamp::from_second(1).unwrap()).await.unwrap(), ["left".into()]);
        assert_eq!(store.expire(Timestamp::MAX).await.unwrap(), ["renewed".into()]);
    }
}
