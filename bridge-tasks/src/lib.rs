//! The durable task queue: every run of Harness goes through here.
//!
//! `bridge_queue` decides what happens to a task, and this crate does it. [`Tasks`] has a part for each kind of
//! call. Behind those, `runner` takes the steps of each started task, `journal` commits each change together with
//! its event, and `relay` carries approvals and questions.

mod answers;
mod apply;
mod blocking;
mod bounds;
mod changes;
mod check_paths;
mod check_script;
mod checked_work;
mod clock;
mod controls;
mod failures;
mod folder_lock;
mod intake;
mod journal;
mod live_queue;
mod locks;
mod policies;
mod pool;
mod prompt;
mod reader;
mod relay;
mod report;
mod request_limits;
mod retry;
mod runner;
mod sandboxes;
mod session_watchers;
mod settings;
mod snapshots;
mod step_error;
mod store;
mod tasks;
mod upkeep;
mod webhooks;
mod workers;
mod worktrees;
mod write_access;

pub use answers::{Answered, Answers};
pub use apply::{Applier, ChangeOutcome, Landed};
pub use blocking::{blocking, with_harness_timeout};
pub use bridge_queue::{conflict_failure, merge_check_failure};
pub use changes::TaskChanges;
pub use controls::Controls;
pub use failures::{history_failure, jail_failure, sandbox_failure};
pub use intake::{Accepted, Intake};
pub use journal::AUDIT_LOG;
pub use policies::Policies;
pub use pool::{choose_model, choose_preset};
pub use reader::{Listing, Load, Reader, Wait, Waited};
pub use retry::Retrier;
pub use settings::{Settings, Webhook};
pub use store::TaskFilter;
pub use tasks::Tasks;
