//! The settings and environment that a bridge under test starts with.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::Bridge;
use crate::{Dsh, Scratch, free_port, install};

/// Made by [`Bridge::builder`].
#[derive(Clone)]
#[must_use]
pub struct BridgeBuilder {
    pub(super) binary: PathBuf,
    pub(super) scratch: Scratch,
    pub(super) settings: Value,
    pub(super) env: BTreeMap<String, OsString>,
}

impl BridgeBuilder {
    pub(super) fn new(binary: PathBuf, scratch: &Scratch) -> Self {
        let settings = json!({
            "port": 0,
            "stateDir": scratch.root().join("state"),
            "harness": {"command": install::harness(), "home": scratch.dsh_home()},
        });
        Self { binary, scratch: scratch.clone(), settings, env: scratch.env() }
    }

    /// Merges settings over the present ones, at every depth. A `null` removes a key.
    pub fn settings(mut self, settings: Value) -> Self {
        merge(&mut self.settings, settings);
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.insert(name.to_owned(), value.into());
        self
    }

    /// Removes an environment variable.
    pub fn env_remove(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    /// Runs a copy of the binary that the agent and checks can run too.
    pub fn visible_in_sandbox(mut self) -> Self {
        self.binary = self.scratch.copy_program(&self.binary);
        self
    }

    /// Stores a [`free_port`] as the managed Harness's last, so that no other test takes it during a restart.
    pub fn lasting_harness_port(self) -> Self {
        let folder = self.harness_folder();
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("address.json"), format!(r#""127.0.0.1:{}""#, free_port())).unwrap();
        self
    }

    /// Links the pinned Harness in as the bridge's private installation, which then needs no network.
    pub fn with_private_installation(self) -> Self {
        let folder = self.harness_folder().join(format!("dsh-{}", install::HARNESS_VERSION));
        fs::create_dir_all(&folder).unwrap();
        symlink(install::harness().parent().unwrap(), folder.join("bin")).unwrap();
        fs::write(folder.join("complete"), "").unwrap();
        self
    }

    fn harness_folder(&self) -> PathBuf {
        PathBuf::from(self.settings["stateDir"].as_str().unwrap()).join("harness")
    }

    /// Starts a Harness with the patch that this bridge's binary writes, and sets `harness.url` to it.
    ///
    /// The patch belongs to one binary and state folder, so choose those first.
    pub async fn attached(self) -> (Self, Dsh) {
        let writer = self.clone().prepare();
        let output = writer.cli(["setup", "patch", "--json"]).output().await.unwrap();
        assert!(output.status.success(), "`setup patch` failed: {output:?}");
        let reply: Value = serde_json::from_slice(&output.stdout).unwrap();
        let dsh = Dsh::start_patched(&self.scratch, reply["patch"].as_str().unwrap().as_ref(), 0).await;
        (self.settings(json!({"harness": {"url": dsh.link(), "command": null}})), dsh)
    }

    /// Writes the settings file and starts nothing, for tests of the command line and of failed starts.
    pub fn prepare(self) -> Bridge {
        Bridge::new(self)
    }

    /// Runs `serve` and waits until it listens.
    pub async fn start(self) -> Bridge {
        let mut bridge = self.prepare();
        bridge.restart().await;
        bridge
    }
}

fn merge(base: &mut Value, change: Value) {
    match (base, change) {
        (Value::Object(base), Value::Object(changes)) => {
            for (key, change) in changes {
                if change.is_null() {
                    base.remove(&key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), change);
                }
            }
        }
        (base, change) => *base = change,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_merge_at_depth_and_null_removes() {
        let mut settings = json!({"port": 0, "harness": {"command": "dsh", "home": "h"}});
        merge(&mut settings, json!({"port": 1, "harness": {"command": null, "url": "u"}, "roots": ["r"]}));
        assert_eq!(settings, json!({"port": 1, "harness": {"home": "h", "url": "u"}, "roots": ["r"]}));
    }
}
