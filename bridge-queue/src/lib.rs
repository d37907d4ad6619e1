//! The states of tasks, and what to do next for each. There is no I/O, clock or async code here.
//!
//! A [`Queue`] holds every unfinished task. Its owner tells it what happens, with the time, and does what it asks:
//!
//! - [`Queue::take_effects`] names the tasks that have something to do.
//! - For each, [`Queue::next_step`] gives a [`Step`], and [`Queue::apply`] takes the [`Input`] that came of it.
//! - The last step is [`Step::Commit`]. Once that is stored, [`Queue::remove`] frees the task's folder.
//!
//! Only a [`Record`] has to outlast a restart. All else is read from the session's events again, so a cut socket,
//! a crash of Harness and a crash of the bridge are recovered from in one way.
//!
//! ```
//! use bridge_queue::{Effect, Now, Queue, Record, Retry, Settings, Spec, Step, Task};
//!
//! let approval_timeout = std::time::Duration::from_secs(300);
//! let prices = bridge_core::Prices::default();
//! let mut queue = Queue::new(Settings { max_agents: 8, worktrees: "/state/worktrees".into(), approval_timeout, prices });
//! let now = Now::default();
//! for id in ["first", "second"] {
//!     let task = Task::new(id.into(), "Fix it".into(), now.wall, Spec::new("/app".into()));
//!     queue.add([Record::queued(task)], now);
//! }
//! // Both write in one folder, so only the first starts.
//! assert_eq!(queue.take_effects(), [Effect::Wake("first".into())]);
//! assert!(matches!(queue.next_step(&"first".into(), now), Some(Step::PrepareFolder)));
//! ```

mod attempt;
mod ending;
mod plans;
mod queue;
mod record;
mod result;
mod schedule;
mod settings;
mod state;
mod step;
mod time;
mod turns;
mod verdict;

pub use attempt::no_price;
pub use queue::{Admission, Effect, FolderInUse, Queue, TaskSubagents, WriteGrant};
pub use record::{
    Binding, Budget, Changes, Checkpoint, End, Record, Retry, Spec, Stage, Task, worktree_owner,
};
pub use result::{Omitted, TaskResult, ToolUse};
pub use settings::Settings;
pub use step::{
    Compare, Ending, Evidence, Input, Landing, Message, RefusedHost, SessionEnd, SessionFuture, SessionView,
    Step,
};
pub use time::Now;
pub use turns::reconfigures;
pub use verdict::{conflict_failure, merge_check_failure, missing_api_key, setup_failure};
