//! A scripted model and the real Harness and Hermes, for tests, benchmarks and the demo.
//!
//! The kit shares no code with the product, so it can serve as an oracle. Whatever goes wrong in it
//! panics with the cause, and whatever it starts ends when it is dropped.
//!
//! ```no_run
//! use bridge_testkit::{Dsh, Scratch, Step, script};
//!
//! # async fn example() {
//! let scratch = Scratch::new();
//! let project = scratch.project("app");
//! let dsh = Dsh::start(&scratch).await;
//! let remote = dsh.remote().await;
//! let session = remote.create_session(&project).await;
//! remote.run_turn(&session, &script([Step::bash("touch made"), Step::say("Done.")])).await;
//! assert!(project.join("made").exists());
//! # }
//! ```

#![expect(clippy::unwrap_used, clippy::expect_used, reason = "a broken fixture should fail its test at once")]

mod bridge;
mod browser;
pub mod chaos;
mod clashing;
mod corpus;
mod dsh;
mod file_server;
mod hermes;
pub mod install;
mod model;
mod port;
mod process;
mod remote;
mod scratch;
mod wait;

pub use bridge::{Bridge, BridgeBuilder};
pub use browser::Browser;
pub use clashing::ClashingProject;
pub use corpus::{Corpus, Needle, Place};
pub use dsh::Dsh;
pub use file_server::FileServer;
pub use hermes::{Gateway, Hermes, HermesHome, HermesRun};
pub use model::{Model, Step, TITLE, script};
pub use port::free_port;
pub use process::{is_running, processes_of, signal};
pub use remote::{Remote, Stream};
pub use scratch::Scratch;
pub use wait::{eventually, within};
