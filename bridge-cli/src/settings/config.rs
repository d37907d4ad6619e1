//! The settings in force, and the paths and the Harness that follow from them.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use bridge_api::{ErrorCode, Failure};
use bridge_harness::{Launch, PluginConfig};

use super::{
    keys::Settings,
    load,
    places::{Places, expand_home, path_variable},
};
use crate::{env_file, failure};

/// The settings, and where they came from.
pub struct Config {
    /// Its paths are absolute.
    pub settings: Settings,
    /// The settings file, if there is one.
    pub file: Option<PathBuf>,
    /// The folders that the environment gives.
    pub places: Places,
}

impl Config {
    /// A file that is named must exist; the default one need not.
    pub fn load(flag: Option<&Path>) -> Result<Self, Failure> {
        let places = Places::find()?;
        let named = flag.map(|path| expand_home(path, &places.home));
        let named = named.or_else(|| path_variable("DSH_BRIDGE_CONFIG", &places.home));
        let path = named.clone().unwrap_or_else(|| places.settings_dir.join("config.yaml"));
        let path = std::path::absolute(&path).unwrap_or(path);
        match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => {
                Ok(Self { settings: Settings::default(), file: None, places })
            }
            opened => {
                let file = opened.map_err(failure::file("cannot read the settings", &path))?;
                Ok(Self { settings: load::read(file, &path, &places.home)?, file: Some(path), places })
            }
        }
    }

    /// The state folder.
    pub fn state_dir(&self) -> &Path {
        self.settings.state_dir.as_ref().unwrap_or(&self.places.state_dir)
    }

    /// Variables for a managed Harness, such as its API key.
    pub fn harness_env_file(&self) -> PathBuf {
        self.places.settings_dir.join("harness.env")
    }

    /// The bridge's own files on Harness.
    pub fn harness_state_dir(&self) -> PathBuf {
        self.state_dir().join("harness")
    }

    /// What the plugin in Harness must know of this bridge.
    pub fn plugin(&self) -> PluginConfig {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let state_dir = self.state_dir().canonicalize().unwrap_or_else(|_| self.state_dir().into());
        PluginConfig { program: text(&self.places.program), sandboxes: text(&state_dir.join("sandboxes")) }
    }

    /// The home that the user gives Harness.
    pub fn harness_home(&self) -> &Path {
        self.settings.harness.home.as_ref().unwrap_or(&self.places.dsh_home)
    }

    /// How a managed Harness is started.
    pub fn launch(&self) -> Launch {
        let harness = &self.settings.harness;
        Launch {
            command: harness.command.clone(),
            home: self.harness_home().into(),
            args: harness.args.clone(),
            install: harness.install,
            state_dir: self.harness_state_dir(),
            env: env_file::read(&self.harness_env_file())
                .into_iter()
                .filter(|(name, _)| std::env::var_os(name).is_none_or(|inherited| inherited.is_empty()))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            plugin: self.plugin(),
            ..Launch::default()
        }
    }

    /// Both homes that Harness may run on, so that the history neither waits for that choice nor depends on it.
    pub fn session_roots(&self) -> Vec<PathBuf> {
        let launch = self.launch();
        vec![launch.home.join("sessions"), launch.own_home().join("sessions")]
    }

    /// The settings with every default filled in, and the secrets hidden.
    pub fn shown_settings(&self) -> Result<serde_json::Value, Failure> {
        let mut settings = self.settings.clone();
        settings.default_sandbox = Some(settings.default_sandbox());
        settings.state_dir = Some(self.state_dir().into());
        settings.harness.home = Some(self.harness_home().into());
        serde_json::to_value(settings).map_err(|error| {
            Failure::new(
                ErrorCode::InvalidSettings,
                "invalid setting",
                "a folder",
                error,
                "choose one with a UTF-8 name",
            )
        })
    }
}
