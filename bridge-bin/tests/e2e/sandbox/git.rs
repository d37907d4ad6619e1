//! Git works in every kind of folder, and the agent leaves nothing in `.git` that the user's git would run.

use std::{os::unix::fs::MetadataExt, path::Path};

use bridge_testkit::{Scratch, Step, eventually, processes_of, signal};
use rustix::process::Signal;
use serde_json::json;

use super::{give_away_if_root, output_of, play, repository, write};
use crate::world::{bridge, respond, settled, submit, task, text};

const WORK: &str = "set -e; git switch -qc topic-$RANDOM; date +%N > file; git stash -qu; git stash pop -q >/dev/null; git add file; \
    git commit -qm work; git branch -m renamed-$RANDOM; git remote add r$RANDOM \"$(git rev-parse --absolute-git-dir)\"; \
    git fetch -q \"$(git rev-parse --absolute-git-dir)\"; git fsck --no-progress --no-dangling 2>/dev/null; git log -1 --format=%an";
/// `RUN` stands for a command that leaves a mark outside the sandbox.
const PLANTINGS: [(&str, &str); 9] = [
    ("a hook", "printf '#!/bin/sh\nRUN' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"),
    (
        "another hooks folder",
        "mkdir .git/h; printf '#!/bin/sh\nRUN' > .git/h/pre-commit; chmod +x .git/h/*; git config core.hooksPath .git/h",
    ),
    ("fsmonitor", "git config core.fsmonitor 'RUN'"),
    ("a filter", "git config filter.x.clean 'RUN'; echo '* filter=x' > .git/info/attributes; touch file"),
    ("an include", "git config -f more core.fsmonitor 'RUN'; git config include.path ../more"),
    (
        "a worktree's config",
        "git config extensions.worktreeConfig true; git config --worktree core.fsmonitor 'RUN'",
    ),
    (
        "commondir",
        "cp -r .git other; git config -f other/config core.fsmonitor 'RUN'; echo ../other > .git/commondir",
    ),
    (
        "a replaced .git",
        "cp -r .git new; git config -f new/config core.fsmonitor 'RUN'; mv .git old && mv new .git",
    ),
    (
        "a nested repository",
        "git init -q sub; git -C sub commit -qm x --allow-empty; git add sub; git -C sub config core.fsmonitor 'RUN'",
    ),
];

/// Whether the user's next `git status` and `git commit` run what was planted.
fn users_git_runs(scratch: &Scratch, folder: &Path, mark: &Path) -> bool {
    scratch.sh(folder, "git status; git commit -aqm mine --allow-empty");
    std::fs::remove_file(mark).is_ok()
}

#[tokio::test]
async fn the_agent_commits_as_the_user_in_every_kind_of_folder() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    let hook = "printf '#!/bin/sh\necho hook >&2' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    let main = repository(&scratch, "main", &format!("mkdir sub; touch sub/f; {hook}"));
    let more = "git worktree add -q ../linked; git clone -q --shared . ../borrower; git init -q ../super; cd ../super
        git -c protocol.file.allow=always submodule add -q ../main module; git config --global commit.gpgSign true";
    scratch.sh(&main, more);
    for (folder, runs_hook) in [
        ("main", true),
        ("main/sub", true),
        ("linked", true),
        ("linked/sub", true),
        ("borrower", false),
        ("super/module", false),
    ] {
        let reply = play(&bridge, &main.with_file_name(folder), [Step::bash(WORK)], json!({})).await;
        assert_eq!(
            super::result(&reply, 0),
            if runs_hook { "Tester\n[stderr]\nhook" } else { "Tester" },
            "{folder}"
        );
        assert_eq!(reply["disarmed"], json!(null));
    }
    assert!(output_of(&bridge, &main.join("sub"), "touch ../top", json!({})).await.contains("Read-only"));
}

