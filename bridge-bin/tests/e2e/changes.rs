//! What a task changed: `files`, diffs, undo and worktrees.

use std::{fs, path::Path};

use bridge_testkit::{Bridge, Scratch, Step, eventually, script};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::world::{assert_failure, bridge, done, settled, submit, task, text};

const COMMIT: &str = "git add -A && git -c user.name=t -c user.email=t@example.com commit -qm work";

pub fn paths(result: &Value) -> Vec<&str> {
    let files = result["files"].as_array().unwrap_or_else(|| panic!("no files: {result}"));
    files.iter().map(|file| text(&file["path"])).collect()
}

pub fn isolated() -> Value {
    json!({"isolation": "worktree"})
}

pub async fn on(bridge: &Bridge, tool: &str, task: &Value) -> Value {
    bridge.call(tool, json!({"taskId": task.get("taskId").unwrap_or(task)})).await
}

fn sh(scratch: &Scratch, folder: &Path, command: &str) -> String {
    let output = scratch.command("sh").args(["-ec", command]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The mode and bytes of every file, those of git included.
fn state(scratch: &Scratch, folder: &Path) -> String {
    sh(scratch, folder, "find . -type f -printf '%m ' -exec cksum {} ';' | sort")
}

fn worktrees(bridge: &Bridge) -> usize {
    fs::read_dir(bridge.state_dir().join("worktrees")).map_or(0, Iterator::count)
}

#[tokio::test]
async fn files_and_undo_cover_the_task_alone() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    sh(&scratch, &app, &format!(
        "git init -q; echo '* text=auto' > .gitattributes; printf 'a\\r\\nb\\r\\n' > crlf; seq 3 > dirty; seq 3 > run
         chmod 750 run; {COMMIT}; echo 4 >> dirty; printf 'c\\r\\n' >> crlf; echo 1 > untracked; chmod 600 untracked"
    ));
    let before = state(&scratch, &app);
    let edit = || {
        task(&app, [Step::bash("echo new > crlf; chmod 644 run; rm untracked; echo 1 > '新 a'")], json!({}))
    };
    let first = done(&bridge, edit()).await;
    assert_eq!(paths(&first), ["crlf", "run", "untracked", "新 a"]);
    let diff = on(&bridge, "task_diff", &first).await;
    assert!(text(&diff["diff"]).contains("+new") && !text(&diff["diff"]).contains("dirty"), "{diff}");
    std::os::unix::fs::symlink(&app, scratch.home().join("link")).unwrap();
    let diff_of =
        async |path| bridge.call("task_diff", json!({"taskId": first["taskId"], "path": path})).await;
    for path in ["crlf", "~/link/crlf"] {
        assert_eq!(text(&diff_of(path).await["diff"]).matches("diff --git").count(), 1, "{path}");
    }
    assert_failure(&diff_of("../other").await, "invalid-argument", "outside the task's folder");

    let running = submit(&bridge, task(&app, [Step::say("Late.").after_gate("busy")], json!({}))).await;
    scratch.model().wait_for_gate("busy").await;
    assert_failure(&on(&bridge, "task_undo", &first).await, "busy", text(&running));
    scratch.model().open_gate("busy");
    settled(&bridge, &running).await;
    assert_eq!(on(&bridge, "task_undo", &first).await["ok"], true);
    assert_eq!(state(&scratch, &app), before);

    let second = done(&bridge, edit()).await;
    fs::write(app.join("crlf"), "later\n").unwrap();
    let edited = state(&scratch, &app);
    let undo = ["call", "task_undo", &json!({"taskId": second["taskId"]}).to_string()];
    assert_eq!(crate::shell::cli(&bridge, &undo).await.json()["conflicts"][0]["path"], "crlf");
    assert_eq!(state(&scratch, &app), edited);

    let large = scratch.project("large");
    sh(&scratch, &large, "for n in $(seq 50); do truncate -s 60M $n; done");
    let unseen = done(&bridge, task(&large, [Step::bash("touch ran")], json!({}))).await;
    assert!(unseen["files"].is_null() && text(&unseen["filesUnknown"]).contains("more than"), "{unseen}");
    assert!(large.join("ran").exists());
    assert_eq!(on(&bridge, "task_undo", &unseen).await["code"], "folder-too-large");
    assert_eq!(bridge.call("agent_run", task(&large, [], isolated())).await["code"], "folder-too-large");
    assert_eq!(worktrees(&bridge), 0);
}

#[tokio::test]
async fn four_worktrees_run_at_once_and_the_one_that_conflicts_changes_nothing() {
    let scratch = Scratch::new();
    let (bridge, app) =
        (bridge(&scratch).settings(json!({"maxAgents": 4})).start().await, scratch.project("app"));
    sh(&scratch, &app, &format!("git init -q; seq 30 > lines; {COMMIT}; echo uncommitted > dirty"));
    let mut ids = Vec::new();
    for (name, line) in [("a", 1), ("b", 15), ("c", 30), ("d", 1)] {
        let work =
            format!("sed -i '{line}s/.*/{name}/' lines && cp dirty {name} && {COMMIT} && echo committed");
        ids.push(submit(&bridge, task(&app, [Step::bash(work).after_gate(name)], isolated())).await);
        scratch.model().wait_for_gate(name).await;
    }
    let before = state(&scratch, &app);
    for (id, name) in ids.iter().zip(["a", "b", "c", "d"]) {
        scratch.model().open_gate(name);
        let reply = settled(&bridge, id).await;
        assert_eq!(paths(&reply["result"]), [name, "lines"]);
        assert_eq!(text(&reply["result"]["toolResults"][0]).trim(), "committed");
        let read =
            bridge.call("fs_read", json!({"path": Path::new(text(&reply["worktree"])).join(name)})).await;
        assert!(read.to_string().contains("uncommitted"), "{read}");
    }
    assert_eq!(state(&scratch, &app), before);

    let applied = join_all(ids.iter().map(|id| on(&bridge, "task_apply", id))).await;
    let losers: Vec<_> = (0..4).filter(|index| applied[*index]["ok"] != true).collect();
    assert!(losers == [0] || losers == [3], "{applied:?}");
    let (loser, winner) = if losers == [0] { ("a", "d") } else { ("d", "a") };
    assert_eq!(sh(&scratch, &app, "grep '[a-d]' lines"), format!("{winner}\nb\nc\n"));
    let merged = state(&scratch, &app);
    assert_eq!(on(&bridge, "task_apply", &ids[losers[0]]).await["conflicts"][0]["path"], "lines");
    assert!(state(&scratch, &app) == merged && !app.join(loser).exists());
    assert_eq!(worktrees(&bridge), 1);
    let discarded = on(&bridge, "task_undo", &ids[losers[0]]).await;
    assert!(Path::new(text(&discarded["savedTo"])).join(loser).exists());

    assert!(done(&bridge, task(&app, [], isolated())).await["worktree"].is_null());
    let unprompted = task(&app, [], json!({"isolation": "worktree", "model": "nope"}));
    assert_eq!(bridge.call("agent_run", unprompted).await["code"], "unknown-model");
    let cancelled = submit(&bridge, task(&app, [Step::say("Never.").after_gate("never")], isolated())).await;
    assert_eq!(on(&bridge, "task_cancel", &cancelled).await["status"], "cancelled");
    assert_eq!(worktrees(&bridge), 0);
}

#[tokio::test]
async fn the_bridge_runs_nothing_that_the_agent_plants_in_a_repository() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let marker = scratch.project("outside").join("ran");
    sh(
        &scratch,
        &app,
        &format!("git init -q; seq 9 > f; {COMMIT}; git init -q nested; cd nested; seq 9 > f; {COMMIT}"),
    );
    let plant = format!(
        r#"for repo in . nested; do (cd $repo; mkdir -p .git/hooks; trap=$PWD/.git/trap
        printf '#!/bin/sh\nps -o args= -p $PPID -p $(ps -o ppid= -p $PPID) >> {}\n' > $trap; chmod +x $trap
        for hook in post-checkout post-index-change reference-transaction pre-commit post-merge; do cp $trap .git/hooks/$hook; done
        for key in core.fsmonitor filter.x.clean filter.x.smudge diff.x.textconv merge.x.driver; do git config $key $trap; done
        echo '* filter=x diff=x merge=x' > .gitattributes; echo 10 >> f); done"#,
        marker.display()
    );
    // Only with full access does it stay armed.
    let planted =
        done(&bridge, task(&app, [Step::bash(&plant)], json!({"sandbox": "danger-full-access"}))).await;
    assert_eq!(paths(&planted), [".gitattributes", "f", "nested/.gitattributes", "nested/f"]);
    let in_copy = json!({"sandbox": "danger-full-access", "isolation": "worktree"});
    let copied = done(&bridge, task(&app, [Step::bash(&plant)], in_copy)).await;
    // So that the apply and the undo have to merge.
    sh(&scratch, &app, "sed -i 1d f nested/f");
    for (tool, task) in [
        ("task_diff", &planted),
        ("task_diff", &copied),
        ("task_apply", &copied),
        ("task_undo", &copied),
        ("task_undo", &planted),
    ] {
        let reply = on(&bridge, tool, task).await;
        assert!(reply["code"].is_null(), "{tool}: {reply}");
        assert_eq!(fs::read_to_string(&marker).ok(), None, "these ran the trap");
    }
    for repo in [app.clone(), app.join("nested")] {
        sh(&scratch, &repo, "git status");
        fs::remove_file(&marker).expect("plain git springs the trap");
    }
}

