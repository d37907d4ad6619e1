//! The journal's events, and which of them each webhook has yet to get.

use bridge_api::{Event, Failure};
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};
use serde::Serialize;

use super::database::{Store, rows, run, to_json};

/// An event, and the webhooks that are to get it.
pub struct NewEvent {
    pub event: Event,
    pub urls: Vec<String>,
    /// When it is no longer worth telling them.
    pub stale_at: Timestamp,
}

/// One event for one webhook.
pub struct Delivery {
    number: i64,
    /// The same at every try and after a restart, so that the receiver can drop a repeat.
    pub event_id: String,
    pub body: String,
}

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    event: &'a Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    event_id: Option<&'a str>,
}

impl Store {
    /// The oldest event that this webhook has yet to get.
    pub async fn next_delivery(&self, url: String) -> Result<Option<Delivery>, Failure> {
        let sql = "SELECT number, id, body FROM deliveries JOIN events ON number = event
            WHERE url = ? AND stale_at > ? ORDER BY event LIMIT 1";
        let read =
            |row: &Row<'_>| Ok(Delivery { number: row.get(0)?, event_id: row.get(1)?, body: row.get(2)? });
        self.read(move |db| Ok(rows(db, sql, params![url, Timestamp::now().as_millisecond()], read)?.pop()))
            .await
    }

    pub async fn mark_delivered(&self, url: String, delivery: Delivery) -> Result<(), Failure> {
        let sql = "DELETE FROM deliveries WHERE url = ? AND event = ?";
        self.write(move |db| run(db, sql, params![url, delivery.number]).map(drop)).await
    }
}

/// Adds an event, unless one with its id is there already.
pub(super) fn append(db: &Connection, NewEvent { event, urls, stale_at }: &NewEvent) -> rusqlite::Result<()> {
    let id = event.id();
    let body = to_json(&Body { event, event_id: id.as_deref() })?;
    let sql = "INSERT OR IGNORE INTO events (at, id, body) VALUES (?, ?, ?)";
    if run(db, sql, params![Timestamp::now().as_millisecond(), id, body])? > 0 {
        let number = db.last_insert_rowid();
        for url in urls {
            run(
                db,
                "INSERT OR IGNORE INTO deliveries VALUES (?, ?, ?)",
                params![url, number, stale_at.as_millisecond()],
            )?;
        }
    }
    Ok(())
}
