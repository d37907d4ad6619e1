//! What the bridge asks of a running Harness, free of its wire format.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::{ErrorCode, Event, Failure, InboxItem, ModelId, SandboxMode, SessionId};

/// The result of a call to Harness.
pub type Result<T> = std::result::Result<T, HarnessError>;

/// A Harness, managed or attached.
///
/// Every call first waits while Harness is starting or the connection is being restored. If Harness
/// cannot be had, it fails with [`HarnessError::Unavailable`], and the next call tries afresh.
#[async_trait]
pub trait Harness: Send + Sync {
    /// Its state now. Never waits.
    fn status(&self) -> HarnessStatus;

    /// What a sandbox must know of this Harness.
    async fn agent_needs(&self) -> Result<AgentNeeds>;

    /// The agent presets.
    async fn presets(&self) -> Result<Presets>;

    /// The models that can be selected.
    async fn models(&self) -> Result<Models>;

    /// Makes a blank session in `cwd`, at Harness's default tier.
    async fn create_session(&self, cwd: &Path, preset: Option<&str>) -> Result<SessionId>;

    /// A session's present state, live or stored.
    async fn inspect(&self, session: &SessionId) -> Result<SessionState>;

    /// Loads the session and follows it. With `after`, the backlog holds every event with a greater
    /// `seq`; without, it is empty.
    async fn follow(&self, session: &SessionId, after: Option<u64>) -> Result<Following>;

    /// Sets the session's tier from its next tool call on.
    async fn set_sandbox(&self, session: &SessionId, mode: SandboxMode) -> Result<()>;

    /// Sets the session's model, and leaves the user's default model as it was.
    async fn select_model(&self, session: &SessionId, model: &ModelId) -> Result<()>;

    /// Sets the preset of a session that has had no turn.
    async fn select_preset(&self, session: &SessionId, preset: &str) -> Result<()>;

    /// Sets the session's title and returns it as Harness stored it.
    async fn rename(&self, session: &SessionId, title: &str) -> Result<String>;

    /// The names of the tools that an agent with this preset has.
    async fn tool_names(&self, preset: &str) -> Result<Vec<String>>;

    /// Puts the session in the workspace of `path`, its real folder, and returns the workspace's id.
    async fn attach(&self, session: &SessionId, path: &Path) -> Result<String>;

    /// Sends a prompt, once: Harness can run a repeated `request_id` twice.
    async fn prompt(
        &self,
        session: &SessionId,
        request_id: &str,
        text: &str,
        delivery: Delivery,
    ) -> Result<()>;

    /// Takes a waiting message back. Returns false if it no longer waits.
    async fn withdraw(&self, session: &SessionId, item_id: &str) -> Result<bool>;

    /// Stops the session's running turn, if there is one.
    async fn cancel(&self, session: &SessionId) -> Result<()>;

    /// The session's background commands that still run.
    async fn jobs(&self, session: &SessionId) -> Result<Vec<Job>>;

    /// Stops a background command. Harness then starts a turn to tell the agent.
    async fn kill_job(&self, session: &SessionId, job_id: &str) -> Result<()>;

    /// The session's sub-agents that are at work, or that wait for sub-agents of their own.
    async fn busy_subagents(&self, session: &SessionId) -> Result<Vec<SessionId>>;

    /// Stops a sub-agent, and those that it started. Harness then starts a turn to tell the parent.
    async fn interrupt_subagent(&self, parent: &SessionId, child: &SessionId) -> Result<()>;

    /// The approvals and questions of all sessions. The stream lasts over reconnects and restarts, and
    /// first gives those that are pending.
    fn requests(&self) -> BoxStream<'static, RequestEvent>;

    /// Answers a request. Success means only that Harness took the answer: another client may have been
    /// first, which the session's events tell.
    async fn answer(&self, request_id: &str, answer: &Answer) -> Result<()>;

    /// Whether it holds this session in memory. Never waits.
    fn is_loaded(&self, session: &SessionId) -> bool;

    /// How many agents it holds in memory, if [`recycle`](Self::recycle) can free them. Never waits.
    fn loaded_agents(&self) -> Option<usize>;

    /// Restarts it, unless a turn is running. Returns whether it did.
    async fn recycle(&self) -> Result<bool>;
}

/// Why a call to Harness failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HarnessError {
    /// It could not be installed, started, reached or logged in to, or it lacks the plugin.
    #[error(transparent)]
    Unavailable(Failure),
    /// The connection broke during the call, which may or may not have taken effect.
    #[error("the connection to Harness was lost: {0}")]
    Disconnected(String),
    /// There is no such session.
    #[error("Harness has no session {0}")]
    SessionNotFound(SessionId),
    /// The session is in this home, which is not the one that Harness runs on.
    #[error("the session {0} is in the home {home}", home = .1.display())]
    SessionInOtherHome(SessionId, PathBuf),
    /// Another Harness process has the session loaded.
    #[error("another Harness process holds the session {0}")]
    SessionHeld(SessionId),
    /// The session has had a turn, so its preset cannot change.
    #[error("the session {0} has already had a turn")]
    SessionNotBlank(SessionId),
    /// Harness does not take the title, for this reason.
    #[error("invalid title: {0}")]
    InvalidTitle(String),
    /// Harness said no, or said something that this version cannot read.
    #[error("Harness refused {call}: {message}")]
    Refused {
        /// The method that was called.
        call: String,
        /// Harness's code, such as `agent-preset/not-found`.
        code: String,
        /// Harness's words.
        message: String,
    },
}

