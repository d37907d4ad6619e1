//! Lists, counts, reads and searches DeepSeek Harness's session history, straight from its logs.
//!
//! [`History`] is the way in. It keeps a catalogue and an index in a folder of its own, and before each
//! answer takes in whatever any Harness has flushed. The index only narrows the candidates: a search gives
//! what a plain scan of the visible text gives, and a damaged or deleted index costs time and nothing else.
//! Calls block, and may be made from many threads.
//!
//! [`Figures`] and [`Digest`] fold events from any source, so a live session is counted like a stored one.
//!
//! ```
//! use bridge_sessions::{History, Query, Scope};
//!
//! let home = tempfile::tempdir()?;
//! let folder = home.path().join("sessions/--app--/s1");
//! std::fs::create_dir_all(&folder)?;
//! std::fs::write(folder.join("session.v4.jsonl"), concat!(
//!     r#"{"type":"session","version":4,"id":"s1","createdAt":1,"cwd":"/app"}"#, "\n",
//!     r#"{"type":"session/title","seq":0,"time":2,"data":{"title":"修复登录API"}}"#, "\n",
//! ))?;
//!
//! let history = History::new(home.path().join("sessions"), home.path().join("index"));
//! let found = history.search(&Query::literal("录api")?, &Scope::default(), 0..20);
//! assert_eq!(found.hits[0].session.header.id.as_str(), "s1");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod catalogue;
mod digest;
mod error;
mod expected;
mod figures;
mod history;
mod index;
mod log;
mod matcher;
mod search;
mod session;
mod summary;
mod transcript;
mod view;
mod visible;
mod watch;

pub use digest::{Call, Digest};
pub use error::Error;
pub use figures::Figures;
pub use history::{History, Listing, Totals};
pub use log::Header;
pub use search::{Found, Hit, Query};
pub use summary::Summary;
pub use transcript::{Filter, Transcript, Window};
pub use view::Scope;
pub use visible::Part;
