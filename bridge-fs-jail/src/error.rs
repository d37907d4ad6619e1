use std::{io, path::PathBuf};

/// A path that was refused, or could not be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {} ({}; {})", kind.what(), path.display(), kind.why(), kind.fix())]
pub struct JailError {
    /// What is wrong with it.
    pub kind: ErrorKind,
    /// The path, as it was asked for.
    pub path: PathBuf,
}

/// Why a path was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Nothing has that name.
    NotFound,
    /// A folder was needed.
    NotAFolder,
    /// It lies outside every root.
    OutsideRoots,
    /// It is the home folder, or holds it.
    TooWide,
    /// It holds this protected path.
    HoldsProtected(PathBuf),
    /// It lies in this protected folder.
    Protected(PathBuf),
    /// The system said no.
    Io(String),
}

impl ErrorKind {
    /// A stable name for programs to match on.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotFound => "not-found",
            Self::NotAFolder => "not-a-folder",
            Self::OutsideRoots => "outside-roots",
            Self::TooWide | Self::HoldsProtected(_) | Self::Protected(_) => "protected-folder",
            Self::Io(_) => "io-error",
        }
    }

    /// The start of a message.
    pub fn what(&self) -> &'static str {
        match self {
            Self::NotFound => "no such path",
            Self::NotAFolder | Self::Io(_) => "cannot use",
            _ => "path refused",
        }
    }

    /// The cause.
    pub fn why(&self) -> String {
        match self {
            Self::NotFound => "it does not exist".into(),
            Self::NotAFolder => "it is not a folder".into(),
            Self::OutsideRoots => "it is outside workspaceRoots".into(),
            Self::TooWide => "an agent there could change all of the home folder".into(),
            Self::HoldsProtected(path) => format!("it holds the protected {}", path.display()),
            Self::Protected(path) => format!("it lies in the protected {}", path.display()),
            Self::Io(cause) => cause.clone(),
        }
    }

    /// The next step.
    pub fn fix(&self) -> &'static str {
        match self {
            Self::NotFound => "check the path, or create it first",
            Self::NotAFolder => "name a folder",
            Self::OutsideRoots => "use a path inside them, or add its folder to that setting",
            Self::TooWide | Self::HoldsProtected(_) => "name the project's own folder",
            Self::Protected(_) => "work elsewhere, or name that inner folder in workspaceRoots",
            Self::Io(_) => "check the path and its permissions",
        }
    }
}

impl From<io::Error> for ErrorKind {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            _ => Self::Io(error.to_string()),
        }
    }
}
