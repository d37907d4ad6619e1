//! Why there is no Harness to call.

use std::{fmt, path::PathBuf};

/// Why Harness could not be found, installed, started, reached or used. None holds a token or a cookie.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// The client was stopped.
    #[error("the client of Harness was stopped")]
    Stopped,
    /// The link is not an `http` URL. It is not quoted, since it may hold a token.
    #[error("the link to Harness is not an http URL")]
    BadLink,
    /// The attached Harness at this origin accepts neither the link nor a stored cookie.
    #[error("Harness at {0} does not accept the link")]
    LoginRefused(String),
    /// The attached Harness does not answer. This is the one cause that may pass by itself.
    #[error("cannot reach Harness at {origin}: {cause}")]
    Unreachable {
        /// Its scheme, host and port.
        origin: String,
        /// The shell command that starts it with the plugin.
        start_command: String,
        /// What the connection met.
        cause: String,
    },
    /// The attached Harness was started without the plugin, or with that of another client.
    #[error("Harness at {origin} lacks the plugin")]
    PluginMissing {
        /// Its scheme, host and port.
        origin: String,
        /// The shell command that starts it with the plugin.
        start_command: String,
    },
    /// The plugin cannot confine this Harness's agents.
    #[error("cannot confine the agents of Harness at {instance}: {fault}")]
    CannotConfine {
        /// Which Harness.
        instance: Instance,
        /// What the plugin found.
        fault: String,
        /// A version that it can confine.
        tested: &'static str,
    },
    /// Harness is too old.
    #[error("Harness at {instance} is version {version}, and {needed} or later is needed")]
    TooOld {
        /// Which Harness.
        instance: Instance,
        /// Its version.
        version: String,
        /// The oldest version that will do.
        needed: &'static str,
    },
    /// The program that was named does not exist, or cannot be run.
    #[error("no such executable: {}", .0.display())]
    NoSuchProgram(PathBuf),
    /// No program was named, `dsh` is not on `PATH`, and none may be installed.
    #[error("dsh is not on PATH")]
    NotOnPath,
    /// This `dsh` is some other program, and none may be installed.
    #[error("{} tells no version of Harness", .0.display())]
    NotHarness(PathBuf),
    /// This package cannot be installed without Python.
    #[error("cannot install {0}: python3 is not on PATH")]
    PythonMissing(String),
    /// Python could not make a virtual environment.
    #[error("cannot install {package}: python3 -m venv failed: {output}")]
    VenvFailed {
        /// The package, with its version.
        package: String,
        /// The end of what Python printed.
        output: String,
    },
    /// Pip could not install Harness.
    #[error("cannot install {package}: pip failed: {output}")]
    PipFailed {
        /// The package, with its version.
        package: String,
        /// The end of what pip printed.
        output: String,
    },
    /// The program exited, or did not get ready.
    #[error("Harness at {} did not start: {cause}", program.display())]
    StartFailed {
        /// The program.
        program: PathBuf,
        /// The version that it printed.
        version: Option<String>,
        /// If that version is untested, one to try instead.
        try_version: Option<&'static str>,
        /// What happened, with the end of its output.
        cause: String,
        /// The file with all of its output.
        log: PathBuf,
    },
    /// Something in the state folder cannot be written.
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable {
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        cause: String,
    },
    /// Asking a program for its version takes a temporary folder, and none can be made.
    #[error("cannot make a temporary folder for {}: {cause}", program.display())]
    NoTempFolder {
        /// The program.
        program: PathBuf,
        /// The system's error.
        cause: String,
    },
}

/// Which Harness an error is about. It displays as its path or origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Instance {
    /// A program that was found, and not started.
    Found(PathBuf),
    /// A program that this client started.
    Started(PathBuf),
    /// One that someone else runs.
    Attached {
        /// Its scheme, host and port.
        origin: String,
        /// The shell command that starts it with the plugin.
        start_command: String,
    },
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Found(program) | Self::Started(program) => program.display().fmt(f),
            Self::Attached { origin, .. } => origin.fmt(f),
        }
    }
}