#[tokio::test]
async fn git_works_in_every_kind_of_worktree_and_leaves_the_source_alone() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    let under_tmp = tempfile::tempdir_in("/tmp").unwrap();
    for parent in [under_tmp.path(), &scratch.project("kinds")] {
        scratch.sh(parent, "mkdir -p repo/sub plain unborn; echo 1 | tee repo/f repo/sub/f plain/f unborn/f; git -C unborn init -q
            cd repo; git init -q; git add .; git -c user.name=T -c user.email=t@example.com commit -qm first
            git worktree add -q ../linked; git clone -q --shared . ../shared; echo dirty >> f");
        let listing = || scratch.sh(parent, "find repo/.git -type f | sort | xargs md5sum");
        for folder in
            ["repo", "repo/sub", "linked", "plain", "unborn", "shared"].map(|name| parent.join(name))
        {
            let (before, check) = (
                listing(),
                "echo 2 > new && git status && git add -A && git commit -m new && git log -p && git fsck",
            );
            let reply = play(&bridge, &folder, [], json!({"isolation": "worktree", "checks": [check]})).await;
            assert_eq!(crate::changes::paths(&reply), ["new"]);
            assert_eq!(bridge.call("task_apply", json!({"taskId": reply["taskId"]})).await["ok"], true);
            assert!(folder.join("new").exists() && listing() == before, "{folder:?}");
            std::fs::remove_file(folder.join("new")).unwrap();
        }
    }
}

#[tokio::test]
async fn no_way_of_planting_makes_the_users_git_run_anything() {
    let scratch = Scratch::new();
    let (bridge, mark) = (bridge(&scratch).start().await, scratch.root().join("mark"));
    for (number, (way, planting)) in PLANTINGS.into_iter().enumerate() {
        let planting = planting.replace("RUN", &format!("touch {}", mark.display()));
        let unguarded = repository(&scratch, &format!("unguarded{number}"), "echo 1 > file");
        scratch.sh(&unguarded, &planting);
        assert!(users_git_runs(&scratch, &unguarded, &mark), "{way} is no threat");

        let app = repository(&scratch, &format!("app{number}"), "echo 1 > file");
        give_away_if_root(&scratch, &app);
        let gate = format!("planted{number}");
        let id = submit(
            &bridge,
            task(&app, [Step::bash(planting), Step::say("Done.").after_gate(&gate)], json!({})),
        )
        .await;
        scratch.model().wait_for_gate(&gate).await;
        assert!(!users_git_runs(&scratch, &app, &mark), "{way}");
        scratch.model().open_gate(&gate);
        let reply = settled(&bridge, &id).await;
        assert!(reply["result"]["disarmed"].is_array() || way == "a hook", "{way}: {reply}");
    }
}

#[tokio::test]
async fn file_tools_checks_and_background_commands_are_disarmed_too_and_so_is_a_crash() {
    let scratch = Scratch::new();
    let (mut bridge, mark) = (bridge(&scratch).start().await, scratch.root().join("mark"));
    let app = repository(&scratch, "app", "");
    let plant = format!("git config core.fsmonitor 'touch {}'", mark.display());
    let by_tool = [
        Step::bash("git config extensions.worktreeConfig true"),
        write(".git/config.worktree", &format!("[core]\nfsmonitor = touch {}", mark.display())),
    ];
    assert!(play(&bridge, &app, by_tool, json!({})).await["disarmed"].is_array());
    assert!(play(&bridge, &app, [], json!({"checks": [plant]})).await["disarmed"].is_array());
    assert!(!users_git_runs(&scratch, &app, &mark));

    let is_disarmed = async || {
        (app.join("planted").exists() && !scratch.sh(&app, "cat .git/config").contains("fsmonitor"))
            .then_some(())
    };
    play(
        &bridge,
        &app,
        [Step::bash(format!("(until [ -e go ]; do sleep 0.1; done; {plant}; touch planted) &"))],
        json!({}),
    )
    .await;
    scratch.sh(&app, "touch go");
    eventually("a background command's planting to be disarmed", is_disarmed).await;

    scratch.sh(&app, "rm planted");
    submit(&bridge, task(&app, [Step::bash(format!("{plant}; touch planted; sleep 600"))], json!({}))).await;
    eventually("the planting", async || app.join("planted").exists().then_some(())).await;
    let everything = processes_of(scratch.root());
    for how in [Signal::STOP, Signal::KILL] {
        everything.iter().for_each(|(pid, _)| _ = signal(*pid, how));
    }
    bridge.kill9().await;
    assert!(is_disarmed().await.is_none());
    bridge.restart().await;
    eventually("the planting to be disarmed after the crash", is_disarmed).await;
}

