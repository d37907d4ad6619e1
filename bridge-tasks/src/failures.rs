//! The libraries' errors as callers are told of them: with a code, and the next step in this product's terms.

use std::path::Path;

use bridge_api::{ErrorCode, Failure};
use bridge_fs_jail::{ErrorKind as JailKind, JailError, names};
use bridge_sandbox::Error as SandboxError;
use bridge_sessions::Error as HistoryError;
use bridge_workdir::Error as WorkdirError;

const NO_SANDBOX_FIX: &str = "install bubblewrap, and let it use namespaces until `bwrap --ro-bind / / \
    --unshare-net true` works: see docs/TROUBLESHOOTING.md for Ubuntu 24.04 and containers";
const SENSITIVE: &str = "files of that name hold secrets, or denyGlobs names it";
const GRANT_FIX: &str = "name another path; only the setting agent.read can open a sensitive one";

/// A sandbox's error, with its code and the next step.
pub fn sandbox_failure(error: SandboxError) -> Failure {
    match error {
        SandboxError::Unavailable(why) => {
            Failure::new(ErrorCode::NoSandbox, "cannot make", "a sandbox", why, NO_SANDBOX_FIX)
        }
        SandboxError::Path { path, why } => {
            Failure::new(ErrorCode::PathNotGrantable, "cannot grant", path.display(), why, GRANT_FIX)
        }
        SandboxError::Sensitive { path, .. } => {
            Failure::new(ErrorCode::PathNotGrantable, "cannot grant", path.display(), SENSITIVE, GRANT_FIX)
        }
        SandboxError::Host { host, why } => Failure::new(
            ErrorCode::HostNotGrantable,
            "cannot grant",
            host,
            why,
            "correct hosts, or the setting agent.hosts",
        ),
        other => Failure::new(
            ErrorCode::SandboxFailed,
            "cannot use",
            "the task's sandbox",
            other,
            "check the disk of the state folder",
        ),
    }
}

/// The jail's refusal, with its code and the next step.
pub fn jail_failure(error: JailError) -> Failure {
    const REFUSED: &str = "path refused";
    const UNUSABLE: &str = "cannot use";
    const UNREADABLE: &str = "cannot read";
    let (code, what, fix) = match error.kind {
        JailKind::NotFound => (ErrorCode::NotFound, "no such path", "check the path, or create it first"),
        JailKind::NotAFolder => (ErrorCode::NotAFolder, UNUSABLE, "name a folder"),
        JailKind::IsAFolder => (ErrorCode::NotAFile, UNUSABLE, "list it, or name a file in it"),
        JailKind::NotAFile => (ErrorCode::NotAFile, UNUSABLE, "name a regular file"),
        JailKind::OutsideRoots => (ErrorCode::OutsideRoots, REFUSED, "add its folder to workspaceRoots"),
        JailKind::TooWide | JailKind::HoldsProtected(_) => {
            (ErrorCode::ProtectedFolder, REFUSED, "name the project's own folder")
        }
        JailKind::Protected(_) => (
            ErrorCode::ProtectedFolder,
            REFUSED,
            "work elsewhere, or name that inner folder in workspaceRoots",
        ),
        JailKind::Sensitive => (ErrorCode::SensitiveName, REFUSED, "ask the user for what you need of it"),
        JailKind::BadLink => (ErrorCode::BadLink, REFUSED, "name the real path"),
        JailKind::InvalidPath => (ErrorCode::InvalidPath, REFUSED, "correct it"),
        JailKind::NotWritable => (ErrorCode::NotWritable, REFUSED, "write elsewhere, or set workspaceRoots"),
        JailKind::Exists => (ErrorCode::AlreadyExists, UNUSABLE, "choose another name, or overwrite it"),
        JailKind::Binary => (ErrorCode::NotText, UNREADABLE, "convert it to UTF-8 if it is text"),
        JailKind::NotUtf8(_) => {
            (ErrorCode::NotText, UNREADABLE, "convert it to UTF-8, for instance with iconv")
        }
        JailKind::Utf16 => (ErrorCode::NotText, UNUSABLE, "convert it to UTF-8, or overwrite it"),
        JailKind::PastTheEnd(_) => (ErrorCode::PastTheEnd, UNREADABLE, "use a smaller offset"),
        JailKind::PastTheLine => (ErrorCode::PastTheEnd, UNREADABLE, "use a smaller column"),
        JailKind::PermissionDenied => {
            (ErrorCode::PermissionDenied, UNUSABLE, "check its owner and mode, and those of its folders")
        }
        JailKind::InvalidGlob(_) => (ErrorCode::InvalidGlob, "invalid glob", "correct it in denyGlobs"),
        JailKind::Io(_) => (ErrorCode::IoError, UNUSABLE, "check the path and the disk"),
    };
    let why = match error.kind {
        JailKind::Sensitive => SENSITIVE.to_owned(),
        JailKind::NotWritable => "only paths in workspaceRoots and outside .git can be written".to_owned(),
        other => other.to_string(),
    };
    Failure { code, error: format!("{what}: {:.500} ({why}; {fix})", names::show(&error.path)) }
}

/// The history's error, with its code and the next step.
pub fn history_failure(error: HistoryError) -> Failure {
    match error {
        HistoryError::NotFound(id) => Failure::new(
            ErrorCode::SessionNotFound,
            "unknown session",
            id,
            "no log has this id",
            "see session_list",
        ),
        HistoryError::NewerFormat(id, version) => {
            let why = format_args!("a newer Harness wrote it, in format {version}");
            Failure::new(ErrorCode::NewerFormat, "cannot read session", id, why, "upgrade the bridge")
        }
        HistoryError::Unreadable(id, why) => Failure::new(
            ErrorCode::UnreadableLog,
            "cannot read session",
            id,
            why,
            "check its file under $DSH_HOME/sessions",
        ),
        HistoryError::InvalidQuery { query, why } => Failure::new(
            ErrorCode::InvalidQuery,
            "invalid query",
            query,
            why,
            "correct it, or search without regex",
        ),
    }
}

/// The failure of `what`, such as "cannot undo in", for `folder`.
pub fn workdir_failure(error: WorkdirError, what: &str, folder: &Path) -> Failure {
    let (code, fix) = match error {
        WorkdirError::TooLarge(_) => {
            (ErrorCode::FolderTooLarge, "list the bulk in .gitignore, or use a narrower cwd")
        }
        WorkdirError::NoGit => (ErrorCode::GitMissing, "install git and restart the bridge"),
        WorkdirError::NoSnapshot => (ErrorCode::NoSnapshot, "look at the folder itself"),
        WorkdirError::WorktreeGone => {
            (ErrorCode::WorktreeGone, "discard the task with task_undo, and send it again")
        }
        WorkdirError::CannotCommit(_) => (ErrorCode::CannotCommit, "mend that, or apply it as files"),
        WorkdirError::Index(..) => (ErrorCode::IoError, "see what git status says there"),
        WorkdirError::Git(_) | WorkdirError::Io(_) => (ErrorCode::IoError, "check the folder and the disk"),
    };
    Failure::new(code, what, folder.display(), error, fix)
}
