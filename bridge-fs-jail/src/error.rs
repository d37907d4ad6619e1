use std::{io, path::PathBuf};

use rustix::io::Errno;

use crate::names;

/// A path that was refused, or could not be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{:.500}: {kind}", names::show(path))]
pub struct JailError {
    /// What is wrong with it.
    pub kind: ErrorKind,
    /// The path, as it was asked for.
    pub path: PathBuf,
}

/// Why a path was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ErrorKind {
    /// Nothing has that name.
    #[error("it does not exist")]
    NotFound,
    /// A folder was needed.
    #[error("a file stands where a folder is needed")]
    NotAFolder,
    /// A regular file was needed, and this is a folder.
    #[error("it is a folder")]
    IsAFolder,
    /// A regular file was needed, and this is a pipe, socket or device.
    #[error("it is a pipe, socket or device")]
    NotAFile,
    /// It lies outside every root.
    #[error("it leads outside the open folders")]
    OutsideRoots,
    /// It is the home folder, or holds it.
    #[error("it would open all of the home folder")]
    TooWide,
    /// It holds this protected path.
    #[error("it holds the protected {}", .0.display())]
    HoldsProtected(PathBuf),
    /// It lies in this protected folder.
    #[error("it lies in the protected {}", .0.display())]
    Protected(PathBuf),
    /// Its name, as given or as resolved, is a sensitive one.
    #[error("files of that name hold secrets")]
    Sensitive,
    /// It goes through a link that dangles, loops, or has just changed.
    #[error("it goes through a link that leads nowhere or has just changed")]
    BadLink,
    /// It holds a NUL, or is too long.
    #[error("it holds a NUL character or is too long")]
    InvalidPath,
    /// It is inside `.git`, or no roots are set.
    #[error("only paths in a root and outside .git can be written")]
    NotWritable,
    /// It was to be created, and exists.
    #[error("it exists")]
    Exists,
    /// It holds NUL characters.
    #[error("it holds NUL bytes, so it is binary, or UTF-16 with no byte order mark")]
    Binary,
    /// This line is not UTF-8, and no byte order mark says what it is.
    #[error("line {0} is not UTF-8, and no byte order mark names its encoding")]
    NotUtf8(u64),
    /// It is UTF-16, and either damaged or about to be appended to.
    #[error("it is UTF-16, which must be well formed and cannot be appended to")]
    Utf16,
    /// The position lies past the end of a file of this many lines.
    #[error("it has {0} lines")]
    PastTheEnd(u64),
    /// The position lies past the end of its line.
    #[error("that line is shorter")]
    PastTheLine,
    /// The user may not do that to it.
    #[error("permission denied")]
    PermissionDenied,
    /// It is a glob that cannot be parsed, for this reason.
    #[error("{0}")]
    InvalidGlob(String),
    /// Any other error of the system.
    #[error("{0}")]
    Io(String),
}

impl From<io::Error> for ErrorKind {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::NotADirectory => Self::NotAFolder,
            io::ErrorKind::IsADirectory => Self::IsAFolder,
            io::ErrorKind::AlreadyExists => Self::Exists,
            io::ErrorKind::PermissionDenied => Self::PermissionDenied,
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidFilename => Self::InvalidPath,
            _ if Errno::from_io_error(&error) == Some(Errno::LOOP) => Self::BadLink,
            _ => Self::Io(error.to_string()),
        }
    }
}

impl From<Errno> for ErrorKind {
    fn from(errno: Errno) -> Self {
        io::Error::from(errno).into()
    }
}