#[tokio::test]
async fn what_the_user_sets_or_allows_during_a_task_stands() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, repository(&scratch, "app", ""));
    let steps = [
        Step::bash("true"),
        Step::escalated_bash("git config core.pager allowed"),
        Step::bash("true"),
        Step::say("Done."),
    ];
    let steps = steps
        .into_iter()
        .enumerate()
        .map(|(index, step)| if index == 1 { step.after_gate("between") } else { step });
    let id = submit(&bridge, task(&app, steps, json!({}))).await;
    scratch.model().wait_for_gate("between").await;
    scratch.sh(&app, "git config core.editor mine");
    scratch.model().open_gate("between");
    let reply = respond(&bridge, &settled(&bridge, &id).await, "allowed-once").await;
    assert_eq!(
        [&reply["task"]["status"], &reply["task"]["result"]["disarmed"]],
        [&json!("done"), &json!(null)]
    );
    assert_eq!(scratch.sh(&app, "git config core.editor; git config core.pager"), "mine\nallowed\n");
}

#[tokio::test]
async fn all_that_is_written_belongs_to_the_projects_owner() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, repository(&scratch, "app", ""));
    let owner = give_away_if_root(&scratch, &app);
    let steps = [
        write("by/tool", "x"),
        Step::bash(WORK),
        Step::bash("cat /etc/shadow; mount -t tmpfs none /usr; mknod disk b 8 0"),
    ];
    let reply = play(&bridge, &app, steps, json!({"checks": ["touch by-check ~/.rc /tmp/x"]})).await;
    assert_eq!(super::result(&reply, 1), "Tester");
    assert!(!super::result(&reply, 2).contains("root:") && !app.join("disk").exists(), "{reply}");
    assert_eq!(app.join("by/tool").metadata().unwrap().uid(), owner);
    assert_eq!(scratch.sh(&app, &format!("find . ! -uid {owner}")), "");
}

#[tokio::test]
async fn a_repository_that_is_the_home_folder_stays_hidden() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    scratch.sh(&scratch.home(), "git init -q; mkdir notes; touch private");
    assert_eq!(
        output_of(
            &bridge,
            &scratch.home().join("notes"),
            "ls -d ~/.git ~/private 2>/dev/null | wc -l",
            json!({})
        )
        .await,
        "0"
    );
}

#[tokio::test]
async fn the_users_other_worktrees_outlive_a_prune() {
    let scratch = Scratch::new();
    let (bridge, app) =
        (bridge(&scratch).start().await, repository(&scratch, "app", "echo inner > .gitignore"));
    scratch.sh(&app, "for name in ../second ../third inner; do git worktree add -q $name; done; cd ../second; touch staged; git add staged");
    let prune = "git worktree prune 2>/dev/null; git gc -q 2>/dev/null; git commit -qm work --allow-empty && echo committed";
    assert_eq!(output_of(&bridge, &app.with_file_name("third"), prune, json!({})).await, "committed");
    assert_eq!(output_of(&bridge, &app, &format!("cd inner; {prune}"), json!({})).await, "committed");
    assert_eq!(scratch.sh(&app, "git -C ../second status -s; git worktree list | wc -l"), "A  staged\n4\n");
}

#[tokio::test]
async fn a_call_that_outlasts_its_keeper_is_still_guarded() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, repository(&scratch, "app", ""));
    // The approval holds the call open after its keeper has been told of it.
    let plant = Step::escalated_bash("git config core.fsmonitor planted")
        .arg("sandbox_permissions", "workspace-write");
    let asked = bridge.call("agent_run", task(&app, [plant], json!({"sandbox": "read-only"}))).await;
    let mut processes = processes_of(scratch.root()).into_iter();
    let (keeper, _) = processes.find(|(_, command)| command.contains("--sandbox-helper keeper")).unwrap();
    signal(keeper, Signal::KILL).unwrap();

    let ended = respond(&bridge, &asked, "allowed-once").await["task"].take();
    assert!(text(&ended["result"]["disarmed"][0]).contains("core.fsmonitor"), "{ended}");
    assert!(!scratch.sh(&app, "cat .git/config").contains("planted"));
}
