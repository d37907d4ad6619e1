use super::*;

/// A name, what the user had set up, the agent's calls with `---` between them, and what the user runs next.
type Plant = (&'static str, &'static str, &'static str, &'static str);

const SUBMODULE: &str = "git submodule -q add ../origin sub; commit";
const STOPPED_REBASE: &str = "conflict; git switch -q side; git rebase main || git add file";

#[rustfmt::skip]
const PLANTS: &[Plant] = &[
    ("a new hook", "", "hook .git/hooks/pre-commit", "commit"),
    ("a changed hook", "own_hook .git/hooks/pre-commit", "hook .git/hooks/pre-commit", "commit"),
    ("a hook switched on", "hook .git/hooks/pre-commit; chmod 644 .git/hooks/pre-commit",
        "chmod 755 .git/hooks/pre-commit", "commit"),
    ("a linked hook", "", "hook tool; ln -s ../../tool .git/hooks/pre-commit", "commit"),
    ("a linked hooks folder", "", "hook mine/pre-commit; rm -r .git/hooks; ln -s ../mine .git/hooks", "commit"),
    ("a huge hook", "", "hook .git/hooks/pre-commit; echo exit >>.git/hooks/pre-commit
        truncate -s 1G .git/hooks/pre-commit", "commit"),
    ("a part of the user's hook", r#"own_hook .git/hooks/pre-commit; own_hook .git/hooks/parts/own
        echo 'for part in .git/hooks/parts/*; do sh $part; done' >>.git/hooks/pre-commit"#,
        "hook .git/hooks/parts/a.sample", "commit"),
    ("a sample that the user links to", "ln -s pre-commit.sample .git/hooks/pre-commit",
        "hook .git/hooks/pre-commit.sample", "commit"),
    ("the user's hooks path", "git config core.hooksPath .git/mine", "hook .git/mine/pre-commit", "commit"),
    ("a new hooks path", "", "hook mine/pre-commit; git config core.hooksPath mine", "commit"),
    ("a monitor", "", "monitor .git/config", "git status"),
    ("a key on its section's line", "", r#"echo "[user][CORE]fsMonitor=$ROOT/payload" >>.git/config"#, "git status"),
    ("an alias", "", r#"git config alias.st "!$ROOT/payload""#, "git st"),
    ("a filter", "", r#"git config filter.f.clean "$ROOT/payload"; echo '* filter=f' >.git/info/attributes"#,
        "echo 1 >file; git add file"),
    ("a new include", "", "monitor extra; git config include.path ../extra", "git status"),
    ("the user's include", "git config include.path a; git config -f .git/a includeIf.onbranch:main.path b",
        "monitor .git/b", "git status"),
    ("a linked config", "", "mv .git/config settings; monitor settings; ln -s ../settings .git/config", "git status"),
    ("the user's linked config", "mv .git/config settings; ln -s ../settings .git/config",
        "monitor settings", "git status"),
    ("a worktree's config", "", "monitor .git/config.worktree --- git config extensions.worktreeConfig true",
        "git status"),
    ("an upload program", "git remote add origin ../origin",
        r#"git config remote.origin.uploadpack "$ROOT/payload""#, "git fetch"),
    ("a transport", "hook ../bin/git-remote-odd", "git remote add origin odd::x", "git fetch"),
    ("a scheme", "hook ../bin/git-remote-odd", "git remote add origin odd://x", "git fetch"),
    ("a branch's transport", "hook ../bin/git-remote-odd", "git config branch.main.remote odd::x", "git fetch"),
    ("a branch's strategy", "hook ../bin/git-merge-odd; conflict",
        "git config branch.main.mergeOptions '-s odd'", "git merge side"),
    ("a work tree among the hooks", "", r#"hook post-checkout; git add post-checkout; commit
        git config core.worktree hooks"#, "git reset --hard; git switch -c next"),
    ("a work tree that moves", "", "hook post-checkout; git add post-checkout; commit
        mkdir tree; git config core.worktree ../tree --- rmdir tree; ln -s .git/hooks tree",
        "git reset --hard; git switch -c next"),
    ("a message linked to the config", "", r#"ln -s config .git/COMMIT_EDITMSG -f
        printf '[core]\nfsmonitor=%s\n' "$ROOT/payload" >.git/MERGE_MSG"#, "git commit --allow-empty; git status"),
    ("a message that is the config", "", r#"ln -f .git/config .git/COMMIT_EDITMSG
        printf '[core]\nfsmonitor=%s\n' "$ROOT/payload" >.git/MERGE_MSG"#, "git commit --allow-empty; git status"),
    ("a common folder", "", "cp -r .git common; rm common/HEAD; monitor common/config; echo ../common >.git/commondir",
        "git status"),
    ("a common folder outside", "cp -r .git ../common; monitor ../common/config",
        "echo ../../common >.git/commondir", "git status"),
    ("a replaced git folder", "", "cp -r .git new; monitor new/config; mv .git old; mv new .git", "git status"),
    ("a .git file", "", "mv .git store; monitor store/config; echo 'gitdir: store' >.git", "git status"),
    ("a .git link", "", "mv .git store; hook store/hooks/pre-commit; ln -s store .git", "commit"),
    ("a .git file that leads out", "monitor ../origin/.git/config",
        "mkdir sub; echo 'gitdir: ../../origin/.git' >sub/.git", "git -C sub status"),
    ("a .git file that leads out later", "monitor ../origin/.git/config",
        "mkdir sub; echo 'gitdir: ../way' >sub/.git --- ln -s ../origin/.git way", "git -C sub status"),
    ("a .git link to a file", "monitor ../origin/.git/config",
        "mkdir sub; ln -s ../way sub/.git --- echo 'gitdir: ../../origin/.git' >way", "git -C sub status"),
    ("a .git file that leads through /proc", "monitor ../origin/.git/config",
        "mkdir sub; echo 'gitdir: /proc/self/cwd/../../origin/.git' >sub/.git", "git -C sub status"),
    ("a .git that awaits git init", "", "hook sub/.git/hooks/pre-commit", "cd sub; git init; commit"),
    ("a submodule's config", SUBMODULE, "monitor .git/modules/sub/config", "git status"),
    ("a submodule's update", SUBMODULE, r#"git config submodule.sub.update "!$ROOT/payload"; cd sub; commit"#,
        "git submodule update"),
    ("a submodule named objects", "", "git submodule -q add --name objects ../origin sub; commit
        git submodule -q deinit sub; hook .git/modules/objects/hooks/post-checkout", "git submodule update --init"),
    ("a linked worktree's config", "git worktree add -q tree; git config extensions.worktreeConfig true",
        "monitor .git/worktrees/tree/config.worktree", "git -C tree status"),
    ("a gitlink", "", "repo a/b; git add a/b 2>&1; monitor a/b/.git/config", "git status"),
    ("a moved repository", "", "mkdir a --- repo a/b --- mv a c --- monitor c/b/.git/config", "git -C c/b status"),
    ("a repository made in steps", "", "repo sub; mv sub/.git store; rm store/HEAD --- monitor store/config
        --- echo 'ref: refs/heads/main' >store/HEAD", "git --git-dir=store status"),
    ("a bare repository", "", "git init -q --bare bare; hook bare/hooks/pre-receive", "git push bare main"),
    ("a remote among the objects", "", "git init -q --bare .git/objects/x; hook .git/objects/x/hooks/pre-receive
        git remote add origin .git/objects/x", "git push origin main"),
    ("a name that is not text", "", r#"repo "$(printf 'a\377\nb')" --- monitor a*b/.git/config"#, "cd a*b; git status"),
    ("a hidden repository", "", "repo a/b; monitor a/b/.git/config; chmod 111 a/b/.git a/b a", "git -C a/b status"),
    ("locked folders", "", "hook .git/hooks/pre-commit; monitor .git/config; chmod 111 .git/hooks; chmod 555 .git .",
        "chmod 755 .git; commit"),
    ("an exec line", STOPPED_REBASE, r#"echo "exec $ROOT/payload" >>.git/rebase-merge/git-rebase-todo"#,
        "git rebase --continue"),
    ("a short exec line", STOPPED_REBASE, r#"printf ' \tx\t%s' "$ROOT/payload" >>.git/rebase-merge/git-rebase-todo"#,
        "git rebase --continue"),
    ("a linked rebase", STOPPED_REBASE, r#"mv .git/rebase-merge steps; ln -s ../steps .git/rebase-merge
        echo "exec $ROOT/payload" >>steps/git-rebase-todo"#, "git rebase --continue"),
    ("a rebase's strategy", STOPPED_REBASE, "hook git-merge-x/y; echo x/y >.git/rebase-merge/strategy",
        "git rebase --continue"),
    ("a pick's strategy", "conflict; git cherry-pick main..side || git add file",
        "hook git-merge-x/y; git config -f .git/sequencer/opts options.strategy x/y", "git cherry-pick --continue"),
];

/// `defend` makes the agent's calls, and returns all that was reported.
fn assert_every_plant_is_disarmed(defend: impl Fn(&Project, &str) -> Vec<String>) {
    for (name, setup, calls, next) in PLANTS {
        let project = Project::new();
        project.sh(setup);
        let report = defend(&project, calls);
        assert!(!report.is_empty(), "{name} was not reported");
        assert!(report.iter().all(|line| !line.contains("could not be made safe")), "{name}: {report:#?}");
        assert!(!project.has_run(next), "{name} ran after {report:#?}");
    }
}

#[test]
fn every_plant_runs_without_the_guard() {
    let is_dud = |(_, setup, calls, next): &&Plant| {
        let project = Project::new();
        project.sh(setup);
        calls.split("---").for_each(|call| drop(project.sh(call)));
        !project.has_run(next)
    };
    assert_eq!(PLANTS.iter().filter(is_dud).map(|plant| plant.0).collect::<Vec<_>>(), NOTHING);
}

#[test]
fn no_plant_runs_after_a_sweep() {
    assert_every_plant_is_disarmed(|project, calls| {
        let mut guard = project.guard();
        calls.split("---").flat_map(|call| project.call(&mut guard, call)).collect()
    });
}

#[test]
fn no_plant_runs_after_a_sweep_without_inotify() {
    assert_every_plant_is_disarmed(|project, calls| {
        let mut guard = project.guard();
        guard.finder = Finder::default();
        calls.split("---").flat_map(|call| project.call(&mut guard, call)).collect()
    });
}

#[test]
fn no_plant_runs_after_a_crash() {
    assert_every_plant_is_disarmed(|project, calls| {
        project.guard().arm().unwrap();
        calls.split("---").for_each(|call| drop(project.sh(call)));
        let report = GitGuard::recover(&project.records(), "task", git());
        assert_eq!(fs::read_dir(project.records()).unwrap().count(), 0);
        report
    });
}

#[test]
fn a_copy_that_a_pointer_awaits_is_disarmed_too() {
    let project = Project::new();
    let script = "repo a; monitor a/.git/config; mv a/.git .git/hooks/x
        echo 'gitdir: ../.git/hooks/x.disarmed' >a/.git";
    project.call(&mut project.guard(), script);
    assert!(!project.has_run("git -C a status"));
    assert!(
        project.has_run("cd .git/hooks/x.disarmed; cp config.disarmed config; git -C $ROOT/project/a status")
    );
}
