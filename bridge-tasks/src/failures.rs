//! The libraries' errors as callers are told of them: with a code, and the next step in this product's terms.

use std::path::Path;

use bridge_api::{ErrorCode, Failure};
use bridge_fs_jail::JailError;
use bridge_sandbox::Error as SandboxError;
use bridge_sessions::Error as HistoryError;
use bridge_workdir::Error as WorkdirError;

const NO_SANDBOX_FIX: &str = "install bubblewrap, and let it use namespaces until `bwrap --ro-bind / / \
    --unshare-net true` works: see docs/TROUBLESHOOTING.md for Ubuntu 24.04 and containers";

/// A sandbox's error, with its code and the next step.
pub fn sandbox_failure(error: SandboxError) -> Failure {
    match error {
        SandboxError::Unavailable(why) => {
            Failure::new(ErrorCode::NoSandbox, "cannot make", "a sandbox", why, NO_SANDBOX_FIX)
        }
        SandboxError::Path { path, why } => {
            let fix = "name another path; only the setting agent.read can open a sensitive one";
            Failure::new(ErrorCode::PathNotGrantable, "cannot grant", path.display(), why, fix)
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
    let code = serde_json::from_value(error.kind.code().into()).unwrap_or(ErrorCode::IoError);
    Failure { error: error.to_string(), code }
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
        WorkdirError::Git(_) | WorkdirError::Io(_) => (ErrorCode::IoError, "check the folder and the disk"),
    };
    Failure::new(code, what, folder.display(), error, fix)
}
