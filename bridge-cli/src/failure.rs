//! Failures of the operating system, in the form that users are told.

use std::{fmt::Display, path::Path};

use bridge_api::{ErrorCode, Failure};

/// For `map_err` on an operation on `path`.
pub fn file<E: Display>(what: &str, path: &Path) -> impl FnOnce(E) -> Failure {
    move |error| {
        Failure::new(ErrorCode::Io, what, path.display(), error, "check the path and its permissions")
    }
}

/// For `map_err` where only a lack of resources can be the cause.
pub fn system<E: Display>(action: &str) -> impl FnOnce(E) -> Failure {
    move |error| Failure::new(ErrorCode::Io, "system error", action, error, "check the process's limits")
}