impl From<HarnessError> for Failure {
    fn from(error: HarnessError) -> Self {
        match error {
            HarnessError::Unavailable(failure) => failure,
            HarnessError::Disconnected(cause) => Self::new(
                ErrorCode::HarnessDisconnected,
                "lost the connection",
                "Harness",
                cause,
                "try again",
            ),
            HarnessError::SessionNotFound(id) => Self::new(
                ErrorCode::SessionNotFound,
                "unknown session",
                id,
                "Harness has no such session",
                "check the id, or leave sessionId out",
            ),
            HarnessError::SessionInOtherHome(id, home) => Self::new(
                ErrorCode::SessionReadOnly,
                "the session can be read but not continued",
                id,
                format_args!("it is in {}, and the bridge's Harness runs on another home", home.display()),
                "read it with session_log, and start a task without sessionId",
            ),
            HarnessError::SessionHeld(id) => Self::new(
                ErrorCode::SessionHeld,
                "session in use",
                id,
                "another dsh process has it loaded",
                "stop that dsh, or attach the bridge to it with harness.url",
            ),
            HarnessError::SessionNotBlank(id) => Self::new(
                ErrorCode::SessionNotBlank,
                "cannot change the preset of",
                id,
                "it has already had a turn",
                "start a task with that preset instead",
            ),
            HarnessError::InvalidTitle(why) => {
                Self::new(ErrorCode::InvalidArgument, "invalid argument", "title", why, "give a few words")
            }
            HarnessError::Refused { call, code, message } => Self::new(
                ErrorCode::HarnessRefused,
                "Harness refused",
                call,
                format_args!("{code}: {message}"),
                "see Harness's log",
            ),
        }
    }
}

/// How the bridge stands with Harness.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HarnessStatus {
    /// Whether it can be used.
    pub state: HarnessState,
    /// Its version, once known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Who started it.
    pub mode: HarnessMode,
    /// Its process. When attached, that is whoever listens on its port, if on this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// Why it is down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Why it is another program, or runs on another home, than the user's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// Whether Harness can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HarnessState {
    /// The makers' package is being installed.
    Installing,
    /// It is being started, or connected to.
    Starting,
    /// It takes calls.
    Ready,
    /// The last attempt failed, or it was stopped.
    Down,
}

/// Who started Harness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HarnessMode {
    /// The bridge.
    Managed,
    /// Someone else.
    Attached,
}

/// What a sandbox must know of the Harness whose agents work in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentNeeds {
    /// What Harness runs and reads for every agent: its runtime, and the user's skills and instructions.
    pub files: Vec<PathBuf>,
    /// Harness's own port, which no agent may reach.
    pub port: Option<u16>,
}

/// Harness's agent presets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Presets {
    /// The id of the one that a new session gets.
    pub default: String,
    /// All of them.
    pub presets: Vec<Preset>,
}

/// A set of tools and instructions for the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preset {
    /// What a task names.
    pub id: String,
    /// Its display name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

/// Harness's models.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Models {
    /// The one that a new session gets.
    pub default: ModelId,
    /// Those that can be selected. Empty when no provider has an API key.
    pub available: Vec<ModelId>,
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

/// When the agent gets a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// In a turn of its own.
    NewTurn,
    /// At the next step of the running turn. With none running, it starts one.
    Steer,
}

/// A background command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// Harness's id for it.
    pub id: String,
    /// Its command line.
    pub command: String,
}

/// A change in what agents wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RequestEvent {
    /// An agent waits for an answer. After a reconnect, a request that is still pending is opened again
    /// under the same id.
    Opened(Request),
    /// The request with this id was answered by another client, or its turn was cancelled.
    Closed(String),
    /// The connection was lost. Requests that are not opened again after this are gone.
    Reset,
}

/// Something that blocks an agent until it is answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The id to answer. It is not the id of the `approval/asked` event.
    pub id: String,
    /// The session that asks.
    pub session: SessionId,
    /// What it asks.
    pub ask: Ask,
}

/// What a [`Request`] asks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ask {
    /// Leave to run one tool call.
    Approval {
        /// The tool.
        tool_name: String,
        /// Joins it to the call in the session's events.
        call_id: Option<String>,
        /// The agent's reason, in Harness's words.
        reason: Option<String>,
    },
    /// Answers from the user.
    Questions(Vec<Question>),
}

/// One question of the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    /// What its answer must name.
    pub id: String,
    /// Its text.
    pub question: String,
    /// A short heading.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// Longer material that it is about, such as a plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The choices offered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<Choice>,
    /// Whether several may be chosen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub multi_select: bool,
}

/// A choice that a [`Question`] offers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// What an answer selects.
    pub label: String,
    /// What it means.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Run this one call.
    AllowOnce,
    /// Do not run it.
    Reject,
    /// Replies to the questions.
    Replies(Vec<Reply>),
    /// No reply to the questions will come; the agent is told this reason.
    Decline(String),
}

/// The reply to one [`Question`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline, description = "")]
pub struct Reply {
    /// The question's id.
    pub id: String,
    /// Labels of the chosen options.
    #[serde(default)]
    pub selected: Vec<String>,
    /// Free text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custom: Option<String>,
}
