//! What is removed with a worktree, and what is not.

use crate::*;

/// A task that has run `script` in a worktree.
fn in_worktree(project: &Project, script: &str) -> TaskFolder {
    let task = project.task("");
    begin_in_worktree(&task).unwrap();
    sh(&task.worktree().path(), script);
    task
}

#[test]
fn work_that_is_only_in_git_is_seen_and_outlasts_the_worktree() {
    let work = "echo work >f; git commit -qam work";
    for setup in ["", "commit", "commit; git gc -q; git config core.logAllRefUpdates false"] {
        let project = Project::new(&format!("mkdir sub; echo 1 | tee f sub/f; {setup}"));
        for (repo, script) in [
            ("", format!("git checkout -qb side; {work}; git checkout -q HEAD~")),
            ("", format!("git checkout -q --detach; {work}; git checkout -q HEAD~")),
            ("", format!("{work}; git gc -q; git reset -q --hard HEAD~")),
            ("", "echo work >f; git stash -q".into()),
            ("", "echo work >new; git add new; rm new".into()),
            ("sub", "cd sub; echo work >new; commit; rm new".into()),
            ("new", "mkdir new; cd new; echo work >f; commit; rm f".into()),
        ] {
            let task = in_worktree(&project, &script);
            assert!(changed(&task).is_empty() && task.worktree().has_commits(), "{setup}: {script}");
            let kept = task.release_but_commits().unwrap();
            assert!(!task.worktree().path().exists());
            let stored = sh(&kept.join(repo), "git --git-dir=.git cat-file --batch-all-objects --batch");
            assert!(stored.contains(" blob 5\nwork\n"), "{setup}: {script}");
        }
    }
}

#[test]
fn looking_around_and_ignored_files_are_no_work() {
    let project = Project::new("echo build >.gitignore; echo 1 >f; commit; echo 2 >f; commit");
    let task = in_worktree(
        &project,
        "git status; git log -p; git checkout -q HEAD~; git checkout -qb side @{-1}; git tag here
        mkdir build; cd build; echo 1 >out; commit",
    );
    assert!(changed(&task).is_empty() && !task.worktree().has_commits());
    assert_eq!(task.release_but_commits(), None);
    assert!(!task.worktree().path().exists());
}

