//! Why a call to Harness failed.

use std::path::PathBuf;

use super::Unavailable;
use crate::SessionId;

/// The result of a call to Harness.
pub type Result<T> = std::result::Result<T, HarnessError>;

/// Why a call to Harness failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HarnessError {
    /// It could not be installed, started, reached or logged in to, or it lacks the plugin.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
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
