//! The user's folders, as the environment gives them.

use std::path::{Path, PathBuf};

use bridge_api::{ErrorCode, Failure};
use etcetera::BaseStrategy;

const APP: &str = "hermes-dsh-bridge";

/// The folders that the bridge uses unless its settings name others.
pub struct Places {
    /// The user's home folder.
    pub home: PathBuf,
    /// Holds the default settings file.
    pub settings_dir: PathBuf,
    /// The default of `stateDir`.
    pub state_dir: PathBuf,
    /// The default of `harness.home`.
    pub dsh_home: PathBuf,
    /// Where Hermes keeps its settings and skills.
    pub hermes_home: PathBuf,
    /// This program. It is asked for early: once an upgrade has replaced the file, the system names the deleted one.
    pub program: PathBuf,
}

impl Places {
    pub(super) fn find() -> Result<Self, Failure> {
        let base = etcetera::choose_base_strategy()
            .map_err(|error| Failure::new(ErrorCode::NoHome, "no home folder", "$HOME", error, "set HOME"))?;
        let home = base.home_dir();
        Ok(Self {
            program: std::env::current_exe().map_err(crate::failure::system("finding this program"))?,
            home: home.into(),
            settings_dir: base.config_dir().join(APP),
            state_dir: base.state_dir().unwrap_or_else(|| base.data_dir()).join(APP),
            dsh_home: path_variable("DSH_HOME", home).unwrap_or_else(|| home.join(".dsh")),
            hermes_home: path_variable("HERMES_HOME", home).unwrap_or_else(|| home.join(".hermes")),
        })
    }
}

/// The absolute path in an environment variable. An empty variable counts as unset.
pub fn path_variable(name: &str, home: &Path) -> Option<PathBuf> {
    std::path::absolute(expand_home(std::env::var_os(name)?.as_ref(), home)).ok()
}

pub fn expand_home(path: &Path, home: &Path) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| path.into(), |rest| home.join(rest))
}
