use std::{io, path::PathBuf};

use serde::{Deserialize, Serialize};

/// Why a sandbox could not be made, widened or used. The command that needed it has not run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This machine cannot make one: bubblewrap is missing, or may not use namespaces.
    #[error("no sandbox can be made: {0}")]
    Unavailable(String),
    /// A path cannot be granted.
    #[error("the path {} cannot be granted: {why}", path.display())]
    Path {
        /// The path, as it was asked for.
        path: PathBuf,
        /// The reason, in words.
        why: String,
    },
    /// A path cannot be granted, since it has a sensitive name.
    #[error("the path {} cannot be granted: {why}", path.display())]
    Sensitive {
        /// The path, as it was asked for.
        path: PathBuf,
        /// The reason, in words.
        why: String,
    },
    /// A host cannot be granted, or was not.
    #[error("the host {host} is refused: {why}")]
    Host {
        /// The host, as it was asked for.
        host: String,
        /// The reason, in words.
        why: String,
    },
    /// One of the sandbox's files or processes failed.
    #[error("the sandbox failed: {0}")]
    Io(String),
}

impl Error {
    pub(crate) fn path(path: impl Into<PathBuf>, why: impl ToString) -> Self {
        Self::Path { path: path.into(), why: why.to_string() }
    }

    pub(crate) fn host(host: impl ToString, why: impl ToString) -> Self {
        Self::Host { host: host.to_string(), why: why.to_string() }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error.to_string())
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(error: rustix::io::Errno) -> Self {
        io::Error::from(error).into()
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
