//! Tasks that each pass alone, and clash with each other in their text or in their logic.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{Scratch, Step, script};

const CHECK: &str = r#"test -z "$(cat ports/* | sort | uniq -d)" && ! grep -q '^[<=|>]' names"#;
const REPAIRS: usize = 6;

/// A project in which no two files of `ports` may be the same, and to whose `names` tasks add lines.
pub struct ClashingProject(PathBuf);

impl ClashingProject {
    /// Makes the project.
    pub fn new(scratch: &Scratch) -> Self {
        let folder = scratch.project("clashing");
        scratch.sh(&folder, "git init -q; echo node_modules >.gitignore; mkdir ports node_modules; echo first | tee names ports/first");
        Self(folder)
    }

    /// The arguments of a task that lands itself. Of each five, two add a line in one place and two take one port.
    /// One of each two may repair. With a `gate`, its first step waits for that.
    pub fn task(&self, number: usize, gate: Option<&str>) -> Value {
        let (work, repair) = match number % 5 {
            0 => (format!("echo {number} >ports/{number}"), "true".to_owned()),
            1 | 2 => (
                format!("grep -qx {number} names || echo {number} >>names"),
                "sed -i '/^[<=|>]/d' names".to_owned(),
            ),
            _ => (format!("echo http >ports/{number}"), format!("echo {number} >ports/{number}")),
        };
        let first = gate.iter().fold(Step::bash(work), |step, gate| step.after_gate(*gate));
        let repairs = (0..REPAIRS).flat_map(|_| [Step::bash(&repair), Step::say("Mended.")]);
        let steps = script([first, Step::say("Done.")].into_iter().chain(repairs));
        json!({
            "task": format!("<prompt {number}> {steps}"), "cwd": self.0, "isolation": "worktree", "land": "auto",
            "checks": [CHECK], "maxRepairs": if number % 5 % 2 == 1 { REPAIRS } else { 0 },
            "idempotencyKey": number.to_string(),
        })
    }

    /// Panics unless the project would pass its check. It can be called in the middle of a landing.
    pub fn assert_sound(&self) {
        let is_draft = |path: &Path| path.extension().is_some();
        let files = fs::read_dir(self.0.join("ports")).unwrap().map(|entry| entry.unwrap().path());
        let ports: Vec<_> =
            files.filter(|path| !is_draft(path)).filter_map(|path| fs::read_to_string(path).ok()).collect();
        assert_eq!(
            BTreeSet::from_iter(&ports).len(),
            ports.len(),
            "two tasks have landed one port: {ports:?}"
        );
        assert!(!self.names().contains(['<', '=', '|', '>']), "a conflict has landed: {}", self.names());
    }

    /// Panics unless an ended task's work is in the project exactly if it says that it is applied.
    pub fn assert_true_to(&self, number: usize, task: &Value) {
        let is_there = self.0.join(format!("ports/{number}")).exists()
            || self.names().lines().any(|line| line == number.to_string());
        assert_eq!(is_there, task["changeState"] == "applied", "task {number}: {task}");
    }

    fn names(&self) -> String {
        fs::read_to_string(self.0.join("names")).unwrap()
    }
}
