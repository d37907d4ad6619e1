//! Real git is the oracle: a plant counts only if it is seen to run without the guard.

mod lifecycle;
mod ordinary;
mod planting;

use std::{
    env, fs,
    path::PathBuf,
    process::{Command, Output},
};

use tempfile::TempDir;

use super::{Finder, GitGuard};

/// What every script can call. `$ROOT/payload` leaves the marker that [`Project::has_run`] looks for.
const PRELUDE: &str = r#"
hook() { mkdir -p "$(dirname "$1")"; cp "$ROOT/payload" "$1"; }
own_hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ntouch "$ROOT/own-ran"\n' >"$1"; chmod 755 "$1"; }
monitor() { git config --file "$1" core.fsmonitor "$ROOT/payload"; }
commit() { git commit -q --allow-empty -m "${1:-more}"; }
repo() { git init -q "$1"; (cd "$1"; echo 0 >file; git add file; commit first); }
conflict() {
    git switch -qc side; echo 1 >file; git add file; commit one; echo 1 >other; git add other; commit two
    git switch -q main; echo 2 >file; git add file; commit three
}
"#;

/// The area `project`, which is a repository, and the repository `origin` outside it.
struct Project {
    root: PathBuf,
    _folder: TempDir,
}

impl Project {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let project = Self { root: folder.path().canonicalize().unwrap(), _folder: folder };
        fs::create_dir(project.path("")).unwrap();
        let settings = "[user]\nname = Ann\nemail = ann@example.test\n[init]\ndefaultBranch = main\n\
            [protocol \"file\"]\nallow = always\n[maintenance]\nauto = false\n";
        fs::write(project.root.join("gitconfig"), settings).unwrap();
        project.sh(r#"printf '#!/bin/sh\ntouch "$ROOT/ran"\n' >../payload; chmod 755 ../payload
            repo .; repo ../origin"#);
        project
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.join("project").join(path).components().collect()
    }

    fn records(&self) -> PathBuf {
        self.root.join("records")
    }

    fn try_sh(&self, script: &str) -> Output {
        Command::new("sh")
            .args(["-ec", &format!("{PRELUDE}{script}")])
            .current_dir(self.path(""))
            .env_clear()
            .env("PATH", format!("{}/bin:{}", self.root.display(), env::var("PATH").unwrap()))
            .envs([("ROOT", &self.root), ("HOME", &self.root)])
            .env("GIT_CONFIG_GLOBAL", self.root.join("gitconfig"))
            .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_EDITOR", "true")])
            .output()
            .unwrap()
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let output = self.try_sh(script);
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    /// Whether the user's `script` runs the payload.
    fn has_run(&self, script: &str) -> bool {
        let _ = fs::remove_file(self.root.join("ran"));
        self.try_sh(script);
        self.root.join("ran").exists()
    }

    fn guard_of(&self, name: &str, areas: &[&str]) -> GitGuard {
        let areas = areas.iter().map(|area| self.path(area)).collect();
        GitGuard::new(areas, self.records(), name.to_owned(), git()).unwrap()
    }

    fn guard(&self) -> GitGuard {
        self.guard_of("task", &[""])
    }

    /// One tool call of the agent.
    #[track_caller]
    fn call(&self, guard: &mut GitGuard, script: &str) -> Vec<String> {
        guard.arm().unwrap();
        self.sh(script);
        let report = guard.sweep();
        assert_eq!(guard.sweep(), NOTHING, "{script}\n{report:#?}");
        guard.rest();
        report
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        // An ordinary user cannot remove what lies in a locked folder.
        let _ = Command::new("chmod").args(["-R", "u+rwx"]).arg(&self.root).output();
    }
}

const NOTHING: [&str; 0] = [];

fn git() -> Option<PathBuf> {
    Some(which::which("git").unwrap())
}
