//! The plugin for Harness: its files, the patch that loads it, and its greeting.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
};

use bridge_core::harness::{Instance, Result, Unavailable};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{api::Api, blocking::blocking, state_dir, version::MINIMUM_VERSION, wire};

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../plugin/", $name)))),*] };
}

const SOURCES: [(&str, &str); 17] = sources![
    "channel.mjs",
    "commands.mjs",
    "context.mjs",
    "files.mjs",
    "index.mjs",
    "proof.mjs",
    "remote-child.mjs",
    "request-access.mjs",
    "routes.mjs",
    "sandbox-files.mjs",
    "sandbox.mjs",
    "scopes.mjs",
    "terminals.mjs",
    "tools.json",
    "tools.mjs",
    "workarounds.mjs",
    "wrap.mjs"
];
const FOLDER_PREFIX: &str = "plugin-";

/// Where the plugin finds the tasks' sandboxes.
#[derive(Clone, Debug, Default, Hash, Serialize)]
pub struct PluginConfig {
    /// The program that runs a sandbox's helper processes.
    pub program: String,
    /// The folder of all sandboxes' files.
    pub sandboxes: String,
}

/// The plugin of one state folder.
#[derive(Clone, Debug)]
pub struct Plugin {
    state_dir: PathBuf,
    config: PluginConfig,
}

/// What a Harness says of its plugin.
pub(crate) enum Greeting {
    /// It is ours, and has proved its hooks. It reads these files for every agent.
    Ready(Vec<PathBuf>),
    /// There is none, or it is another client's or another release's.
    Missing,
    /// It cannot confine this Harness, for this reason.
    Faulty(String),
}

impl Plugin {
    /// Touches no file.
    pub fn new(state_dir: &Path, config: &PluginConfig) -> Self {
        Self { state_dir: state_dir.into(), config: config.clone() }
    }

    /// Where [`write`](Self::write) puts the patch.
    pub fn patch_file(&self) -> PathBuf {
        self.state_dir.join("patch.yml")
    }

    /// The shell command that starts a Harness which can be attached to.
    pub fn start_command(&self) -> String {
        let patch = self.patch_file().display().to_string();
        format!("dsh web --patch {}", shlex::try_quote(&patch).unwrap_or_default())
    }

    /// Writes the plugin and the patch that loads it, and returns the patch. Blocks.
    pub fn write(&self) -> std::result::Result<PathBuf, Unavailable> {
        let (state_dir, folder) = (state_dir::create(&self.state_dir)?, state_dir::create(&self.folder())?);
        let sources = SOURCES.map(|(name, text)| (folder.join(name), text));
        for (file, text) in sources.into_iter().chain([(self.patch_file(), &*self.patch())]) {
            // A running Harness watches these, and each attempt to attach comes here.
            if !fs::read(&file).is_ok_and(|old| old == text.as_bytes()) {
                state_dir::write(&file, text.as_bytes())?;
            }
        }
        for entry in fs::read_dir(state_dir).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(FOLDER_PREFIX) && entry.path() != folder {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(self.patch_file())
    }

    /// Its name differs with the code and the configuration, so a Harness's greeting shows which it runs.
    fn folder(&self) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        (SOURCES, &self.config).hash(&mut hasher);
        self.state_dir.join(format!("{FOLDER_PREFIX}{:016x}", hasher.finish()))
    }

    /// The text of the patch. JSON is YAML, and quotes any path.
    pub(crate) fn patch(&self) -> String {
        // A patch outranks the user's settings, so a plain `enabled: false` would override their choice. Harness
        // evaluates this instead, on the entry as their settings and patches have left it.
        let unless_enabled =
            json!({"__jsExpr": "ctx[Symbol.for('cordis.entry')].options.config?.enabled !== true"});
        let entry = self.folder().canonicalize().unwrap_or_default().join("index.mjs");
        let entries = json!([
            // The plugin loads the controller that is held back here.
            {"id": "workspace-controller", "disabled": true},
            // It runs `git add` around each turn, with whatever the agent has put in `.git/config`.
            {"id": "workspace-changes", "disabled": true},
            // By default it sends the session's raw log along with each request to the model.
            {"id": "session-log-deepseek", "disabled": unless_enabled},
            {"insert": [{"id": "bridge-companion", "name": entry.to_string_lossy(), "config": self.config}]},
        ]);
        entries.to_string()
    }

    /// Each login asks, and no connection is made unless the plugin is ready.
    pub(crate) async fn greet(&self, api: &Api) -> Result<Greeting> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Hello {
            plugin: PathBuf,
            faults: Vec<String>,
            agent_files: Vec<PathBuf>,
        }
        let hello: Hello = match api.call("bridge.hello", &json!({})).await {
            Err(error) if wire::has_code(&error, wire::UNKNOWN_METHOD) => return Ok(Greeting::Missing),
            reply => reply?,
        };
        let plugin = self.clone();
        let folder = blocking(move || plugin.folder().canonicalize()).await;
        Ok(if !folder.is_ok_and(|folder| hello.plugin.starts_with(folder)) {
            Greeting::Missing
        } else if hello.faults.is_empty() {
            Greeting::Ready(hello.agent_files)
        } else {
            Greeting::Faulty(hello.faults.join("; "))
        })
    }
}

pub(crate) fn cannot_confine(instance: Instance, fault: String) -> Unavailable {
    Unavailable::CannotConfine { instance, fault, tested: MINIMUM_VERSION }
}
