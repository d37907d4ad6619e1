//! Runs commands as a user would.

use bridge_testkit::{Bridge, BridgeBuilder, Scratch, within};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::world::bridge;

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON: {self:?}"))
    }

    /// Checks that the command failed with one line, which holds all of `words`.
    #[track_caller]
    pub fn assert_one_error(&self, words: &[&str]) {
        let errors: Vec<_> = self.stderr.lines().filter(|line| !line.contains(" INFO ")).collect();
        assert_eq!((self.code, errors.len()), (Some(1), 1), "{self:?}");
        assert!(words.iter().all(|word| errors[0].contains(word)), "{self:?}");
    }
}

pub async fn finish(command: &mut Command) -> Ran {
    let output = within("a command", command.output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub async fn cli(bridge: &Bridge, args: &[&str]) -> Ran {
    finish(&mut bridge.cli(args)).await
}

/// For tests that need no Harness: it stays down, which also shows that the rest works meanwhile.
pub fn without_harness(scratch: &Scratch) -> BridgeBuilder {
    bridge(scratch).settings(json!({"harness": {"command": scratch.root().join("missing/dsh")}}))
}
