//! An apply or undo that is killed at each step, and a disk that is full at each step.

use std::{env, os::unix::process::CommandExt, process::Stdio};

use nix::{
    sys::{
        ptrace,
        signal::{Signal, killpg, raise},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

use crate::*;

const SETUP: &str =
    "mkdir d swap; echo old | tee a d/1 d/2 swap/f z; seq 3000 >big; ln a ../link; ln -s a l; sleep 0.05";
const WORK: &str =
    "sed -i s/old/new/ d/*; echo new | tee a made; rm -r swap z; touch swap; ln -sf z l; seq 5000 >big
    mkdir -m 700 n; seq 2000 >n/f";

/// A command that runs the current test again, with `variable` set.
fn this_test(launcher: &[&str], variable: &str, value: &Path) -> Command {
    let mut command = Command::new("env");
    command.args(launcher).arg(env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env(variable, value);
    command
}

/// Follows a command's traced thread from one system call to the next, and kills it once `is_due` says so.
/// Returns whether it came to that.
fn kill_when(mut command: Command, mut is_due: impl FnMut() -> bool) -> bool {
    let child = command.process_group(0).stdout(Stdio::null()).spawn().unwrap().id().cast_signed();
    let mut was_killed = false;
    while let Ok(status) = waitpid(Pid::from_raw(-child), Some(WaitPidFlag::__WALL)) {
        match status {
            WaitStatus::Stopped(..) if !was_killed && is_due() => {
                was_killed = killpg(Pid::from_raw(child), Signal::SIGKILL).is_ok()
            }
            WaitStatus::Stopped(thread, _) => _ = ptrace::syscall(thread, None),
            WaitStatus::Exited(_, code) => assert_eq!(code, 0),
            _ => {}
        }
    }
    was_killed
}

#[test]
fn an_apply_or_undo_that_is_killed_at_any_step_leaves_the_project_whole() {
    if let Some(temp) = env::var_os("TRACED_IN").map(PathBuf::from) {
        let task = Workdirs::new(&temp.join("state")).task(&"t".into(), &temp.join("project"));
        ptrace::traceme().and_then(|()| raise(Signal::SIGSTOP)).unwrap();
        return done(if task.worktree().path().exists() { task.apply() } else { task.undo() });
    }
    for in_worktree in [false, true] {
        let project = Project::new(SETUP);
        let (root, task, state) = (&project.root, project.task(""), project.temp.path().join("state"));
        let old = list(root);
        if in_worktree { begin_in_worktree(&task) } else { task.begin() }.unwrap();
        let folder = if in_worktree { task.worktree().path() } else { root.clone() };
        sh(&folder, WORK);
        changed(&task);
        let (from, to) = if in_worktree { (old, list(&folder)) } else { (list(root), old) };

        // A step is any system call that changes the project or the rollback file.
        let look = || (list(root), state.join("snapshots/rollbacks/t").exists());
        let mut steps = 0;
        loop {
            let (mut last, mut left) = (look(), steps);
            let has_come = || {
                let now = look();
                left -= usize::from(std::mem::replace(&mut last, now.clone()) != now);
                left == 0
            };
            let was_killed = kill_when(this_test(&[], "TRACED_IN", project.temp.path()), has_come);
            assert!(Workdirs::new(&state).recover().is_empty());
            let found = list(root);
            assert!(found == to || (found == from && was_killed), "step {steps}: {found:?}");
            assert_eq!(sh(root, "cat ../link"), sh(root, "cat a"));
            assert_eq!(task.receipt().is_some(), found == to);
            if found == to {
                break;
            }
            steps += 1;
        }
        assert!(steps > 20, "{steps}");
    }
}

/// Tries `step` with no room on the disk, and then with a page more each time until it works. After each failure
/// the project must be as it was.
fn with_ever_more_room(disk: &Path, root: &Path, step: impl Fn() -> bool) {
    let before = list(root);
    for pages in 0..200 {
        sh(disk, &format!("head -c {} /dev/zero >room; cat /dev/zero >filler || :; rm room", pages * 4096));
        let has_worked = step();
        sh(disk, "rm filler");
        if has_worked {
            return assert!(pages > 0, "the disk was not full");
        }
        assert!(list(root) == before, "with {pages} pages free");
    }
    panic!("it never worked");
}

#[test]
fn a_full_disk_at_any_step_of_a_task_leaves_the_project_whole() {
    let Some(small) = env::var_os("SMALL_DISK").map(PathBuf::from) else {
        let small = tempfile::tempdir().unwrap();
        let ran = this_test(&["unshare", "--map-root-user", "--mount"], "SMALL_DISK", small.path())
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&ran.stdout);
        return assert!(said.contains("ok. 1 passed"), "{said}");
    };
    sh(&small, r#"mount -t tmpfs -o size=2M none "$PWD""#);
    let too_large = Project::new("head -c 3M /dev/urandom >big");
    assert!(Workdirs::new(&small).task(&"t".into(), &too_large.root).begin().is_err());
    sh(&small, "head -c 1900K /dev/zero >room; rm room");

    for in_worktree in [false, true] {
        let project = Project::under(small.to_str().unwrap(), &format!("{SETUP}; git init -q --template="));
        let (root, task) = (&project.root, project.task(""));
        let (old, when_full) =
            (list(root), |step: &dyn Fn() -> bool| with_ever_more_room(&small, root, step));
        when_full(&|| if in_worktree { begin_in_worktree(&task) } else { task.begin() }.is_ok());
        let folder = if in_worktree { task.worktree().path() } else { root.clone() };
        sh(&folder, WORK);
        let new = list(&folder);
        when_full(&|| task.refresh(|_| false).is_ok());
        when_full(&|| task.diff(whole(), 0, 1 << 20).is_ok());
        assert!(diff(&task, "").contains("+5000\n") && diff(&task, "").ends_with("-old\n"));
        if in_worktree {
            when_full(&|| task.apply().is_ok());
            assert!(list(root) == new);
        }
        when_full(&|| task.undo().is_ok());
        assert!(list(root) == old);
    }
}
