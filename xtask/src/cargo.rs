//! Cargo, run on this workspace.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;

/// The workspace's top folder.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const BRIDGE: &str = "hermes-dsh-bridge";

/// A cargo command with these arguments.
pub fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new("cargo");
    command.args(args).current_dir(ROOT);
    // `cargo run` sets these for xtask. Build scripts that watch them would rerun on every switch
    // between a chore and plain cargo.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command
}

/// How the bridge is built.
#[derive(Clone, Copy)]
pub enum Profile {
    Debug,
    Release,
}

/// Builds the bridge and returns its executable.
pub fn build_bridge(profile: Profile) -> Result<PathBuf> {
    let profile = match profile {
        Profile::Debug => "dev",
        Profile::Release => "release",
    };
    let output = cargo(&["build", "--locked", "--package", "hermes-dsh-bridge", "--profile", profile])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "the bridge does not build");
    Message::parse_stream(&output.stdout[..])
        .find_map(|message| match message {
            Ok(Message::CompilerArtifact(built)) if built.target.name == BRIDGE => built.executable,
            _ => None,
        })
        .map(PathBuf::from)
        .with_context(|| format!("cargo built no executable named {BRIDGE}"))
}
