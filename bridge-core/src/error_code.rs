//! The stable names of everything that can go wrong.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage, VariantArray};

/// What went wrong, for programs to match on. It is spelled in kebab case, such as `check-failed`.
///
/// Tasks are stored with their code, so a released one is never renamed or removed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumMessage, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorCode {
    // A call
    /// An argument that needs words is blank.
    EmptyArgument,
    /// An argument has the wrong type or value.
    InvalidArgument,
    /// A required argument is absent.
    MissingArgument,
    /// A tool that acts was given an argument that it does not have.
    UnknownArgument,
    /// The bridge has no tool of that name.
    UnknownTool,
    /// A request or an argument is past its limit.
    TooLarge,
    /// The request's body did not arrive whole, or not in time.
    IncompleteRequest,
    /// A line on standard input is not a JSON-RPC message.
    InvalidRequest,
    /// The bridge has a bug.
    Internal,

    // Access
    /// The token is missing or wrong.
    Unauthorized,
    /// The `Host` header names a host that is not allowed.
    HostNotAllowed,
    /// The request comes from a web page whose origin is not allowed.
    OriginNotAllowed,
    /// The caller is a process of the agent itself.
    OwnAgent,
    /// The caller cannot be told apart from the agent's processes.
    PeerUnknown,

    // Sending and steering a task
    /// Too many tasks are unfinished.
    QueueFull,
    /// The `idempotencyKey` was used with other arguments.
    IdempotencyConflict,
    /// The task never existed, or has expired.
    TaskNotFound,
    /// The task cannot be steered, since it is not running.
    NotRunning,
    /// The call needs a task that has ended; or, as a task's end, its agent says that it did not finish.
    NotFinished,
    /// The worktree has changed since its checks passed.
    ChecksStale,
    /// The task's checks fail once its changes are merged with the project as it is now.
    MergeCheckFailed,
    /// A command of the task's `setup` failed.
    SetupFailed,
    /// The task's changes cannot be made a commit or a branch.
    CannotCommit,
    /// The task cannot be run again.
    CannotRetry,
    /// The task ended before it could be cancelled.
    AlreadyFinished,
    /// Another task is using the folder.
    Busy,
    /// The task store or the audit log cannot be read or written.
    StoreFailed,

    // How a task ends
    /// `task_cancel` stopped it.
    Cancelled,
    /// Someone stopped its turn in Harness.
    StoppedInHarness,
    /// It reached `timeoutMs`, `maxSteps` or `maxTokens`.
    BudgetSpent,
    /// One of its checks failed.
    CheckFailed,
    /// A task in its `after` did not succeed, or was undone.
    DependencyFailed,
    /// Its agent left a sub-agent or a goal unfinished.
    Unfinished,
    /// The model gave no answer.
    EmptyTurn,
    /// The model reached its output limit.
    AnswerCut,
    /// Harness stopped again after the task's last resume.
    Interrupted,
    /// Its turn ended in some other way, or never began.
    TurnFailed,
    /// The model's provider failed.
    ProviderError,
    /// Harness has no API key for the model.
    MissingApiKey,
    /// Its folder now leads elsewhere.
    FolderMoved,
    /// Its folder was deleted while it ran.
    FolderGone,
    /// Harness cannot write its session, since the disk is full.
    HarnessDiskFull,

    // Approvals and questions
    /// The request was answered elsewhere, withdrawn or timed out.
    NotPending,
    /// Harness has not shown that it took the answer or message.
    Unconfirmed,
    /// An approval was answered as a question, or the other way round.
    WrongKind,
    /// Another session made the request.
    WrongSession,
    /// The answers do not fit the questions.
    InvalidAnswer,

    // The sandbox
    /// This machine cannot make a sandbox.
    NoSandbox,
    /// The task's sandbox cannot be used.
    SandboxFailed,
    /// Harness did not apply the tier.
    SandboxNotSet,
    /// The tier is wider than the bridge allows.
    SandboxTooWide,
    /// A path in `read` cannot be opened to a task.
    PathNotGrantable,
    /// A host in `hosts` cannot be opened to a task.
    HostNotGrantable,

    // A task's changes
    /// Later edits conflict with the changes, so nothing was written.
    Conflicts,
    /// The task has no worktree of its own to apply.
    NotAWorktree,
    /// The worktree was applied, discarded or deleted.
    WorktreeGone,
    /// The task has no usable snapshot.
    NoSnapshot,
    /// The folder is past the limits of a snapshot.
    FolderTooLarge,
    /// Git is not installed.
    GitMissing,

    // Sessions
    /// No session has that id.
    SessionNotFound,
    /// The session's folder, tier or preset is not the task's.
    SessionMismatch,
    /// Another Harness process has the session loaded.
    SessionHeld,
    /// The session is in another Harness home, so it can only be read.
    SessionReadOnly,
    /// The session has had a turn, so its preset is fixed.
    SessionNotBlank,
    /// No session was named, and no task has run lately.
    NoSession,
    /// A session joins only the workspace of its own folder.
    WrongFolder,
    /// Harness does not offer the model.
    UnknownModel,
    /// Harness does not have the preset.
    UnknownPreset,
    /// The search is empty, too large, or not a regular expression.
    InvalidQuery,
    /// A newer Harness wrote the session's log.
    NewerFormat,
    /// The session's log cannot be read.
    UnreadableLog,

    // Files
    /// Nothing has that path.
    NotFound,
    /// A folder is needed.
    NotAFolder,
    /// A regular file is needed.
    NotAFile,
    /// The file is binary, or in an unknown encoding.
    NotText,
    /// The path may not be written.
    NotWritable,
    /// The file to be created exists.
    AlreadyExists,
    /// The path leads outside the open folders.
    OutsideRoots,
    /// The path is in or around a protected folder.
    ProtectedFolder,
    /// Files of that name hold secrets.
    SensitiveName,
    /// The path goes through a link that dangles, loops or has just changed.
    BadLink,
    /// The path cannot be used as it is spelled.
    InvalidPath,
    /// A glob cannot be parsed.
    InvalidGlob,
    /// The position lies past the end of the file or line.
    PastTheEnd,
    /// The user may not do that to the path.
    PermissionDenied,
    /// The system refused work on a project's files.
    IoError,

    // Harness
    /// Harness is not ready yet.
    HarnessStarting,
    /// Harness is not running.
    HarnessDown,
    /// The bridge has been stopped.
    HarnessStopped,
    /// The connection to Harness broke.
    HarnessDisconnected,
    /// Harness refused a call.
    HarnessRefused,
    /// The attached Harness does not answer.
    HarnessUnreachable,
    /// The attached Harness does not accept the link.
    HarnessLogin,
    /// The link to Harness cannot be parsed.
    HarnessBadLink,
    /// The Harness program cannot be found.
    HarnessNotFound,
    /// Harness did not start.
    HarnessStartFailed,
    /// Harness is older than the bridge needs.
    HarnessTooOld,
    /// The bridge's folder for Harness cannot be written.
    HarnessStateDir,
    /// Harness lacks the bridge's plugin, or the plugin cannot confine it.
    PluginNeeded,
    /// No temporary folder can be made.
    NoTempFolder,
    /// Python is needed to install Harness.
    PythonMissing,
    /// Python could not make an environment for Harness.
    VenvFailed,
    /// Pip could not install Harness.
    PipFailed,

    // The command line and the server
    /// A setting is unknown or has a wrong value.
    InvalidSettings,
    /// A file or standard input cannot be read as text.
    InvalidInput,
    /// The home folder is not known.
    NoHome,
    /// A server already uses the state folder.
    AlreadyRunning,
    /// Another program listens on the port.
    PortInUse,
    /// The address cannot be listened on.
    CannotListen,
    /// Hermes needs a fixed port, and none is set.
    NoPort,
    /// The server did not come up.
    ServerNotStarted,
    /// The server did not stop in time.
    NotStopped,
    /// The server did not answer.
    NoReply,
    /// Hermes's settings file cannot be edited safely.
    HermesConfig,
    /// A setting of the Node plugin cannot be carried over.
    NotCarriedOver,
    /// The system refused work on the bridge's own files.
    Io,

    // Only in stored tasks
    /// Version 0.1.0 could not confine a check.
    CheckRefused,
    /// Version 0.1.0 found an older Harness using the same home.
    HarnessHomeInUse,
}

impl ErrorCode {
    /// Every code.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// What it means, in a sentence.
    pub fn meaning(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_shown_as_it_is_sent() {
        for code in ErrorCode::ALL {
            assert_eq!(serde_json::json!(code), code.to_string());
        }
        assert_eq!(ErrorCode::NotAWorktree.to_string(), "not-a-worktree");
    }
}
