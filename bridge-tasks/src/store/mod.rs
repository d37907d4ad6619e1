//! The database. All SQL is here.

mod outbox;
mod sessions;
mod tasks;

use std::{path::Path, sync::Arc};

use bridge_core::{ErrorCode, Failure};
use parking_lot::Mutex;
use rusqlite::{Connection, Row, Transaction};
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};

pub use self::sessions::{Fate, Pooled};

/// One entry per format version. Never edit a released one: add the next.
const MIGRATIONS: &[M<'_>] = &[M::up(include_str!("format-1.sql"))];

/// Writes are synced to disk on a blocking thread. Reads have a connection of their own, so they never
/// wait for a sync and can run in place.
pub struct Store {
    writer: Arc<Mutex<Connection>>,
    reader: Mutex<Connection>,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let unusable = |why: &dyn std::fmt::Display, fix| {
            Failure::new(ErrorCode::StoreFailed, "cannot open the task store", path.display(), why, fix)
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

    pub fn default_preset(&self) -> Result<Option<String>, Failure> {
        Ok(self.rows("SELECT value FROM choices WHERE name = 'preset'", [], |row| row.get(0))?.pop())
    }

    pub async fn set_default_preset(&self, preset: String) -> Result<(), Failure> {
        self.write(move |db| run(db, "INSERT OR REPLACE INTO choices VALUES ('preset', ?)", [preset])).await
    }
}

fn run(db: &Connection, sql: &str, values: impl rusqlite::Params) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(values).map(drop)
}

fn failure(cause: impl std::fmt::Display) -> Failure {
    Failure::new(
        ErrorCode::StoreFailed,
        "the task store failed",
        "tasks.db",
        cause,
        "check the disk of the state folder",
    )
}