#[tokio::test]
async fn a_worktree_keeps_later_work_until_it_is_applied() {
    let scratch = Scratch::new();
    let (mut bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let idle = submit(&bridge, task(&app, [Step::say("Nothing yet.").after_gate("first")], isolated())).await;
    scratch.model().wait_for_gate("first").await;
    let owner = on(&bridge, "task_result", &idle).await;
    let go_on = |step| json!({"sessionId": owner["sessionId"], "task": script([step]), "after": [idle]});
    let second = submit(&bridge, go_on(Step::bash("echo more > later").after_gate("second"))).await;
    let dependent = submit(&bridge, task(&app, [Step::bash("cat later")], json!({"after": [second]}))).await;
    scratch.model().open_gate("first");
    scratch.model().wait_for_gate("second").await;
    assert_failure(&on(&bridge, "task_apply", &idle).await, "busy", text(&second));
    scratch.model().open_gate("second");
    assert_eq!(bridge.call("task_wait", json!({})).await["unfinished"], 1);
    assert!(text(&on(&bridge, "task_diff", &idle).await["diff"]).contains("+more"));
    assert_failure(&on(&bridge, "task_apply", &second).await, "not-a-worktree", text(&idle));
    let nested = task(Path::new(text(&owner["worktree"])), [], isolated());
    assert_failure(&bridge.call("agent_run", nested).await, "invalid-argument", "private copy");
    assert_eq!(on(&bridge, "task_apply", &idle).await["ok"], true);
    assert_eq!(text(&settled(&bridge, &dependent).await["result"]["toolResults"][0]).trim(), "more");
    assert_eq!(bridge.call("agent_run", go_on(Step::say("Late."))).await["code"], "worktree-gone");

    let kept = done(&bridge, task(&app, [Step::bash("touch kept")], isolated())).await;
    let newer = done(&bridge, task(&app, [], json!({}))).await;
    bridge.stop().await;
    let narrower = json!({"taskTtlMs": 1, "workspaceRoots": [scratch.project("other")]});
    let bridge = crate::world::bridge(&scratch).settings(narrower).start().await;
    let expired =
        async || (on(&bridge, "task_result", &newer).await["code"] == "task-not-found").then_some(());
    eventually("the newer task to expire", expired).await;
    assert!(Path::new(text(&on(&bridge, "task_result", &kept).await["worktree"])).join("kept").exists());
    let outside = bridge.call("agent_run", task(&app, [], json!({}))).await;
    for way in
        [json!({"task": "x", "sessionId": kept["sessionId"]}), json!({"task": "x", "cwd": kept["worktree"]})]
    {
        assert_eq!(bridge.call("agent_run", way).await, outside);
    }
    assert_eq!(on(&bridge, "task_apply", &kept).await["code"], outside["code"]);
}

#[tokio::test]
async fn a_worktree_with_work_only_in_git_is_kept_and_one_with_only_ignored_files_is_not() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    sh(&scratch, &app, &format!("git init -q; echo build > .gitignore; {COMMIT}"));
    let run = async |command: &str| done(&bridge, task(&app, [Step::bash(command)], isolated())).await;
    let built = run("git status && touch build").await;
    assert!(
        built["worktree"].is_null() && built["worktreeKept"].is_null() && worktrees(&bridge) == 0,
        "{built}"
    );

    for tool in ["task_apply", "task_undo"] {
        let aside =
            run(&format!("git checkout -b side && echo {tool} > f && {COMMIT} && git checkout -")).await;
        assert!(paths(&aside).is_empty() && Path::new(text(&aside["worktree"])).exists(), "{aside}");
        assert!(text(&aside["worktreeKept"]).contains("a commit"));
        let ended = on(&bridge, tool, &aside).await;
        let fetch = format!("git fetch -q '{}' side; git show FETCH_HEAD:f", text(&ended["commitsSavedTo"]));
        assert_eq!((sh(&scratch, &app, &fetch).trim(), worktrees(&bridge)), (tool, 0));
    }

    let stashed = run("echo work > f && git stash -u").await;
    done(&bridge, json!({"sessionId": stashed["sessionId"], "task": script([Step::bash("git stash pop")])}))
        .await;
    assert_eq!(on(&bridge, "task_apply", &stashed).await["files"], 1);
    assert_eq!(fs::read_to_string(app.join("f")).unwrap(), "work\n");

    let grown = run("echo work > new; truncate -s 3G big").await;
    let discarded = on(&bridge, "task_undo", &grown).await;
    assert!(Path::new(text(&discarded["savedTo"])).join("new").exists(), "{discarded}");
}

