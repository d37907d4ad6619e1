//! Sessions: making, reading and setting them up.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures::stream::BoxStream;

use super::Result;
use crate::{Event, InboxItem, ModelId, SandboxMode, SessionId};

/// Makes sessions, reads them and changes their settings.
#[async_trait]
pub trait Sessions: Send + Sync {
    /// Makes a blank session in `cwd`, at Harness's default tier.
    async fn create_session(&self, cwd: &Path, preset: Option<&str>) -> Result<SessionId>;

    /// A session's present state, live or stored.
    async fn inspect(&self, session: &SessionId) -> Result<SessionState>;

    /// Loads the session and follows it. With `after`, the backlog holds every event with a greater
    /// `seq`; without, it is empty.
    async fn follow(&self, session: &SessionId, after: Option<u64>) -> Result<Following>;

    /// Sets the session's tier from its next tool call on.
    async fn set_sandbox(&self, session: &SessionId, mode: SandboxMode) -> Result<()>;

    /// Sets the session's model and its reasoning effort, and leaves the user's default model as it was.
    async fn select_model(&self, session: &SessionId, model: &ModelId, effort: Option<&str>) -> Result<()>;

    /// Sets the preset of a session that has had no turn.
    async fn select_preset(&self, session: &SessionId, preset: &str) -> Result<()>;

    /// Sets the session's title and returns it as Harness stored it.
    async fn rename(&self, session: &SessionId, title: &str) -> Result<String>;

    /// Puts the session in the workspace of `path`, its real folder, and returns the workspace's id.
    async fn attach(&self, session: &SessionId, path: &Path) -> Result<String>;

    /// Whether Harness holds this session in memory. Never waits.
    fn is_loaded(&self, session: &SessionId) -> bool;
}

/// A session at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionState {
    /// The folder that it was made in, as given then. Its sandbox is rooted there.
    pub cwd: PathBuf,
    /// Where its commands run now: the agent can move away from `cwd`.
    pub working_dir: PathBuf,
    /// Its real tier; `None` if that is not one that this version knows.
    pub sandbox: Option<SandboxMode>,
    /// Its agent preset.
    pub preset: Option<String>,
    /// The model of its next turn, if it has selected or used one.
    pub model: Option<ModelId>,
    /// The size of its newest request to the model, in tokens.
    pub context_tokens: u64,
    /// The `seq` of its newest event.
    pub last_seq: u64,
    /// Whether a turn is running.
    pub turn_open: bool,
    /// The messages that wait for a turn or a step.
    pub inbox: Vec<InboxItem>,
}

/// A session's state and its events from a chosen point on, with no gap and no repeat.
pub struct Following {
    /// The state after the last event of `backlog`.
    pub state: SessionState,
    /// The events that had happened.
    pub backlog: Vec<Event>,
    /// Those that happen later. It ends when the connection does: follow again to go on. A Harness that
    /// crashed may have lost its newest events and reused their numbers, so refold from a point that is
    /// known to be on disk.
    pub live: BoxStream<'static, Event>,
}
