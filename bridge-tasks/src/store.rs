//! The database. All SQL is here.

use std::{path::Path, sync::Arc};

use bridge_core::{Failure, SessionId, TaskId};
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Row, Transaction, params, types::Type};
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Report, Status, Task,
    record::{Brief, Record},
    request::Idempotency,
    strays::Stray,
    webhooks::Letter,
};

/// One entry per format version. Never edit a released one: add the next.
const MIGRATIONS: &[M<'_>] = &[M::up(
    "CREATE TABLE tasks (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        cwd TEXT NOT NULL,
        outcome TEXT NOT NULL DEFAULT '',
        finished_at INTEGER,
        has_worktree INTEGER NOT NULL DEFAULT 0,
        cancel_requested INTEGER NOT NULL DEFAULT 0,
        idempotency_key TEXT UNIQUE,
        fingerprint BLOB,
        record TEXT NOT NULL
    ) STRICT;
    CREATE INDEX tasks_by_end ON tasks (finished_at);
    CREATE INDEX tasks_by_outcome ON tasks (outcome);
    CREATE INDEX tasks_by_cwd ON tasks (cwd);
    CREATE INDEX tasks_by_both ON tasks (cwd, outcome);
    -- Counting rows takes as long as there are rows. The folder '' stands for all folders.
    CREATE TABLE totals (
        cwd TEXT NOT NULL,
        outcome TEXT NOT NULL,
        total INTEGER NOT NULL,
        PRIMARY KEY (cwd, outcome)
    ) STRICT, WITHOUT ROWID;
    CREATE TRIGGER count_new AFTER INSERT ON tasks BEGIN
        INSERT INTO totals VALUES ('', new.outcome, 1), (new.cwd, new.outcome, 1)
            ON CONFLICT DO UPDATE SET total = total + 1;
    END;
    CREATE TRIGGER count_ended AFTER UPDATE OF outcome ON tasks WHEN new.outcome != old.outcome BEGIN
        UPDATE totals SET total = total - 1 WHERE cwd IN ('', old.cwd) AND outcome = old.outcome;
        INSERT INTO totals VALUES ('', new.outcome, 1), (new.cwd, new.outcome, 1)
            ON CONFLICT DO UPDATE SET total = total + 1;
    END;
    CREATE TRIGGER count_deleted AFTER DELETE ON tasks BEGIN
        UPDATE totals SET total = total - 1 WHERE cwd IN ('', old.cwd) AND outcome = old.outcome;
    END;
    CREATE TABLE outbox (
        number INTEGER PRIMARY KEY,
        url TEXT NOT NULL,
        event_id TEXT NOT NULL,
        body TEXT, -- NULL once sent: the row stays, so that an event that is raised again is not sent again.
        stale_at INTEGER NOT NULL,
        UNIQUE (url, event_id)
    ) STRICT;
    CREATE INDEX outbox_unsent ON outbox (url) WHERE body IS NOT NULL;
    CREATE TABLE choices (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
    CREATE TABLE briefs (
        number INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
        task TEXT NOT NULL,
        context TEXT
    ) STRICT;
    CREATE TABLE reports (
        number INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
        report TEXT NOT NULL
    ) STRICT;
    CREATE TABLE pool (
        session TEXT PRIMARY KEY,
        key TEXT NOT NULL,
        last_seq INTEGER NOT NULL,
        returned_at INTEGER NOT NULL
    ) STRICT;
    CREATE INDEX pool_by_key ON pool (key, returned_at);
    CREATE TABLE strays (session TEXT PRIMARY KEY, scheduled INTEGER NOT NULL) STRICT;",
)];

/// Writes are synced to disk on a blocking thread. Reads have a connection of their own, so they never
/// wait for a sync and can run in place.
pub struct Store {
    writer: Arc<Mutex<Connection>>,
    reader: Mutex<Connection>,
}

/// An idle session, and its newest event when the bridge left it.
#[derive(Clone)]
pub struct Pooled {
    pub session: SessionId,
    pub key: String,
    pub last_seq: u64,
}

/// What becomes of a session when its task ends.
#[derive(Clone)]
pub enum Fate {
    Pooled(Pooled),
    Watched(Stray),
    Dropped(SessionId),
}

