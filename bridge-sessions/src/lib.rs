#![doc = include_str!("../README.md")]

mod catalogue;
mod error;
mod expected;
mod history;
mod index;
mod log;
mod search;
mod session;
mod summary;
mod transcript;
mod view;
mod visible;
mod watch;

pub use error::Error;
pub use history::{History, Listing};
pub use log::Header;
pub use search::{Found, Hit, Query, Words};
pub use summary::Summary;
pub use transcript::{Filter, Transcript, Window};
pub use view::Scope;
pub use visible::Part;
