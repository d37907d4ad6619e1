use bridge_core::SessionId;

/// Why a session cannot be read, or a query cannot be run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No log has this id.
    #[error("no session {0}")]
    NotFound(SessionId),
    /// A newer Harness wrote the log, in this format.
    #[error("session {0} has the newer format {1}")]
    NewerFormat(SessionId, u32),
    /// The log cannot be opened, or has no header.
    #[error("cannot read session {0}: {1}")]
    Unreadable(SessionId, String),
    /// The query is empty, too large, or not a regular expression.
    #[error("invalid query {query}: {why}")]
    InvalidQuery {
        /// The query.
        query: String,
        /// What is wrong with it.
        why: String,
    },
}

/// Why a log is left out of the history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SkipReason {
    NewerFormat(u32),
    Unreadable(String),
    Io(std::io::ErrorKind),
}

impl SkipReason {
    pub(crate) fn into_error(self, id: SessionId) -> Error {
        match self {
            Self::NewerFormat(version) => Error::NewerFormat(id, version),
            Self::Unreadable(why) => Error::Unreadable(id, why),
            Self::Io(kind) => Error::Unreadable(id, kind.to_string()),
        }
    }
}

impl From<std::io::Error> for SkipReason {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error.kind())
    }
}
