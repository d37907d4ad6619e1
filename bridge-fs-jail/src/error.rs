use std::{io, path::PathBuf};

use rustix::io::Errno;

use crate::names;

/// A path that was refused, or could not be used. It shows as `<what>: <path> (<why>; <what to do>)`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {:.500} ({}; {})", kind.words().what, names::show(path), kind.words().why, kind.words().fix)]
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
    /// A regular file was needed, and this is a folder.
    IsAFolder,
    /// A regular file was needed, and this is a pipe, socket or device.
    NotAFile,
    /// It lies outside every root.
    OutsideRoots,
    /// It is the home folder, or holds it.
    TooWide,
    /// It holds this protected path.
    HoldsProtected(PathBuf),
    /// It lies in this protected folder.
    Protected(PathBuf),
    /// Its name, as given or as resolved, is a sensitive one.
    Sensitive,
    /// It goes through a link that dangles, loops, or has just changed.
    BadLink,
    /// It holds a NUL, or is too long.
    InvalidPath,
    /// It is inside `.git`, or no roots are set.
    NotWritable,
    /// It was to be created, and exists.
    Exists,
    /// It holds NUL characters.
    Binary,
    /// This line is not UTF-8, and no byte order mark says what it is.
    NotUtf8(u64),
    /// It is UTF-16, and either damaged or about to be appended to.
    Utf16,
    /// The position lies past the end of a file of this many lines.
    PastTheEnd(u64),
    /// The position lies past the end of its line.
    PastTheLine,
    /// The user may not do that to it.
    PermissionDenied,
    /// It is a glob that cannot be parsed, for this reason.
    InvalidGlob(String),
    /// The system said no.
    Io(String),
}

struct Words {
    code: &'static str,
    what: &'static str,
    why: String,
    fix: &'static str,
}

impl ErrorKind {
    /// A stable name for programs to match on.
    pub fn code(&self) -> &'static str {
        self.words().code
    }

    /// The cause, in words.
    pub fn why(&self) -> String {
        self.words().why
    }

    fn words(&self) -> Words {
        let words = |code, what, why: &str, fix| Words { code, what, why: why.to_owned(), fix };
        let refused = |code, why: &str, fix| words(code, "path refused", why, fix);
        let unusable = |code, why: &str, fix| words(code, "cannot use", why, fix);
        let unreadable = |code, why: &str, fix| words(code, "cannot read", why, fix);
        const NARROWER: &str = "name the project's own folder";
        match self {
            Self::NotFound => {
                words("not-found", "no such path", "it does not exist", "check the path, or create it first")
            }
            Self::NotAFolder => {
                unusable("not-a-folder", "a file stands where a folder is needed", "name a folder")
            }
            Self::IsAFolder => unusable("not-a-file", "it is a folder", "list it, or name a file in it"),
            Self::NotAFile => unusable("not-a-file", "it is a pipe, socket or device", "name a regular file"),
            Self::OutsideRoots => refused(
                "outside-roots",
                "it leads outside the open folders",
                "add its folder to workspaceRoots",
            ),
            Self::TooWide => refused("protected-folder", "it would open all of the home folder", NARROWER),
            Self::HoldsProtected(path) => {
                refused("protected-folder", &format!("it holds the protected {}", path.display()), NARROWER)
            }
            Self::Protected(path) => refused(
                "protected-folder",
                &format!("it lies in the protected {}", path.display()),
                "work elsewhere, or name that inner folder in workspaceRoots",
            ),
            Self::Sensitive => refused(
                "sensitive-name",
                "files of that name hold secrets, or denyGlobs names it",
                "ask the user for what you need of it",
            ),
            Self::BadLink => refused(
                "bad-link",
                "it goes through a link that leads nowhere or has just changed",
                "name the real path",
            ),
            Self::InvalidPath => {
                refused("invalid-path", "it holds a NUL character or is too long", "correct it")
            }
            Self::NotWritable => refused(
                "not-writable",
                "only paths in workspaceRoots and outside .git can be written",
                "write elsewhere, or set workspaceRoots",
            ),
            Self::Exists => unusable("already-exists", "it exists", "choose another name, or overwrite it"),
            Self::Binary => unreadable(
                "not-text",
                "it holds NUL bytes, so it is binary, or UTF-16 with no byte order mark",
                "convert it to UTF-8 if it is text",
            ),
            Self::NotUtf8(line) => unreadable(
                "not-text",
                &format!("line {line} is not UTF-8, and no byte order mark names its encoding"),
                "convert it to UTF-8, for instance with iconv",
            ),
            Self::Utf16 => unusable(
                "not-text",
                "it is UTF-16, which must be well formed and cannot be appended to",
                "convert it to UTF-8, or overwrite it",
            ),
            Self::PastTheEnd(lines) => {
                unreadable("past-the-end", &format!("it has {lines} lines"), "use a smaller offset")
            }
            Self::PastTheLine => unreadable("past-the-end", "that line is shorter", "use a smaller column"),
            Self::PermissionDenied => unusable(
                "permission-denied",
                "permission denied",
                "check its owner and mode, and those of its folders",
            ),
            Self::InvalidGlob(why) => words("invalid-glob", "invalid glob", why, "correct it in denyGlobs"),
            Self::Io(cause) => unusable("io-error", cause, "check the path and the disk"),
        }
    }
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
