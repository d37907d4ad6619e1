//! Sessions between tasks: the idle ones of the pool, and the strays that are watched.

use bridge_core::{Failure, SessionId};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{Store, failure, run};
use crate::strays::Stray;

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

pub(super) fn settle(db: &Connection, fate: Fate) -> rusqlite::Result<()> {
    match fate {
        Fate::Pooled(Pooled { session, key, last_seq }) => {
            let values =
                params![session.as_str(), key, last_seq.cast_signed(), Timestamp::now().as_millisecond()];
            run(db, "INSERT OR REPLACE INTO pool VALUES (?, ?, ?, ?)", values)
        }
        Fate::Watched(Stray { session, scheduled }) => {
            let sql =
                "INSERT INTO strays VALUES (?1, ?2) ON CONFLICT DO UPDATE SET scheduled = scheduled OR ?2";
            run(db, sql, params![session.as_str(), scheduled])?;
            unpool(db, &session)
        }
        Fate::Dropped(session) => unpool(db, &session),
    }
}

fn unpool(db: &Connection, session: &SessionId) -> rusqlite::Result<()> {
    run(db, "DELETE FROM pool WHERE session = ?", [session.as_str()])
}

fn read_pooled(row: &Row<'_>) -> rusqlite::Result<Pooled> {
    let last_seq = row.get::<_, i64>(2)?.cast_unsigned();
    Ok(Pooled { session: row.get::<_, String>(0)?.into(), key: row.get(1)?, last_seq })
}
