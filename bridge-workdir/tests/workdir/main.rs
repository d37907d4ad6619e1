//! The public API, on real folders with the real git.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod cases;
mod crashes;
mod ignored;
mod oracle;
mod random;
mod worktrees;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Once,
};

use bridge_core::files::{FileStatus, Writers};
use bridge_workdir::{ApplyOutcome, Checked, DiffScope, OnConflict, Saved, TaskFolder, Update, Workdirs};

/// Each path's kind and mode, and its bytes or target.
type Listing = BTreeMap<PathBuf, (u32, Vec<u8>)>;

struct Project {
    temp: tempfile::TempDir,
    root: PathBuf,
}

impl Project {
    /// Under `/tmp`, set up by a shell script.
    fn new(script: &str) -> Self {
        Self::under("/tmp", script)
    }

    fn under(parent: &str, script: &str) -> Self {
        static HOMELESS: Once = Once::new();
        #[expect(unsafe_code, reason = "the user's own ignore file is found through the environment")]
        HOMELESS.call_once(|| {
            for name in ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"] {
                // SAFETY: every test waits here first, and only std reads the environment, under its lock.
                unsafe { std::env::set_var(name, "/nonexistent") };
            }
        });
        let temp = tempfile::tempdir_in(Path::new(parent).canonicalize().unwrap()).unwrap();
        let root = temp.path().join("project");
        fs::create_dir(&root).unwrap();
        sh(&root, script);
        Self { temp, root }
    }

    fn task(&self, folder: &str) -> TaskFolder {
        let source = self.root.join(folder).canonicalize().unwrap();
        Workdirs::new(&self.temp.path().join("state")).task(&"t".into(), &source)
    }

    /// A task that has run `script` in `folder`, and the files that it changed.
    fn run(&self, folder: &str, script: &str) -> (TaskFolder, Vec<String>) {
        let task = self.task(folder);
        task.begin().unwrap();
        sh(&self.root.join(folder), script);
        let files = changed(&task);
        (task, files)
    }
}

/// In `script`, `commit` makes the current folder a repository and commits all of it.
fn sh(folder: &Path, script: &str) -> String {
    let commit =
        "commit() { git init -q; git add -A; git -c user.name=T -c user.email=t@localhost commit -qm T; }";
    let ran = Command::new("sh")
        .arg("-ec")
        .arg(format!("{commit}\n{script}"))
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(ran.status.success(), "{script}: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8_lossy(&ran.stdout).into_owned()
}

/// No mode stops root, so for root this runs the current test again as a plain user, and says so.
fn ran_as_plain_user() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if is_root {
        let again = Command::new("unshare")
            .args(["--user", "--map-user=1000", "--map-group=1000"])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&again.stdout);
        assert!(said.contains("ok. 1 passed"), "{said}");
    }
    is_root
}

/// Gives a task a worktree of its own folder alone.
fn begin_in_worktree(task: &TaskFolder) -> Result<(), bridge_workdir::Error> {
    task.begin_in_worktree(&task.worktree().project(), &[])
}

fn changed(task: &TaskFolder) -> Vec<String> {
    let files = task.compare(&Writers::default(), |path| path.ends_with("secret")).unwrap().files;
    files.iter().map(|file| file.path.to_string_lossy().into_owned()).collect()
}

fn diff(task: &TaskFolder, path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(
        &task.diff(DiffScope { path: path.as_ref(), binary: false }, 0, 1 << 20).unwrap().diff,
    )
    .into()
}

fn whole() -> DiffScope<'static> {
    DiffScope { path: "".as_ref(), binary: true }
}

#[track_caller]
fn done(outcome: Result<ApplyOutcome, bridge_workdir::Error>) {
    assert!(matches!(outcome, Ok(ApplyOutcome::Done { .. })), "{outcome:?}");
}

fn list(root: &Path) -> Listing {
    let (mut listing, mut folders) = (Listing::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap().flatten().filter(|entry| entry.file_name() != ".git") {
            let (path, found) = (entry.path(), entry.metadata().unwrap());
            let bytes = if found.is_dir() {
                folders.push(path.clone());
                Vec::new()
            } else if found.is_symlink() {
                fs::read_link(&path).unwrap().into_os_string().into_encoded_bytes()
            } else {
                fs::read(&path).unwrap()
            };
            listing.insert(path.strip_prefix(root).unwrap().into(), (found.permissions().mode(), bytes));
        }
    }
    listing
}
