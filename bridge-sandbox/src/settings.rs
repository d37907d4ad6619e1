//! What a sandbox is made from.

use std::path::PathBuf;

use bridge_core::files::Worktree;
use bridge_fs_jail::{Folders, Jail, JailError, SensitiveNames};

use crate::policy::{Environment, Host, JailRules};

/// What holds for every task. All paths are absolute.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// A program whose `main` begins with [`run_helper`](crate::run_helper).
    pub program: PathBuf,
    /// Which folders are open, and which are protected.
    pub jail: JailRules,
    /// The folder of tasks' private copies, which are open although they lie in a protected one.
    pub worktrees: PathBuf,
    /// The server's variables. Commands get only those that tools are known to need.
    pub env: Environment,
    /// Variables that every command gets.
    pub command_env: Environment,
    /// More paths to read. They may be sensitive.
    pub read: Vec<PathBuf>,
    /// More paths to write.
    pub write: Vec<PathBuf>,
    /// Unix sockets of the host that may be connected to.
    pub sockets: Vec<PathBuf>,
    /// The hosts that can be reached.
    pub hosts: Vec<Host>,
    /// Whether a task can be granted `*` or a local address that is not in `hosts`.
    pub may_grant_any_host: bool,
    /// The server's own port, which no sandbox ever reaches.
    pub closed_port: Option<u16>,
}

/// What is particular to one task.
#[derive(Clone, Debug, Default)]
pub struct Task {
    /// The real path of the folder that it works in.
    pub folder: PathBuf,
    /// The copy that it gets to see in place of the project that holds `folder`.
    pub worktree: Option<Worktree>,
    /// More paths to read. Each is judged like a task's folder, and none may be sensitive.
    pub read: Vec<PathBuf>,
    /// More hosts.
    pub hosts: Vec<Host>,
    /// Its caller's `PATH`.
    pub path: Option<String>,
    /// Where other tasks have worked, so that no link or setting in there is trusted.
    pub earlier_folders: Vec<PathBuf>,
    /// What the agent's own program needs to read: its runtime, skills and standing instructions.
    pub agent_files: Vec<PathBuf>,
    /// The port of the agent's own program, which the sandbox never reaches.
    pub closed_port: Option<u16>,
}

impl JailRules {
    /// The jail that enforces these rules.
    pub fn build(&self) -> Result<Jail, JailError> {
        let folders = Folders::new(
            self.home.clone(),
            self.roots.clone(),
            [&self.secret[..], &self.installed].concat(),
        )?;
        let globs = self.sensitive_globs.iter().flat_map(|glob| SensitiveNames::spellings(glob, &folders));
        SensitiveNames::new(globs).map(|sensitive| Jail::new(folders, sensitive))
    }
}
