//! What one check of `doctor` finds.

use bridge_api::Failure;

/// What is in order, or the fault with its fix.
pub type Finding = Result<String, Fault>;

pub enum Fault {
    /// Tasks can run, but something will disappoint.
    Warning(String),
    Failure(String),
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure.error)
    }
}

pub fn failed(why: impl std::fmt::Display, fix: &str) -> Finding {
    Err(Fault::Failure(format!("{why}; {fix}")))
}

pub fn warned(why: impl std::fmt::Display, fix: &str) -> Finding {
    Err(Fault::Warning(format!("{why}; {fix}")))
}
