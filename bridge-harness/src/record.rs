//! The record of a managed Harness, by which the next owner adopts it. Every function here blocks.

use std::{
    collections::BTreeMap,
    env,
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::{Launch, process::Identity, state_dir};

pub(crate) const FILE: &str = "process.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    #[serde(flatten)]
    pub process: Identity,
    /// See [`Tree::owner`](crate::process::Tree::owner).
    pub owner: String,
    /// See [`settings_digest`].
    pub settings: String,
    pub link: String,
    pub version: Option<String>,
    pub warning: Option<String>,
}

impl Record {
    pub fn read(state_dir: &Path) -> Option<Self> {
        state_dir::read_json(&state_dir.join(FILE))
    }
}

/// The link of the Harness that is managed from `state_dir`, by this process or another. Blocks.
pub fn stored_link(state_dir: &Path) -> Option<String> {
    Record::read(state_dir).map(|record| record.link)
}

/// A digest of all that makes one launch differ from another, the provider's key included.
pub(crate) fn settings_digest(launch: &Launch) -> String {
    let Launch { home, args, install, hidden_env, env: added, .. } = launch;
    // A key counts the same whether it is inherited or added.
    let inherited = env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"DEEPSEEK_"));
    let variables: BTreeMap<_, _> = inherited.chain(added.iter().cloned()).collect();
    let modified = |program: &Path| program.metadata().and_then(|file| file.modified()).ok();
    let programs = Vec::from_iter(launch.candidates().map(|it| (it.canonicalize().ok(), modified(&it))));
    let patch = launch.plugin().patch();
    let home = std::path::absolute(home).ok();
    let mut hasher = DefaultHasher::new();
    (programs, install, home, args, hidden_env, variables, patch).hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
