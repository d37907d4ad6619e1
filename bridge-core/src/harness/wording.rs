//! Warnings, and how they and errors read in a status and in the log.

use std::path::PathBuf;

use super::Unavailable;

/// Why a managed Harness is another program, or runs on another home, than the user's own.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// The user's `dsh` is too old, so a private installation is used.
    #[error("{} is version {version}, older than {needed}, so a private installation is used", program.display())]
    TooOld {
        /// The user's `dsh`.
        program: PathBuf,
        /// Its version.
        version: String,
        /// The oldest version that will do.
        needed: &'static str,
    },
    /// This `dsh` may be some other program, so a private installation is used.
    #[error("{} tells no version of Harness, so a private installation is used", .0.display())]
    NotHarness(PathBuf),
    /// The user's home belongs to an older Harness, so it is only read.
    #[error("{} is left to an older Harness, so Harness runs on {}", old_home.display(), home.display())]
    OldHome {
        /// The user's home.
        old_home: PathBuf,
        /// The home that Harness runs on instead.
        home: PathBuf,
        /// The file that makes the choice last until it is deleted.
        marker: PathBuf,
        /// The version that must run on the user's home before it is used again.
        needed: &'static str,
    },
}

/// Turns causes into the text of a [`HarnessStatus`](super::HarnessStatus) and of log lines.
///
/// The default displays each cause as it is. An application can add the next step, in terms of its own settings.
#[derive(Clone, Copy, Debug)]
pub struct Wording {
    /// The text for why Harness is down.
    pub unavailable: fn(&Unavailable) -> String,
    /// The text for one warning.
    pub warning: fn(&Warning) -> String,
}

impl Default for Wording {
    fn default() -> Self {
        Self { unavailable: ToString::to_string, warning: ToString::to_string }
    }
}

impl Wording {
    /// The warnings as one text, if there are any.
    pub fn warnings(&self, warnings: &[Warning]) -> Option<String> {
        let sentences: Vec<_> = warnings.iter().map(self.warning).collect();
        (!sentences.is_empty()).then(|| sentences.join(". "))
    }
}
