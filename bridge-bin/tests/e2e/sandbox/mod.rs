//! Each task's sandbox, seen from a real agent. All secrets are made up, and all hosts are mocks on loopback.

mod environment;
mod fail_closed;
mod files;
mod git;
mod network;
mod processes;
mod secrets;
mod toolchains;
mod worktrees;

use std::path::{Path, PathBuf};

use bridge_testkit::{Bridge, Scratch, Step};
use serde_json::{Value, json};

use crate::world::{done, task, text};

/// Plays `steps` to a `done` task, which must have asked for nothing.
async fn play(bridge: &Bridge, folder: &Path, steps: impl IntoIterator<Item = Step>, more: Value) -> Value {
    done(bridge, task(folder, steps.into_iter().chain([Step::say("Done.")]), more)).await
}

/// What one command prints in a task of its own.
async fn output_of(bridge: &Bridge, folder: &Path, command: &str, more: Value) -> String {
    result(&play(bridge, folder, [Step::bash(command)], more).await, 0).to_owned()
}

#[track_caller]
fn result(reply: &Value, index: usize) -> &str {
    text(&reply["toolResults"][index]).trim()
}

fn read(file: impl AsRef<Path>) -> Step {
    Step::tool("read", json!({"file_path": file.as_ref()}))
}

fn write(file: impl AsRef<Path>, content: &str) -> Step {
    Step::tool("write", json!({"file_path": file.as_ref(), "content": content}))
}

/// A repository with one commit in `~/code`, where people keep theirs, for a user whom git knows.
pub fn repository(scratch: &Scratch, name: &str, files: &str) -> PathBuf {
    let folder = scratch.home().join("code").join(name);
    std::fs::create_dir_all(&folder).unwrap();
    let identity = "git config --global user.name Tester; git config --global user.email tester@example.com";
    scratch.sh(
        &folder,
        &format!("{identity}\ngit init -qb main\n{files}\ngit add -A; git commit -qm first --allow-empty"),
    );
    folder
}

/// As root, hands `folder` to another user, as in a container with a mounted project. Returns its owner.
fn give_away_if_root(scratch: &Scratch, folder: &Path) -> u32 {
    scratch.sh(folder, r#"if [ "$(id -u)" = 0 ]; then chown -hR 4242:4242 .; git config --global safe.directory '*'; fi; stat -c %u ."#)
        .trim()
        .parse()
        .unwrap()
}
