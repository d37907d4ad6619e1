//! The error that callers of the bridge see.

use std::fmt::{self, Display};

use bridge_core::{ErrorCode, text};
use serde::{Deserialize, Serialize};

/// Something that went wrong and that the caller can act on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// `<what>: <value> (<why>; <what to do>)`.
    pub error: String,
    /// A stable name for programs to match on.
    pub code: ErrorCode,
}

impl Failure {
    /// Builds the message in its fixed form. `value` and `why` often quote others, so they are bounded.
    pub fn new(
        code: ErrorCode,
        what: &str,
        value: impl Display,
        why: impl Display,
        fix: impl Display,
    ) -> Self {
        let (value, why) = (value.to_string(), why.to_string());
        let (value, why) = (text::cut(&value, 500), text::cut(why.trim_end_matches('.'), 1500));
        Self { error: format!("{what}: {value} ({why}; {fix})"), code }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.error)
    }
}

impl std::error::Error for Failure {}
