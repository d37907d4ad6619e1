//! What is removed with a worktree, and what is not.

use crate::*;

/// A task that has run `script` in a worktree.
fn in_worktree(project: &Project, script: &str) -> TaskFolder {
    let task = project.task("");
    task.begin_in_worktree().unwrap();
    sh(&task.worktree(), script);
    task
}

#[test]
fn locked_folders_do_not_keep_a_worktree() {
    if rustix::process::geteuid().is_root() {
        // No mode stops root, so the test runs again as a plain user.
        let again = Command::new("unshare")
            .args(["--user", "--map-user=1000", "--map-group=1000"])
            .arg(std::env::current_exe().unwrap())
            .arg("locked_folders_do_not_keep_a_worktree")
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&again.stdout).contains("ok. 1 passed"), "{again:?}");
        return;
    }
    let project = Project::new("mkdir -m 500 ../outside");
    let (outside, state) = (project.temp.path().join("outside"), project.temp.path().join("state"));
    let lock = format!(
        "mkdir -p cache/a/b; touch cache/a/b/f; ln -s {} cache/a/link; chmod 0 cache/a/b; chmod 555 cache/a cache .",
        outside.display()
    );
    let workdirs = Workdirs::new(&state);
    let removals: [&dyn Fn(&TaskFolder); 2] = [&TaskFolder::release, &|_| workdirs.forget(&["t".into()])];
    for remove in removals {
        remove(&in_worktree(&project, &lock));
        assert_eq!(fs::read_dir(workdirs.worktrees()).unwrap().count(), 0);
        assert_eq!(outside.metadata().unwrap().permissions().mode() & 0o777, 0o500);
    }
}
