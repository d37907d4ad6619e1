//! Opens the database, and runs reads and writes off the async thread.

use std::{
    fmt::Display,
    os::unix::fs::MetadataExt,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
};

use bridge_api::{ErrorCode, Failure};
use rusqlite::{Connection, Params, Row, Transaction, types::Type};
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

/// One entry per format version. Never edit a released one: add the next.
const MIGRATIONS: &[M<'_>] = &[
    M::up(include_str!("format-1.sql")),
    M::up(include_str!("format-2.sql")),
    M::up(include_str!("format-3.sql")),
];

type Job = Box<dyn FnOnce(&mut Connection) + Send>;

/// A connection, and a thread that does its jobs in the order in which they were given.
#[derive(Clone)]
struct Worker(mpsc::Sender<Job>);

impl Worker {
    fn start(name: &str, mut connection: Connection) -> Result<Self, Failure> {
        let (jobs, queued) = mpsc::channel::<Job>();
        // A job that panics fails only its own caller.
        let work = move || {
            queued.into_iter().for_each(|job| _ = catch_unwind(AssertUnwindSafe(|| job(&mut connection))))
        };
        thread::Builder::new().name(name.into()).spawn(work).map_err(failure)?;
        Ok(Self(jobs))
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (tell, told) = oneshot::channel();
        self.0.send(Box::new(move |connection| _ = tell.send(job(connection)))).map_err(failure)?;
        told.await.map_err(failure)?
    }
}

/// Reads have a connection of their own, so they never wait while a write is synced to disk.
#[derive(Clone)]
pub struct Store {
    writer: Worker,
    reader: Worker,
    /// The database's files, each with the inode that it had when it was opened.
    files: Arc<[(PathBuf, u64)]>,
}

impl Store {
    /// It can take seconds to migrate a large store, so call this off the async thread.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let unusable = |why: &dyn Display, fix| {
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
        // The read makes SQLite create its write-ahead log.
        let set_up = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
            SELECT 1 FROM tasks LIMIT 0";
        writer.execute_batch(set_up).map_err(failed)?;
        let reader = Connection::open(path).map_err(failed)?;
        let mut log = path.to_owned();
        log.as_mut_os_string().push("-wal");
        let files = [path.to_owned(), log].into_iter().map(|file| Ok((file.clone(), file.metadata()?.ino())));
        let files = files.collect::<std::io::Result<_>>().map_err(failure)?;
        Ok(Self {
            writer: Worker::start("store-writer", writer)?,
            reader: Worker::start("store-reader", reader)?,
            files,
        })
    }

    /// Commits `change` as one transaction.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        self.writer.run(|writer| commit(writer, change)).await
    }

    /// Like [`write`](Self::write), for a change that is worth nothing unless the next start finds it. SQLite goes on
    /// writing to a file that has been deleted.
    pub(super) async fn write_unless_deleted(
        &self,
        change: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<(), Failure> {
        let files = Arc::clone(&self.files);
        self.writer
            .run(move |writer| {
                let is_gone = |(file, inode): &&(PathBuf, u64)| {
                    !file.metadata().is_ok_and(|found| found.ino() == *inode)
                };
                if let Some((file, _)) = files.iter().find(is_gone) {
                    let (why, fix) =
                        ("it was deleted or replaced while the bridge ran", "restart the bridge");
                    return Err(Failure::new(
                        ErrorCode::StoreFailed,
                        "the task store is gone",
                        file.display(),
                        why,
                        fix,
                    ));
                }
                commit(writer, change)
            })
            .await
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        self.reader.run(|reader| read(reader).map_err(failure)).await
    }
}

fn commit<T>(
    writer: &mut Connection,
    change: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T>,
) -> Result<T, Failure> {
    let transaction = writer.transaction().map_err(failure)?;
    let value = change(&transaction).map_err(failure)?;
    transaction.commit().map_err(failure)?;
    Ok(value)
}

/// Runs a statement, and returns how many rows it changed.
pub(super) fn run(db: &Connection, sql: &str, values: impl Params) -> rusqlite::Result<usize> {
    db.prepare_cached(sql)?.execute(values)
}

pub(super) fn rows<T>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    db.prepare_cached(sql)?.query_map(values, read)?.collect()
}

/// The first column of a row, as a type that is made from text.
pub(super) fn text<T: From<String>>(row: &Row<'_>) -> rusqlite::Result<T> {
    row.get::<_, String>(0).map(T::from)
}

pub(super) fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

pub(super) fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str_or_null()?.unwrap_or("null"))
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}

fn failure(cause: impl Display) -> Failure {
    Failure::new(
        ErrorCode::StoreFailed,
        "the task store failed",
        "tasks.db",
        cause,
        "check the disk of the state folder",
    )
}
