//! What a sandbox allows, as plain data. Nothing in this module touches a file, a process or the network.

mod environment;
mod hosts;
mod view;

use std::{collections::BTreeMap, path::PathBuf};

use bridge_core::files::Worktree;
use serde::{Deserialize, Serialize};

pub use self::{
    environment::Environment,
    hosts::{Host, Hosts, Reach, is_public},
    view::{Access, View},
};

/// Where the proxy listens on each sandbox's own loopback. It lies above the ports that Linux hands out.
pub const PROXY_PORT: u16 = 61080;

/// All that a keeper needs to make one task's sandbox, at any tier.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub view: View,
    pub hosts: Hosts,
    /// The task's folder, if others may write there too.
    pub shared_folder: Option<PathBuf>,
    /// What the keeper sees in place of the project. The view's paths are those of the project.
    pub worktree: Option<Worktree>,
    /// The private home folder, which is at the path of the real one.
    pub home: PathBuf,
    /// The user's tool settings without their credentials, by their paths inside.
    pub settings_files: BTreeMap<PathBuf, String>,
    /// Build folders outside the task's folder that are made for it, and removed again if they stay empty.
    pub missing_build_folders: Vec<PathBuf>,
    pub confined_env: Environment,
    pub full_access_env: Environment,
    /// The user and group that root's commands run as in another user's project.
    pub owner: Option<(u32, u32)>,
    /// The same for all tasks that share a git folder.
    pub repository: PathBuf,
    pub jail: JailRules,
    /// The program whose `main` calls [`run_helper`](crate::run_helper).
    pub program: PathBuf,
    pub bubblewrap: Option<PathBuf>,
    pub git: Option<PathBuf>,
}

/// The rules by which a path that a task asks to read is judged.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JailRules {
    /// The user's home folder.
    pub home: PathBuf,
    /// If there are any, only paths inside these can be granted.
    pub roots: Vec<PathBuf>,
    /// Paths that no task may read or write.
    pub secret: Vec<PathBuf>,
    /// Paths that no task may write, because programs outside the sandbox run what is in them.
    pub installed: Vec<PathBuf>,
    /// Names that count as sensitive, besides the built-in ones.
    pub sensitive_globs: Vec<String>,
}