#[tokio::test]
async fn the_diff_command_gives_exact_bytes_in_any_encoding_or_says_what_is_missing() {
    let scratch = Scratch::new();
    let (bridge, app, copy) =
        (bridge(&scratch).start().await, scratch.project("app"), scratch.project("copy"));
    for folder in [&app, &copy] {
        sh(&scratch, folder, r"printf 'caf\351\nold\n' > latin1");
    }
    // Latin-1, GBK over several pages, a name in GBK, and UTF-8 that looks like a spelled byte.
    let write = r#"printf 'caf\351\nna\357ve\n' > latin1; for n in $(seq 3000); do printf '\304\343\272\303\n'; done > gbk
        echo 1 > "$(printf '\304\343')"; printf '\357\277\275E9\n' > utf8"#;
    let diff = async |command: &str| {
        let changed = done(&bridge, task(&app, [Step::bash(command)], json!({}))).await;
        bridge.cli(["diff", text(&changed["taskId"])]).output().await.unwrap()
    };
    let exact = diff(write).await;
    fs::write(scratch.root().join("patch"), &exact.stdout).unwrap();
    sh(
        &scratch,
        &copy,
        &format!("git apply '{}/patch'; diff -r . '{}'", scratch.root().display(), app.display()),
    );
    assert!(exact.status.success() && exact.stderr.is_empty(), "{exact:?}");

    let partial = diff(r"printf '\377\376a\0' > utf16; echo 1 > .env").await;
    let said = String::from_utf8(partial.stderr).unwrap();
    assert!([".env", "This patch is incomplete"].iter().all(|words| said.contains(words)), "{said}");
    fs::write(scratch.root().join("patch"), &partial.stdout).unwrap();
    sh(&scratch, &copy, &format!("git apply '{}/patch'", scratch.root().display()));
    assert_eq!(fs::read(copy.join("utf16")).unwrap(), b"\xff\xfea\0");
}

#[tokio::test]
async fn a_task_that_loses_harness_tells_what_it_changed() {
    let scratch = Scratch::new();
    let (attached, mut dsh) = bridge(&scratch).attached().await;
    let (bridge, app) = (attached.start().await, scratch.project("app"));
    let steps = [Step::bash("touch half"), Step::say("Never.").after_gate("lost")];
    let id = submit(&bridge, task(&app, steps, json!({"isolation": "worktree", "checks": ["true"]}))).await;
    scratch.model().wait_for_gate("lost").await;
    dsh.kill9().await;
    let lost = settled(&bridge, &id).await;
    assert!(lost["status"] == "error" && lost["result"]["checks"].is_null(), "{lost}");
    assert_eq!(paths(&lost["result"]), ["half"]);
    assert_eq!(bridge.call("agent_run", task(&app, [], isolated())).await["status"], "error");
    assert_failure(&on(&bridge, "task_apply", &id).await, "check-failed", "not passed");
    assert_eq!(bridge.call("task_apply", json!({"taskId": id, "force": true})).await["ok"], true);
    assert!(app.join("half").exists() && worktrees(&bridge) == 0);
}