#[test]
fn locked_folders_stop_neither_a_removal_nor_an_undo() {
    if ran_as_plain_user() {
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

    sh(&project.root, "echo '*.log' >.gitignore");
    let (task, _) = project.run("", "mkdir -p a/b c; touch a/b/f c/f c/kept.log; chmod 555 a/b a c");
    done(task.undo());
    assert_eq!(sh(&project.root, "ls . c; stat -c %a c; chmod 755 c"), ".:\nc\n\nc:\nkept.log\n555\n");
}

#[test]
fn a_repository_behind_a_link_is_not_the_worktrees() {
    let project =
        Project::new("mkdir -p vendor/lib ../other/lib; cd ../other; touch f lib/f; commit; cd lib; commit");
    let other = project.temp.path().join("other");
    let task = in_worktree(&project, &format!("rm -r vendor; ln -s {} vendor", other.display()));
    assert!(changed(&task) == ["vendor"] && !task.worktree().has_commits());
    assert_eq!(task.release_but_commits(), None);
    assert!(!task.worktree().path().exists() && other.join(".git").exists());
}

#[test]
fn commits_that_cannot_all_be_moved_all_stay() {
    if ran_as_plain_user() {
        return;
    }
    let project = Project::new("");
    let script = "touch f; commit; for repo in a b c d e; do (mkdir $repo; cd $repo; touch f; commit); done; chmod 555 e";
    let task = in_worktree(&project, script);
    changed(&task);
    sh(
        &task.release_but_commits().unwrap(),
        "for repo in . a b c d e; do test -d $repo/.git; done; chmod 755 e",
    );
}

#[test]
fn a_deleted_worktree_leaves_the_recorded_changes_and_the_source_is_not_compared() {
    for depth in [0, 1] {
        let project = Project::new("echo 1 >f");
        let delete = |task: &TaskFolder| {
            fs::remove_dir_all(task.worktree().path().ancestors().nth(depth).unwrap()).unwrap()
        };
        let unrecorded = in_worktree(&project, "echo task >f");
        delete(&unrecorded);
        assert!(matches!(
            unrecorded.compare(&Writers::default(), |_| false),
            Err(bridge_workdir::Error::WorktreeGone)
        ));

        let task = in_worktree(&project, "echo task >f");
        changed(&task);
        delete(&task);
        sh(&project.root, "echo user >mine");
        assert_eq!(changed(&task), ["f"]);
        done(task.apply());
        assert_eq!(sh(&project.root, "cat f mine"), "task\nuser\n");
    }
}

#[test]
fn a_discard_saves_every_changed_file_in_one_folder() {
    let project = Project::new("echo 1 | tee gone same");
    let is_secret = |path: &Path| path.ends_with("secret");
    assert_eq!(in_worktree(&project, "rm gone").save_work(is_secret).unwrap(), Saved::Files(None));
    let task =
        in_worktree(&project, "rm gone; mkdir d; touch d/new d/secret; truncate -s 9M big; ln -s d link");
    let Saved::Files(Some(saved)) = task.save_work(is_secret).unwrap() else { panic!() };
    let mut expected = list(&task.worktree().path());
    expected.remove(Path::new("same"));
    task.release();
    assert!(list(&saved) == expected);
}

#[test]
fn a_discard_keeps_a_worktree_whose_work_cannot_be_copied() {
    if ran_as_plain_user() {
        return;
    }
    for later in ["truncate -s 3G big", "touch locked; chmod 0 locked"] {
        let project = Project::new("");
        let task = in_worktree(&project, "touch early");
        changed(&task);
        sh(&task.worktree().path(), later);
        assert_eq!(task.save_work(|_| false).unwrap(), Saved::Worktree(task.worktree().path()));
        assert!(!matches!(task.apply(), Ok(ApplyOutcome::Done { .. })), "{later}");
    }
}

#[test]
fn a_path_is_located_however_it_is_spelled() {
    let project = Project::new("mkdir d real; touch d/f real/f same; ln -s real cur; ln -s project ../alias");
    let task = in_worktree(&project, "echo 1 >real/f; rm -r d; ln -s real d; ln -s / out");
    changed(&task);
    let locate = |path: PathBuf| task.locate(&path).map(|rest| rest.to_str().unwrap().to_owned());
    for top in [project.root.clone(), project.temp.path().join("alias"), task.worktree().path()] {
        for (path, expected) in [
            ("./real/f", Some("real/f")),
            ("cur/f", Some("real/f")),
            ("../project/real/f", Some("real/f")),
            ("d/f", Some("d/f")),
            ("out", Some("out")),
            ("same", Some("same")),
            ("never/was", Some("never/was")),
            (".", Some("")),
            ("..", None),
            ("never/../../other", None),
        ] {
            assert_eq!(locate(top.join(path)).as_deref(), expected, "{top:?} {path}");
        }
    }
    task.release();
    assert_eq!(locate(task.worktree().path().join("real/f")).unwrap(), "real/f");
}

#[test]
fn a_large_worktree_serves_the_next_task_with_nothing_left_of_the_last() {
    let project = Project::new(
        "echo out >.gitignore; mkdir -p d/e; (cd d; seq 2500 | xargs touch); echo 1 | tee a b c d/e/f; commit; sleep 0.05",
    );
    let used = in_worktree(
        &project,
        "echo 2 >a; chmod 700 b; ln -f c d/1; rm -r d/e; touch d/e new; mkdir out; git branch side; chmod 500 d",
    );
    let inode = |task: &TaskFolder| sh(&task.worktree().path(), "stat -c '%i %z' d/2");
    let first = inode(&used);
    used.release();
    sh(&project.root, "echo 3 >d/3; rm d/4");
    let next = in_worktree(&project, "test -z $(git branch --list side)");
    assert!(inode(&next) == first && list(&next.worktree().path()) == list(&project.root));
    assert!(changed(&next).is_empty());
}

#[test]
fn an_update_measures_from_the_projects_new_state_and_loses_neither_side() {
    let project =
        Project::new("mkdir sub; cd sub; seq 9 | tee merged clash dropped removed; commit; mv .git ..");
    let task = project.task("sub");
    task.begin_in_worktree(&project.root, &[]).unwrap();
    let (worktree, sub) = (task.worktree(), project.root.join("sub"));
    sh(&worktree.path(), "sed -i 1s/.*/task/ merged clash dropped; rm removed; touch ../outside");
    assert!(!worktree.is_behind().unwrap());
    sh(&sub, "sed -i 9s/.*/user/ merged removed; sed -i 1s/.*/user/ clash; rm dropped; touch added");
    let before = list(&worktree.path());
    assert!(
        matches!(worktree.update(OnConflict::Refuse).unwrap(), Update::Refused(found) if found.len() == 3)
    );
    assert!(worktree.is_behind().unwrap() && list(&worktree.path()) == before);

    assert!(matches!(worktree.update(OnConflict::Leave).unwrap(), Update::Made(found) if found.len() == 3));
    assert_eq!((worktree.is_behind().unwrap(), worktree.unresolved().unwrap().len()), (false, 2));
    assert_eq!(changed(&task), ["../outside", "clash", "dropped.task-version", "merged"]);
    sh(&worktree.path(), "echo both >clash; mv dropped.task-version dropped");
    assert!(worktree.unresolved().unwrap().is_empty() && changed(&task).len() == 4);
    done(task.apply());
    assert!(list(&project.root) == list(worktree.path().parent().unwrap()));
    assert_eq!(sh(&sub, "sed -sn '1p;$p' merged removed"), "task\nuser\n1\nuser\n");
}

#[test]
fn a_folder_that_ignores_itself_does_so_in_a_worktree_too() {
    let project = Project::new(
        "mkdir -p .pytest_cache/v; echo '*' >.pytest_cache/.gitignore; echo 1 >.pytest_cache/v/f",
    );
    let task = in_worktree(&project, "echo 2 >.pytest_cache/v/f");
    assert!(changed(&task).is_empty());
    assert_eq!(task.worktree().view().unwrap().shared, [".pytest_cache"]);
}

#[test]
fn what_git_takes_back_of_an_update_comes_again_with_the_next() {
    let project = Project::new("echo 1 | tee f own; commit");
    let task = in_worktree(&project, "echo task | tee f own");
    sh(&project.root, "echo other | tee f added");
    task.worktree().update(OnConflict::Leave).unwrap();
    sh(&task.worktree().path(), "git checkout --theirs f; git clean -fq");
    assert!(changed(&task).len() == 3 && task.worktree().has_reverts().unwrap());
    task.worktree().update(OnConflict::Refuse).unwrap();
    assert!(changed(&task) == ["own"] && !task.worktree().has_reverts().unwrap());
}