impl Store {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let unusable = |why: &dyn std::fmt::Display, fix| {
            Failure::new("store-failed", "cannot open the task store", path.display(), why, fix)
        };
        let failed = |error: rusqlite::Error| {
            unusable(&error, "check the disk, or move the file away to start afresh")
        };
        let mut writer = Connection::open(path).map_err(failed)?;
        // Before anything that writes, so that a newer version's file is refused untouched.
        Migrations::from_slice(MIGRATIONS).to_latest(&mut writer).map_err(|error| match error {
            rusqlite_migration::Error::MigrationDefinition(MigrationDefinitionError::DatabaseTooFarAhead) => {
                unusable(
                    &"a newer version of the bridge wrote it",
                    "upgrade the bridge, or set another stateDir",
                )
            }
            rusqlite_migration::Error::RusqliteError { err, .. } => failed(err),
            other => unusable(&other, "move the file away to start afresh"),
        })?;
        writer
            .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
            .map_err(failed)?;
        let reader = Connection::open(path).map_err(failed)?;
        Ok(Self { writer: Arc::new(Mutex::new(writer)), reader: Mutex::new(reader) })
    }

    async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let writer = Arc::clone(&self.writer);
        let commit = move || {
            let mut writer = writer.lock();
            let transaction = writer.transaction()?;
            let value = change(&transaction)?;
            transaction.commit().map(|()| value)
        };
        tokio::task::spawn_blocking(commit).await.map_err(failure)?.map_err(failure)
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Failure> {
        let reader = self.reader.lock();
        let mut statement = reader.prepare_cached(sql).map_err(failure)?;
        statement.query_map(values, read).and_then(Iterator::collect).map_err(failure)
    }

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
        self.write(move |db| { update(db, &record)?;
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
            match fate {
                Some(Fate::Pooled(Pooled { session, key, last_seq })) => {
                    let values = params![session.as_str(), key, last_seq.cast_signed(), Timestamp::now().as_millisecond()];
                    run(db, "INSERT OR REPLACE INTO pool VALUES (?, ?, ?, ?)", values)
                }
                Some(Fate::Watched(Stray { session, scheduled })) => {
                    let sql = "INSERT INTO strays VALUES (?1, ?2) ON CONFLICT DO UPDATE SET scheduled = scheduled OR ?2";
                    run(db, sql, params![session.as_str(), scheduled])?;
                    unpool(db, &session)
                }
                Some(Fate::Dropped(session)) => unpool(db, &session),
                None => Ok(()),
            }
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

    pub async fn post(&self, letters: Vec<Letter>) -> Result<(), Failure> {
        self.write(move |db| post(db, &letters)).await
    }

    /// The oldest event that this receiver has yet to get.
    pub fn next_letter(&self, url: &str) -> Result<Option<Letter>, Failure> {
        let sql = "SELECT event_id, body, stale_at FROM outbox WHERE url = ? AND body IS NOT NULL AND stale_at > ? ORDER BY number LIMIT 1";
        let read = |row: &Row<'_>| {
            let stale_at = Timestamp::from_millisecond(row.get(2)?).unwrap_or_default();
            Ok(Letter { url: url.to_owned(), event_id: row.get(0)?, body: row.get(1)?, stale_at })
        };
        Ok(self.rows(sql, params![url, Timestamp::now().as_millisecond()], read)?.pop())
    }

    pub async fn mark_sent(&self, letter: Letter) -> Result<(), Failure> {
        self.write(move |db| {
            run(
                db,
                "UPDATE outbox SET body = NULL WHERE url = ? AND event_id = ?",
                [letter.url, letter.event_id],
            )
        })
        .await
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

    /// Deletes the tasks that ended, and forgets the sessions that were last used, before `cutoff`.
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

    pub fn default_preset(&self) -> Result<Option<String>, Failure> {
        Ok(self.rows("SELECT value FROM choices WHERE name = 'preset'", [], |row| row.get(0))?.pop())
    }

    pub async fn set_default_preset(&self, preset: String) -> Result<(), Failure> {
        self.write(move |db| run(db, "INSERT OR REPLACE INTO choices VALUES ('preset', ?)", [preset])).await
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

    /// The idle sessions with this key, the most recently used first.
    pub fn pooled(&self, key: &str) -> Result<Vec<Pooled>, Failure> {
        self.rows("SELECT * FROM pool WHERE key = ? ORDER BY returned_at DESC LIMIT 64", [key], read_pooled)
    }

    pub fn pool_entry(&self, session: &SessionId) -> Result<Option<Pooled>, Failure> {
        let sql = "SELECT * FROM pool WHERE session = ?";
        self.reader.lock().query_row(sql, [session.as_str()], read_pooled).optional().map_err(failure)
    }

    pub async fn unpool(&self, session: SessionId) -> Result<(), Failure> {
        self.write(move |db| unpool(db, &session)).await
    }

    pub fn strays(&self) -> Result<Vec<Stray>, Failure> {
        self.rows("SELECT * FROM strays", [], |row| {
            Ok(Stray { session: row.get::<_, String>(0)?.into(), scheduled: row.get(1)? })
        })
    }

    pub async fn forget_stray(&self, session: SessionId) -> Result<(), Failure> {
        self.write(move |db| run(db, "DELETE FROM strays WHERE session = ?", [session.as_str()])).await
    }
}

fn run(db: &Connection, sql: &str, values: impl rusqlite::Params) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(values).map(drop)
}

fn update(db: &Connection, record: &Record) -> rusqlite::Result<()> {
    let finished_at = record.end.as_ref().map(|end| end.at.as_millisecond());
    let outcome = record.end.as_ref().map_or("", |end| end.status.as_str());
    let values =
        params![outcome, finished_at, record.live_worktree().is_some(), to_json(record)?, record.id.as_str()];
    run(
        db,
        "UPDATE tasks SET outcome = ?, finished_at = ?, has_worktree = ?, record = ? WHERE id = ?",
        values,
    )
}

fn post(db: &Connection, letters: &[Letter]) -> rusqlite::Result<()> {
    let sql = "INSERT OR IGNORE INTO outbox (url, event_id, body, stale_at) VALUES (?, ?, ?, ?)";
    letters
        .iter()
        .try_for_each(|it| run(db, sql, params![it.url, it.event_id, it.body, it.stale_at.as_millisecond()]))
}

fn unpool(db: &Connection, session: &SessionId) -> rusqlite::Result<()> {
    run(db, "DELETE FROM pool WHERE session = ?", [session.as_str()])
}

fn read_pooled(row: &Row<'_>) -> rusqlite::Result<Pooled> {
    let last_seq = row.get::<_, i64>(2)?.cast_unsigned();
    Ok(Pooled { session: row.get::<_, String>(0)?.into(), key: row.get(1)?, last_seq })
}

fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str_or_null()?.unwrap_or("null"))
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}

fn failure(cause: impl std::fmt::Display) -> Failure {
    Failure::new(
        "store-failed",
        "the task store failed",
        "tasks.db",
        cause,
        "check the disk of the state folder",
    )
}
