//! The database. All SQL is here.

mod database;
mod events;
mod expiry;
mod listing;
mod sessions;
mod tasks;

pub use self::{
    database::Store,
    events::{Delivery, NewEvent},
    listing::TaskFilter,
    sessions::{Pooled, WatchedSession},
    tasks::{Idempotency, Prompt},
};
