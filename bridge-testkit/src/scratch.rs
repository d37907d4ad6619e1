//! A throwaway world for one test.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Once};

use tempfile::TempDir;

use crate::Model;
use crate::process::raise_descriptor_limit;

/// A home folder, a Harness home, projects and a scripted model. Removed when the last clone is dropped.
#[derive(Clone)]
pub struct Scratch {
    root: Arc<TempDir>,
    model: Model,
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Scratch {
    /// Makes an empty world and starts its model.
    pub fn new() -> Self {
        static RAISED: Once = Once::new();
        RAISED.call_once(raise_descriptor_limit);
        // Not `/tmp`, where the checkout may be too: Harness's sandbox replaces it, so writes there prove nothing.
        let root = TempDir::with_prefix_in("bridge-", fs::canonicalize("/var/tmp").unwrap()).unwrap();
        let scratch = Self { root: Arc::new(root), model: Model::start() };
        for folder in [scratch.home(), scratch.dsh_home(), scratch.projects()] {
            fs::create_dir(folder).unwrap();
        }
        scratch
    }

    /// The model that [`env`](Self::env) points at.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The folder that holds everything, with no symbolic link in its path.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// `$HOME`.
    pub fn home(&self) -> PathBuf {
        self.root().join("home")
    }

    /// `$DSH_HOME`.
    pub fn dsh_home(&self) -> PathBuf {
        self.root().join("dsh")
    }

    /// The folder that holds the projects, and where commands start.
    pub fn projects(&self) -> PathBuf {
        self.root().join("work")
    }

    /// A project folder, created if missing.
    pub fn project(&self, name: &str) -> PathBuf {
        let project = self.projects().join(name);
        fs::create_dir_all(&project).unwrap();
        project
    }

    /// Writes a shell script, or replaces it in one step. A relative `name` starts at the root.
    pub fn executable(&self, name: impl AsRef<Path>, body: &str) -> PathBuf {
        self.write_program(name, r#"printf '#!/bin/sh\n%s\n' "$1""#, body.as_ref())
    }

    /// Copies a program to where a sandbox sees it, even if it was built under `/tmp`.
    pub fn copy_program(&self, program: &Path) -> PathBuf {
        let name = Path::new("programs").join(program.file_name().unwrap());
        self.write_program(name, r#"cat "$1""#, program.as_ref())
    }

    /// Another process writes, since a file that this one has open stays busy in another test's fork.
    fn write_program(&self, name: impl AsRef<Path>, print: &str, argument: &OsStr) -> PathBuf {
        let path = self.root().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let write = format!(r#"{print} > "$0.new" && chmod +x "$0.new" && mv -f "$0.new" "$0""#);
        assert!(self.command("sh").args(["-c", &write]).arg(&path).arg(argument).status().unwrap().success());
        path
    }

    /// The whole environment for Harness or the bridge, in which they talk only to the model.
    pub fn env(&self) -> BTreeMap<String, OsString> {
        let home = self.home();
        [
            ("PATH", std::env::var_os("PATH").expect("PATH is set")),
            ("LANG", "C.UTF-8".into()),
            ("XDG_CACHE_HOME", home.join(".cache").into()),
            ("XDG_CONFIG_HOME", home.join(".config").into()),
            ("XDG_DATA_HOME", home.join(".local/share").into()),
            ("XDG_STATE_HOME", home.join(".local/state").into()),
            ("HOME", home.into()),
            // The world usually lies inside this repository, which git must not find.
            ("GIT_CEILING_DIRECTORIES", self.root().into()),
            ("DSH_HOME", self.dsh_home().into()),
            ("DSH_TELEMETRY_DISABLED", "1".into()),
            ("DSH_TELEMETRY_MODE", "DISABLED".into()),
            ("DEEPSEEK_API_KEY", "scripted".into()),
            ("DEEPSEEK_BASE_URL", self.model.url().into()),
            ("DEEPSEEK_SEARCH_BASE_URL", self.model.url().into()),
        ]
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
    }

    /// Runs a shell script in `folder` as the user would, and returns its output. Panics if it fails.
    #[track_caller]
    pub fn sh(&self, folder: &Path, script: &str) -> String {
        let output = self.command("bash").args(["-ec", script]).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{script}\n{output:?}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// A command that runs in this world, with [`env`](Self::env) alone and no input.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env()).current_dir(self.projects()).stdin(Stdio::null());
        command
    }
}
