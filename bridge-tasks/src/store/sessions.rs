//! Sessions between tasks: the idle ones of the pool, and those that are watched.

use bridge_api::Failure;
use bridge_core::SessionId;
use bridge_queue::{SessionEnd, SessionFuture};
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};

use super::database::{Store, rows, run, text};

/// An idle session, and its newest event when the bridge left it.
pub struct Pooled {
    pub session: SessionId,
    pub key: String,
    pub last_seq: u64,
}

/// A session in which a finished task left something that can start a turn.
#[derive(Clone)]
pub struct WatchedSession {
    pub session: SessionId,
    /// A schedule can repeat, so there is no telling when it is over.
    pub scheduled: bool,
}

impl Store {
    /// The idle sessions with this key, the most recently used first.
    pub async fn pooled(&self, key: String) -> Result<Vec<Pooled>, Failure> {
        let sql = "SELECT * FROM pool WHERE key = ? ORDER BY returned_at DESC LIMIT 64";
        self.read(move |db| rows(db, sql, [key], read_pooled)).await
    }

    pub async fn pool_entry(&self, session: SessionId) -> Result<Option<Pooled>, Failure> {
        let sql = "SELECT * FROM pool WHERE session = ?";
        self.read(move |db| Ok(rows(db, sql, [session.as_str()], read_pooled)?.pop())).await
    }

    pub async fn unpool(&self, session: SessionId) -> Result<(), Failure> {
        self.write(move |db| unpool(db, &session)).await
    }

    /// The titles of this session's tasks that were undone since one of its tasks was last done.
    pub async fn undone(&self, session: SessionId) -> Result<Vec<String>, Failure> {
        self.read(move |db| rows(db, "SELECT title FROM undone WHERE session = ?", [session.as_str()], text))
            .await
    }

    pub async fn watched_sessions(&self) -> Result<Vec<WatchedSession>, Failure> {
        let read = |row: &Row<'_>| Ok(WatchedSession { session: text(row)?, scheduled: row.get(1)? });
        self.read(move |db| rows(db, "SELECT * FROM watched_sessions", [], read)).await
    }

    pub async fn unwatch(&self, session: SessionId) -> Result<(), Failure> {
        self.write(move |db| {
            run(db, "DELETE FROM watched_sessions WHERE session = ?", [session.as_str()]).map(drop)
        })
        .await
    }

    /// The preset of new sessions, if `preset_set` has chosen one.
    pub async fn default_preset(&self) -> Result<Option<String>, Failure> {
        self.read(|db| Ok(rows(db, "SELECT value FROM choices WHERE name = 'preset'", [], text)?.pop())).await
    }

    pub async fn set_default_preset(&self, preset: String) -> Result<(), Failure> {
        self.write_unless_deleted(move |db| {
            run(db, "INSERT OR REPLACE INTO choices VALUES ('preset', ?)", [preset]).map(drop)
        })
        .await
    }
}

pub(super) fn leave(
    db: &Connection,
    SessionEnd { id, last_seq, future }: &SessionEnd,
) -> rusqlite::Result<()> {
    match future {
        SessionFuture::Reused(key) => {
            let values = params![id.as_str(), key, last_seq.cast_signed(), Timestamp::now().as_millisecond()];
            run(db, "INSERT OR REPLACE INTO pool VALUES (?, ?, ?, ?)", values).map(drop)
        }
        SessionFuture::Watched { scheduled } => {
            let sql = "INSERT INTO watched_sessions VALUES (?1, ?2) ON CONFLICT DO UPDATE SET scheduled = scheduled OR ?2";
            run(db, sql, params![id.as_str(), scheduled])?;
            unpool(db, id)
        }
        SessionFuture::Released => unpool(db, id),
    }
}

fn unpool(db: &Connection, session: &SessionId) -> rusqlite::Result<()> {
    run(db, "DELETE FROM pool WHERE session = ?", [session.as_str()]).map(drop)
}

fn read_pooled(row: &Row<'_>) -> rusqlite::Result<Pooled> {
    Ok(Pooled { session: text(row)?, key: row.get(1)?, last_seq: row.get::<_, i64>(2)?.cast_unsigned() })
}
