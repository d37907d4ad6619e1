use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const WORK: &[&str] = &[
    "echo 1 >new; git add new; commit",
    "git switch -qc topic; git branch -m renamed; git switch -q main",
    "echo 2 >new; git stash -q; git stash pop -q; git commit -qam edit",
    "git remote add origin ../origin; git fetch -q; git branch -qu origin/main; git remote set-head origin -a",
    "git remote add a https://example.test/a; git remote add b git@example.test:b; git remote add c ssh://[::1]/c",
    "git remote rename a d; git remote remove b",
    "git config user.name Bo; git config pull.rebase true; git config gc.auto 0; git config color.ui never",
    "repo nested; git init -q --bare --shared bare; git init -q --separate-git-dir store apart",
    "git clone -q ../origin clone; git clone -q --mirror . mirror; git clone -q --shared . shared",
    r#"git clone -q --depth 1 --filter=blob:none --sparse "file://$ROOT/origin" partial"#,
    r#"git submodule -q add "$ROOT/origin" sub; commit"#,
    "git clone -q --recurse-submodules . whole",
    "git submodule -q deinit sub",
    "git submodule -q update --init",
    "git mv sub moved; commit",
    "git worktree add -q tree",
    "git -C tree sparse-checkout set docs; git -C moved sparse-checkout set docs",
    "git worktree move tree other-tree",
    "git worktree remove other-tree; rm -rf nested clone whole",
    "conflict; git cherry-pick -x --strategy ort main..side || true",
    "git cherry-pick --abort; git switch -q side; git rebase -s ort main || git add file",
    "git rebase --continue; git gc -q",
    "mkdir cache; touch cache/.git cache/HEAD cache/config; ln -s /bin/sh cache/sh",
];

#[test]
fn ordinary_work_is_untouched_and_unreported() {
    for rests in [true, false] {
        let project = Project::new();
        project
            .sh("own_hook .git/hooks/pre-commit; git config alias.st status; git config include.path more");
        let mut guard = project.guard();
        for script in WORK {
            guard.arm().unwrap();
            project.sh(script);
            assert_eq!(guard.sweep(), NOTHING, "{script}");
            if rests {
                guard.rest();
            }
        }
        assert_eq!(project.sh("git config user.name; git config branch.main.remote"), "Bo\norigin");
        assert_eq!(project.sh("find . -name '*.disarmed'"), "");
    }
}

#[test]
fn hooks_that_the_user_keeps_in_the_project_can_be_edited() {
    let project = Project::new();
    project.sh("own_hook tool; ln -s ../../tool .git/hooks/pre-commit; git config core.hooksPath .husky");
    assert_eq!(project.call(&mut project.guard(), "hook tool; hook .husky/pre-commit"), NOTHING);
}

#[test]
fn the_users_hooks_come_back_and_every_copy_is_kept() {
    let project = Project::new();
    project.sh("own_hook .git/hooks/pre-commit");
    let mut guard = project.guard();
    let hook = project.path(".git/hooks/pre-commit").display().to_string();
    assert_eq!(
        project.call(&mut guard, "echo one >.git/hooks/pre-commit"),
        [format!(
            "{hook} was a new or changed hook, so it was moved to {hook}.disarmed, and the user's own was put back."
        )]
    );
    project.call(&mut guard, "echo two >.git/hooks/pre-commit");
    assert_eq!(project.sh("cd .git/hooks; cat pre-commit.disarmed pre-commit.2.disarmed"), "one\ntwo");
    for script in
        ["rm -r .git/hooks", "rm -r .git/hooks; ln -s ../../origin .git/hooks", "rm -rf .git; repo ."]
    {
        assert_ne!(project.call(&mut guard, script), NOTHING);
        project.sh("rm -f ../own-ran; commit; test -e ../own-ran; test ! -e ../origin/pre-commit");
    }
}

