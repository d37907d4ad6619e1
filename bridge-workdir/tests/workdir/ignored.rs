//! What git ignores, rules that change, and changes by others.

use crate::*;

fn joined(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.to_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn summary(task: &TaskFolder) -> bridge_workdir::Summary {
    task.compare(&Writers::default(), |_| false).unwrap()
}

fn not_restored(task: &TaskFolder) -> String {
    let ApplyOutcome::Done { not_restored, .. } = task.undo().unwrap() else { panic!("it has conflicts") };
    joined(&not_restored)
}

#[test]
fn rules_come_from_where_git_takes_them_and_mean_what_they_do_there() {
    for (setup, folder, expected) in [
        ("", "", "sub/a.js sub/new sub/private"),
        ("git init -q; echo private >.git/info/exclude", "", "sub/a.js sub/new"),
        ("git init -q; echo private >../mine; git config core.excludesFile ../mine", "sub", "a.js new"),
        ("git init -q; git config core.ignoreCase true; echo PRIVATE >>.gitignore", "sub", "a.js new"),
        ("commit; git add -f sub/kept.log", "sub", "a.js kept.log new private"),
        (
            "commit; git add -f sub/kept.log; git update-index --split-index",
            "sub",
            "a.js kept.log new private",
        ),
        (
            "commit; git add -f sub/kept.log; git update-index --index-version 4",
            "sub",
            "a.js kept.log new private",
        ),
        (
            "mkdir o; touch o/f; commit; git add -f sub/kept.log; git sparse-checkout set --sparse-index sub",
            "sub",
            "a.js kept.log new private",
        ),
        ("git init -q --object-format=sha256; git add -f sub/kept.log", "sub", "a.js kept.log new private"),
    ] {
        let project = Project::new(&format!(
            r"mkdir sub; printf '\357\273\277*.log\r\n\r\n*.{{js,map}}\r\n' >.gitignore; echo old >sub/kept.log; {setup}"
        ));
        let script = "cd sub 2>/dev/null || :; for f in a.js new private x.log kept.log; do echo 1 >$f; done";
        assert_eq!(project.run(folder, script).1.join(" "), expected, "{setup}");
    }
}

#[test]
fn a_damaged_index_is_an_error_at_the_start_and_no_obstacle_to_an_undo() {
    let project = Project::new("echo 1 >f; commit");
    let (task, files) = project.run("", "echo 2 >f; echo rubbish >.git/index");
    assert_eq!(files, ["f"]);
    done(task.undo());
    assert!(matches!(task.begin(), Err(bridge_workdir::Error::Index(..))));
}

#[test]
fn the_rules_of_the_end_decide_and_uncover_no_old_file() {
    for in_worktree in [false, true] {
        let project = Project::new(
            r"printf '*.lock\nnode_modules\nforced\n' >.gitignore; echo 1 | tee old.log same.lock edited.lock; commit
            mkdir node_modules; (cd node_modules; seq 1100 | xargs touch); sleep 0.03",
        );
        let task = project.task("");
        if in_worktree { begin_in_worktree(&task) } else { task.begin() }.unwrap();
        let script = r"printf '*.log\nforced\n' >.gitignore; echo 2 | tee new.lock edited.lock old.log new.log forced; git add -f forced";
        sh(&if in_worktree { task.worktree().path() } else { project.root.clone() }, script);
        let files = summary(&task).files;
        let files: Vec<_> = files.iter().map(|it| format!("{:?} {}", it.status, it.path.display())).collect();
        let expected = [
            "Modified .gitignore",
            "Modified edited.lock",
            "Added forced",
            "Added new.lock",
            "Modified old.log",
        ];
        assert_eq!(files, expected);
        done(if in_worktree { task.apply() } else { task.undo() });
        let left = sh(&project.root, "cat *.lock; ls node_modules | wc -l");
        assert_eq!(left, if in_worktree { "2\n2\n1\n1100\n" } else { "1\n1\n1100\n" });
    }
}

#[test]
fn small_ignored_files_are_restored_and_the_rest_is_named() {
    let project = Project::new(
        r"printf '.env\n*.log\n/data\n/many\nnode_modules\n__pycache__\n' >.gitignore; echo key | tee .env a.log b.log
        mkdir -p data/deep many node_modules/lib __pycache__; echo 1 | tee data/deep/f node_modules/lib/f __pycache__/f
        truncate -s 2M data/big; (cd many; seq 5100 | xargs touch)",
    );
    let script = "rm -r .env data many/1; echo 2 | tee a.log b.log new.log node_modules/lib/f __pycache__/f";
    let (task, files) = project.run("", script);
    assert!(files.is_empty() && diff(&task, "").is_empty());
    assert_eq!(joined(&summary(&task).ignored), ".env a.log b.log data/ many/ node_modules/");
    sh(&project.root, "echo later >b.log");
    assert_eq!(not_restored(&task), "b.log data/big many node_modules");
    assert_eq!(sh(&project.root, "cat .env a.log b.log data/deep/f new.log"), "key\nkey\nlater\n1\n2\n");
}

#[test]
fn an_ignored_file_that_is_moved_into_view_is_not_new_and_survives_the_undo() {
    let project = Project::new(
        r"printf '/data\n/node_modules\n' >.gitignore; mkdir data node_modules; echo 1 | tee data/small node_modules/lib
        head -c 2M /dev/urandom >data/big; (cd node_modules; seq 1100 | xargs touch); sleep 0.03",
    );
    let sums = sh(&project.root, "cksum data/*");
    let (task, files) = project.run("", "mv data seen; mv node_modules/lib .");
    assert_eq!(files, ["lib", "seen/big", "seen/small"]);
    assert!(summary(&task).files.iter().all(|file| file.status == FileStatus::Modified));
    assert_eq!(not_restored(&task), "lib node_modules");
    assert_eq!(sh(&project.root, "test ! -e seen; cksum data/*; cat lib"), sums + "1\n");
}

#[test]
fn a_worktrees_small_ignored_files_are_named_and_saved_but_not_applied() {
    let project = Project::new(r"printf '.env\n*.log\nnode_modules\n' >.gitignore; echo 1 >.env");
    let task = project.task("");
    begin_in_worktree(&task).unwrap();
    sh(&task.worktree().path(), "mkdir -p node_modules; echo 2 | tee .env a.log f node_modules/f");
    assert_eq!(joined(&summary(&task).ignored), ".env a.log");
    let ApplyOutcome::Done { saved: Some(saved), .. } = task.apply().unwrap() else { panic!() };
    assert_eq!(sh(&project.root, "ls; cat .env"), "f\n1\n");
    assert_eq!(sh(&saved, "cat .env a.log"), "2\n2\n");
}

#[test]
fn what_others_changed_is_listed_apart_and_left_by_the_undo() {
    let project = Project::new("mkdir d; echo 1 | tee both d/gone own");
    let (task, _) = project.run("", "echo 2 | tee both own theirs; rm -r d");
    let paths = |all: &[&str]| all.iter().map(Into::into).collect();
    let writers = Writers {
        others: paths(&["both", "d", "theirs"]),
        task: paths(&["both", "own"]),
        pauses: Vec::new(),
    };
    let summary = task.compare(&writers, |_| false).unwrap();
    assert_eq!((summary.files.len(), &*joined(&summary.others)), (2, "d/gone theirs"));
    assert!(!diff(&task, "").contains("theirs"));
    done(task.undo());
    assert_eq!(sh(&project.root, "ls; cat *"), "both\nown\ntheirs\n1\n1\n2\n");
}

#[test]
fn folders_that_ignore_themselves_or_hold_a_tracked_file_are_named_as_wholes() {
    let project = Project::new(
        r"printf '/data\n*.db\n' >.gitignore; mkdir -p data .venv/bin .mypy_cache; echo '*' | tee .venv/.gitignore .mypy_cache/.gitignore
        echo 1 | tee .venv/bin/python .mypy_cache/f a.db; (cd data; seq 5100 | xargs touch); git init -q; git add -f data/1",
    );
    let (task, files) = project.run("", "rm -r .venv data/2*; echo 2 >.mypy_cache/f; truncate -s 2M a.db");
    assert_eq!((files.len(), &*joined(&summary(&task).ignored)), (0, ".venv/ a.db data/"));
    assert_eq!(not_restored(&task), ".venv data");
    assert_eq!(sh(&project.root, "test ! -e .venv; cat a.db"), "1\n");
}
