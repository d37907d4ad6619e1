//! Where the private installation of the makers' package is, and which version it has.

use std::path::{Path, PathBuf};

pub(crate) const PACKAGE: &str = "deepseek-harness-runtime-bin";
pub(crate) const VERSION: &str = "0.2.1rc2";
/// [`VERSION`] as Harness spells it.
pub(crate) const RELEASE: &str = "0.2.1-rc.2";
/// Written last. A virtual environment cannot be moved, so it cannot be built aside and renamed.
pub(crate) const COMPLETE: &str = "complete";

pub(crate) fn folder(state_dir: &Path) -> PathBuf {
    std::path::absolute(state_dir).unwrap_or_default().join(format!("dsh-{VERSION}"))
}

/// Its `dsh`, if it is whole and the Python that it links to is still there. Blocks.
pub(crate) fn installed(state_dir: &Path) -> Option<PathBuf> {
    let venv = folder(state_dir);
    [COMPLETE, "bin/python3", "bin/dsh"]
        .iter()
        .all(|file| venv.join(file).exists())
        .then(|| venv.join("bin/dsh"))
}