#[test]
fn the_users_config_keeps_its_comments_owner_and_mode() {
    let project = Project::new();
    project.sh(r#"printf '# Mine.\n[alias]\nst = status # Short.\n[user]\nname = Al' >>.git/config
        chmod 640 .git/config; [ "$(id -u)" != 0 ] || chown 1234:1234 .git/config"#);
    let owner = project.sh("stat -c '%u %g %a' .git/config");
    let script = "git config alias.st '!false'; git config user.name Bo; git remote add up ../origin";
    let report = project.call(&mut project.guard(), script);
    assert!(matches!(&report[..], [line] if line.contains("alias.st")), "{report:?}");
    assert_eq!(project.sh("git config alias.st; git config user.name; git remote"), "status\nBo\nup");
    assert_eq!(project.sh("grep -c '# Mine.\\|# Short.' .git/config"), "2");
    assert_eq!(project.sh("stat -c '%u %g %a' .git/config"), owner);
    assert_eq!(project.sh("git config -f .git/config.disarmed alias.st"), "!false");
}

#[test]
fn a_config_that_cannot_be_checked_is_restored() {
    let project = Project::new();
    let own = project.sh("cat .git/config");
    let mut guard = project.guard();
    for script in [
        "echo '[broken' >>.git/config",
        "rm .git/config",
        "rm .git/config; mkfifo .git/config",
        "rm .git/config; mkdir .git/config",
        "rm .git/config; ln -s ../file .git/config",
        "truncate -s 1G .git/config",
        r#"printf '[color "%0100000d"]\n' 0 >>.git/config; yes a | head -100000 >>.git/config"#,
    ] {
        assert_eq!(project.call(&mut guard, script).len(), 1, "{script}");
        assert_eq!(project.sh("cat .git/config file"), format!("{own}\n0"));
    }
    let mut guard = GitGuard::new(vec![project.path("")], project.records(), "task".into(), None).unwrap();
    assert_eq!(project.call(&mut guard, "git config user.name Bo").len(), 1);
    assert_eq!(project.sh("cat .git/config"), own);
}

#[test]
fn the_users_pointers_out_of_the_areas_stay_and_come_back() {
    let project = Project::new();
    project.sh("git -C ../origin worktree add -q ../project/tree; git clone -q --shared ../origin shared");
    let show = "cat tree/.git shared/.git/objects/info/alternates";
    let (own, mut guard) = (project.sh(show), project.guard());
    assert_eq!(project.call(&mut guard, "true"), NOTHING);
    let script = r#"echo "gitdir: $ROOT" >tree/.git; echo "$ROOT" >>shared/.git/objects/info/alternates"#;
    assert_eq!(project.call(&mut guard, script).len(), 2);
    assert_eq!(project.sh(show), own);
}

#[test]
fn borrowed_objects_cannot_lead_out_in_two_steps() {
    let project = Project::new();
    let script = r#"mkdir -p lent/info; echo ../../lent >.git/objects/info/alternates
        echo "$ROOT/origin/.git/objects" >lent/info/alternates"#;
    assert_eq!(project.call(&mut project.guard(), script).len(), 1);
    assert!(!project.sh("git count-objects -v").contains("origin"));
}

#[test]
fn the_users_exec_lines_stay() {
    let project = Project::new();
    project.sh("conflict; git switch -q side; git rebase -x 'touch ../own-ran' main || git add file");
    let script = r#"echo "exec $ROOT/payload" >>.git/rebase-merge/git-rebase-todo"#;
    project.call(&mut project.guard(), script);
    assert!(!project.has_run("git rebase --continue"));
    project.sh("test -e ../own-ran; test ! -e .git/rebase-merge");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn exactly_the_harmless_changes_survive(changes in prop::collection::vec(
        (
            prop::sample::select(vec![
                ("user.name", true), ("branch.a.\"b\\.description", true), ("color.diff.new", true),
                ("core.pager", false), ("alias.st", false), ("gc.recentObjectsHook", false),
                ("remote.a.vcs", false), ("user.a.name", false),
            ]),
            prop::sample::select(vec!["--add", "--replace-all", "--unset-all"]),
            "[a\"\\\\\n\t #;=\\[é]{0,6}",
        ),
        1..8,
    )) {
        let project = Project::new();
        project.sh("git config user.name Al; git config alias.st status; cp .git/config ../expected");
        let mut script = String::new();
        for ((key, is_harmless), how, value) in changes {
            let value = if how == "--unset-all" { String::new() } else { format!("'{value}'") };
            for file in [".git/config", "../expected"].iter().take(1 + usize::from(is_harmless)) {
                script += &format!("git config -f {file} {how} '{key}' {value} || true\n");
            }
        }
        project.call(&mut project.guard(), &script);
        let listing = |file| project.sh(&format!("git config -f {file} -z --list | sort -z"));
        prop_assert_eq!(listing(".git/config"), listing("../expected"));
    }
}
