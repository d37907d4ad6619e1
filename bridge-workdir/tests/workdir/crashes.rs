//! An apply or undo that is killed, and a disk that is full.

use std::{env, process::Stdio};

use crate::*;

const FILES: usize = 300;

/// A command that runs the current test again, with `variable` set.
fn this_test(launcher: &[&str], variable: &str, value: &Path) -> Command {
    let mut command = Command::new("env");
    command.args(launcher).arg(env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env(variable, value);
    command
}

#[test]
fn an_undo_that_is_killed_is_taken_back_at_the_next_start() {
    if let Some(temp) = env::var_os("UNDO_IN").map(PathBuf::from) {
        return done(Workdirs::new(&temp.join("state")).task(&"t".into(), &temp.join("project")).undo());
    }
    let project = Project::new(&format!(
        "mkdir d swap; for n in $(seq {FILES}); do echo old $n >d/$n; done; echo old | tee a swap/f z; ln a ../link; sleep 0.1"
    ));
    let old = list(&project.root);
    let (task, _) = project.run("", "sed -i s/old/new/ d/*; echo new | tee a made; rm -r swap z; touch swap");
    let (new, root) = (list(&project.root), &project.root);
    let draft = format!("d/.{}.tmp", &blake3::hash(b"d/1").to_hex()[..16]);
    let is_old = |path: &str| fs::read(root.join(path)).is_ok_and(|bytes| bytes.starts_with(b"old"));
    let moments: [&dyn Fn() -> bool; 4] =
        [&|| !root.join("made").exists(), &|| root.join(&draft).exists(), &|| is_old("a"), &|| is_old("d/2")];
    for has_come in moments {
        // On a busy machine the undo can be over before the kill lands.
        let was_caught = (0..20).any(|_| {
            let mut undo =
                this_test(&[], "UNDO_IN", project.temp.path()).stdout(Stdio::null()).spawn().unwrap();
            while !has_come() && undo.try_wait().unwrap().is_none() {}
            undo.kill().and_then(|()| undo.wait()).unwrap();
            let found = list(root);
            assert!(Workdirs::new(&project.temp.path().join("state")).recover().is_empty());
            if list(root) == old {
                done(task.apply());
            }
            assert!(list(root) == new && sh(root, "cat ../link") == "new\n");
            found != old && found != new
        });
        assert!(was_caught);
    }
    done(task.undo());
    assert!(list(root) == old);
}

#[test]
fn a_full_disk_costs_neither_its_room_nor_the_undo() {
    let Some(small) = env::var_os("SMALL_DISK").map(PathBuf::from) else {
        let small = tempfile::tempdir().unwrap();
        let ran = this_test(&["unshare", "--map-root-user", "--mount"], "SMALL_DISK", small.path())
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&ran.stdout);
        return assert!(said.contains("ok. 1 passed"), "{said}");
    };
    let project = Project::new("echo dirty >work; head -c 3M /dev/urandom >big");
    sh(&small, r#"mount -t tmpfs -o size=2M none "$PWD""#);
    let task = Workdirs::new(&small).task(&"t".into(), &project.root);
    assert!(task.begin().is_err());
    sh(&small, "head -c 1900K /dev/zero >room; rm room");

    sh(&project.root, "rm big");
    task.begin().unwrap();
    sh(&project.root, "rm work");
    sh(&small, "cat /dev/zero >filler || true");
    assert!(task.compare(|_| false).is_err());
    sh(&small, "rm filler");
    assert_eq!(changed(&task), ["work"]);
    done(task.undo());
    assert_eq!(sh(&project.root, "cat work"), "dirty\n");
}
