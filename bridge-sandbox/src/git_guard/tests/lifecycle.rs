use std::{
    os::unix::fs::symlink,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::*;

#[test]
fn the_users_changes_at_rest_are_left_alone() {
    let project = Project::new();
    let mut guard = project.guard();
    project.call(&mut guard, "true");
    project.sh("hook .git/hooks/pre-commit; repo sub; monitor sub/.git/config");
    assert_eq!(guard.sweep(), NOTHING);
    assert_eq!(GitGuard::recover(&project.records(), "task", git()), NOTHING);
    assert_eq!(
        thread::scope(|scope| scope.spawn(|| project.call(&mut guard, "true")).join().unwrap()),
        NOTHING
    );
    assert!(project.has_run("commit") && project.has_run("git -C sub status"));
}

#[test]
fn arming_again_trusts_nothing_new() {
    let project = Project::new();
    let mut guard = project.guard();
    guard.arm().unwrap();
    project.sh("hook .git/hooks/pre-commit");
    assert_eq!(project.call(&mut guard, "true").len(), 1);
}

#[test]
fn a_guard_does_not_trust_what_another_guards_agent_has_planted() {
    let project = Project::new();
    project.sh("mkdir a; repo b; own_hook .git/hooks/post-commit; own_hook b/.git/hooks/pre-commit");
    let (mut first, mut second) =
        (project.guard_of("a", &["a", ".git"]), project.guard_of("b", &["b", ".git"]));
    first.arm().unwrap();
    project.sh("hook .git/hooks/pre-commit; monitor .git/config");
    second.arm().unwrap();
    assert_eq!(first.sweep().len(), 2);
    first.rest();
    assert_eq!(second.sweep(), NOTHING);
    assert!(!project.has_run("commit"));
    project.sh("test -e ../own-ran; hook .git/hooks/pre-commit");
    assert_eq!(second.sweep().len(), 1);
}

#[test]
fn a_guard_that_could_not_finish_stays_armed() {
    let project = Project::new();
    project.sh("git config core.hooksPath .git/a/b; own_hook .git/a/b/pre-commit");
    let mut guard = project.guard();
    guard.arm().unwrap();
    project.sh("rm -r .git/a; touch .git/a");
    assert!(guard.sweep()[0].contains("could not be made safe"));
    guard.rest();
    project.sh("rm .git/a");
    assert_eq!(project.call(&mut guard, "true").len(), 1);
    project.sh("commit; test -e ../own-ran");
}

#[test]
fn a_damaged_record_is_reported_and_stops_no_other_guard() {
    let project = Project::new();
    let mut guard = project.guard();
    fs::write(project.records().join("old"), "").unwrap();
    assert_eq!(project.call(&mut guard, "true"), NOTHING);
    assert_eq!(GitGuard::recover(&project.records(), "old", git()).len(), 1);
    assert_eq!(GitGuard::recover(&project.records(), "old", git()), NOTHING);
}

#[test]
fn modes_are_put_back() {
    let project = Project::new();
    let script = "repo a; hook a/.git/hooks/pre-commit; chmod 500 a/.git/hooks; chmod 111 a/.git; chmod 0 a";
    assert_eq!(project.call(&mut project.guard(), script).len(), 1);
    assert_eq!(project.sh("stat -c %a a; chmod 700 a; stat -c %a a/.git a/.git/hooks"), "0\n111\n500");
}

#[test]
fn an_area_that_the_user_makes_again_is_still_guarded() {
    let project = Project::new();
    let mut guard = project.guard_of("task", &["build"]);
    for _ in 0..2 {
        project.sh("rm -rf build; mkdir build");
        assert_eq!(project.call(&mut guard, "repo build/a; monitor build/a/.git/config").len(), 1);
    }
}

#[test]
fn a_flood_of_events_hides_nothing() {
    let project = Project::new();
    let mut guard = project.guard();
    guard.arm().unwrap();
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    for _ in 0..=limit.trim().parse::<usize>().unwrap() / 4 {
        fs::rename(project.path("file"), project.path("moved")).unwrap();
        fs::rename(project.path("moved"), project.path("file")).unwrap();
    }
    for name in ["a", "b"] {
        assert_eq!(project.call(&mut guard, &format!("repo {name}; monitor {name}/.git/config")).len(), 1);
    }
}

#[test]
fn a_path_too_long_for_one_call_hides_nothing() {
    let project = Project::new();
    let script = r#"repo a; hook a/.git/hooks/pre-commit; name=$(printf %0200d 0)
        for level in $(seq 25); do mkdir b; mv a "b/$name"; mv b a; done"#;
    assert_eq!(project.call(&mut project.guard(), script).len(), 1);
}

#[test]
fn nothing_is_written_through_a_link_that_is_swapped_in() {
    let project = Project::new();
    project.sh("own_hook .git/hooks/pre-commit; hook ../outside/post-commit; chmod 555 ../outside");
    let show = "stat -c '%n %a %z' ../outside ../outside/*";
    let (before, mut guard, is_done) = (project.sh(show), project.guard(), AtomicBool::new(false));
    guard.arm().unwrap();
    let (hooks, spare) = (project.path(".git/hooks"), project.path("spare"));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let _ = symlink(project.root.join("outside"), &spare);
                let _ = renameat_with(CWD, &hooks, CWD, &spare, RenameFlags::EXCHANGE);
            }
        });
        (0..100).for_each(|_| drop(guard.sweep()));
        is_done.store(true, Ordering::Relaxed);
    });
    guard.sweep();
    assert_eq!(project.sh(show), before);
    assert!(!project.has_run("commit"));
}
