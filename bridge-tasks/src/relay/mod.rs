//! Relays approvals and questions: drives the state machine of `bridge_approvals` with Harness's requests, its
//! events and the clock.

mod pending;
mod requests;
mod trace;
mod watch;

pub use self::{
    requests::{Answer, Relay},
    watch::Watcher,
};
