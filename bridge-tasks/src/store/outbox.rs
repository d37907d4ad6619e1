//! Events that wait for a webhook's receiver.

use bridge_core::Failure;
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};

use super::{Store, run};
use crate::webhooks::Letter;

impl Store {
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
}

pub(super) fn post(db: &Connection, letters: &[Letter]) -> rusqlite::Result<()> {
    let sql = "INSERT OR IGNORE INTO outbox (url, event_id, body, stale_at) VALUES (?, ?, ?, ?)";
    letters
        .iter()
        .try_for_each(|it| run(db, sql, params![it.url, it.event_id, it.body, it.stale_at.as_millisecond()]))
}
