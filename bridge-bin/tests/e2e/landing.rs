//! Landing worktrees: merge checks, conflicts, commits, retries and `land: auto`.

use std::{path::Path, time::Duration};

use bridge_testkit::{Bridge, ClashingProject, Scratch, Step, eventually, script};
use serde_json::{Value, json};

use crate::{
    changes::{isolated, on, paths},
    sandbox::repository,
    world::{assert_failure, bridge, done, settled, submit, task, text},
};

async fn in_worktree(bridge: &Bridge, folder: &Path, command: &str, checks: &[&str]) -> Value {
    done(bridge, task(folder, [Step::bash(command)], json!({"isolation": "worktree", "checks": checks})))
        .await
}

async fn retry(bridge: &Bridge, task: &Value, command: &str) -> Value {
    let message = script([Step::bash(command)]);
    bridge
        .call(
            "task_retry",
            json!({"taskId": task.get("taskId").unwrap_or(task), "message": message, "waitMs": 60_000}),
        )
        .await
}

#[tokio::test]
async fn two_tasks_that_break_together_do_not_both_land() {
    let scratch = Scratch::new();
    let (bridge, app) = (
        bridge(&scratch).start().await,
        repository(&scratch, "app", "echo 'greet() { :; }' >lib.sh; echo greet >a.use"),
    );
    let check = &[". ./lib.sh; set -e; for f in *.use; do . ./$f; done"];
    let renames =
        in_worktree(&bridge, &app, "sed -i s/greet/hello/ lib.sh a.use; touch uv.lock", check).await;
    let calls = in_worktree(&bridge, &app, "echo greet >b.use", check).await;
    let harmless = in_worktree(&bridge, &app, "echo true >c.use", check).await;
    let first = on(&bridge, "task_apply", &renames).await;
    assert_eq!(
        json!([first["ok"], first["checks"], first["lockFilesChanged"]]),
        json!([true, null, ["uv.lock"]])
    );
    assert_eq!(on(&bridge, "task_apply", &harmless).await["checks"][0]["exitCode"], 0);

    for _ in 0..2 {
        let refused = on(&bridge, "task_apply", &calls).await;
        assert_failure(&refused, "merge-check-failed", "task_retry");
        assert!(
            text(&refused["checks"][0]["output"]).contains("greet: command not found")
                && !app.join("b.use").exists()
        );
    }
    assert_eq!(bridge.call("status_get", json!({})).await["unappliedWorktrees"]["oldest"], calls["taskId"]);
    let mended = retry(&bridge, &calls, "sed -i s/greet/hello/ b.use").await;
    assert_eq!((&mended["changeState"], paths(&mended["result"])), (&json!("unapplied"), vec!["b.use"]));
    assert_eq!(on(&bridge, "task_apply", &calls).await["files"], 1);
    assert_failure(&retry(&bridge, &calls, "true").await, "cannot-retry", "applied");
    assert_eq!(on(&bridge, "task_undo", &calls).await["files"], 1);
    assert_eq!(scratch.sh(&app, "cat *.use"), "hello\ntrue\n");
    assert_eq!(bridge.call("task_list", json!({})).await["tasks"][1]["changeState"], "undone");
}

#[tokio::test]
async fn a_conflict_comes_with_its_hunks_and_applies_once_it_is_resolved() {
    let scratch = Scratch::new();
    let (bridge, app) =
        (bridge(&scratch).start().await, repository(&scratch, "app", r"echo old >f; printf '\0' >binary"));
    let retried = in_worktree(&bridge, &app, r"echo one >f; printf '\0a' >binary", &["true"]).await;
    let continued = in_worktree(&bridge, &app, "echo two >f", &[]).await;
    scratch.sh(&app, r"echo user >f; printf '\0b' >binary");
    let refused = on(&bridge, "task_apply", &retried).await;
    assert_failure(&refused, "conflicts", "task_retry");
    assert!(
        ["one", "old", "user"].iter().all(|line| text(&refused["conflicts"][1]["hunks"]).contains(line)),
        "{refused}"
    );

    assert_eq!(retry(&bridge, &retried, "true").await["status"], "done");
    assert!(scratch.model().times_seen_in_newest("<<<<<<< the task") > 0);
    assert_eq!(on(&bridge, "task_apply", &retried).await["conflicts"].as_array().unwrap().len(), 2);
    retry(&bridge, &retried, "echo user one >f; mv binary.task-version binary").await;
    assert_eq!(on(&bridge, "task_apply", &retried).await["files"], 2);

    assert_eq!(on(&bridge, "task_apply", &continued).await["code"], "conflicts");
    let resolve = script([Step::bash("grep -q 'user one' f && echo user one two >f")]);
    done(&bridge, json!({"sessionId": continued["sessionId"], "task": resolve})).await;
    assert_eq!(on(&bridge, "task_apply", &continued).await["files"], 1);
    assert_eq!(scratch.sh(&app, "cat f binary; ls"), "user one two\n\0abinary\nf\n");
}

#[tokio::test]
async fn a_commit_and_a_branch_have_the_tasks_changes_and_none_of_the_users() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    let app =
        repository(&scratch, "app", "echo '*.txt text' >.gitattributes; seq 20 | tee both dirty staged gone");
    scratch.sh(&app, "sed -i 1s/.*/mine/ both dirty staged; git add staged; touch untracked");
    let own_work = || scratch.sh(&app, "git status --short; git diff HEAD --numstat");
    let before = own_work();
    let work = r"echo 1 >new; git add -A; git commit -qm one; sed -i 20s/.*/task/ both; echo 2 >new; git commit -qam two
        rm gone; printf 'a\r\n' >crlf.txt";
    let (branched, committed) =
        (in_worktree(&bridge, &app, work, &[]).await, in_worktree(&bridge, &app, work, &[]).await);
    assert_eq!([&branched["commits"][0]["subject"], &branched["commits"][1]["subject"]], ["one", "two"]);
    let apply = async |task: &Value, mut arguments: Value| {
        arguments["taskId"] = task["taskId"].clone();
        bridge.call("task_apply", arguments).await
    };

    assert_failure(
        &apply(&branched, json!({"as": "branch", "branch": "main"})).await,
        "cannot-commit",
        "main",
    );
    assert_eq!(
        apply(&branched, json!({"as": "branch", "branch": "work", "message": "rest"})).await["branch"],
        "work"
    );
    let log = scratch.sh(&app, "git log --reverse --numstat --format='%an: %s' main..work; git show work~2:new; git fsck --no-dangling");
    let expected = "Tester: one 1 0 new Tester: two 1 1 both 1 1 new Tester: rest 1 0 crlf.txt 0 20 gone 1";
    assert_eq!(log.split_whitespace().collect::<Vec<_>>().join(" "), expected);
    assert!(own_work() == before && !app.join("new").exists());

    let landed = apply(&committed, json!({"as": "commit", "message": "All of it"})).await;
    assert_eq!(
        scratch.sh(&app, "git log -1 --format='%H %s'; git diff work"),
        format!("{} All of it\n{}", text(&landed["commit"]), scratch.sh(&app, "git diff HEAD"))
    );
    assert_eq!(own_work(), before);
    assert_eq!(scratch.sh(&app, "git show HEAD:crlf.txt; sed -n '1p;$p' both"), "a\nmine\ntask\n");

    let builds_on_users = in_worktree(&bridge, &app, "echo more >>untracked", &[]).await;
    assert_eq!(apply(&builds_on_users, json!({"as": "commit"})).await["conflicts"][0]["path"], "untracked");
    assert_eq!(own_work(), before);
}

#[tokio::test]
async fn a_retry_revives_its_plan_and_one_undo_covers_both_runs() {
    let scratch = Scratch::new();
    let (mut bridge, app) = (bridge(&scratch).start().await, repository(&scratch, "app", "echo 0 >f"));
    let first =
        submit(&bridge, task(&app, [Step::bash("echo 1 >f; touch a")], json!({"checks": ["test -f b"]})))
            .await;
    let doomed = submit(&bridge, task(&scratch.project("other"), [], json!({"checks": ["false"]}))).await;
    let second = submit(&bridge, task(&app, [], json!({"after": [first], "checks": ["test -f b"]}))).await;
    let third = submit(&bridge, task(&app, [], json!({"after": [second]}))).await;
    let lost = submit(&bridge, task(&app, [], json!({"after": [first, doomed]}))).await;
    bridge.call("task_wait", json!({})).await;
    assert_eq!(settled(&bridge, &third).await["code"], "dependency-failed");
    scratch.sh(&app, "touch mine");

    let message = script([Step::bash("echo 2 >f; touch b").after_gate("again")]);
    bridge.call("task_retry", json!({"taskId": first, "message": message})).await;
    scratch.model().wait_for_gate("again").await;
    assert_eq!(scratch.model().times_seen_in_newest("$ test -f b"), 1);
    bridge.kill9().await;
    bridge.restart().await;
    scratch.model().open_gate("again");
    assert_eq!(settled(&bridge, &third).await["status"], "done");
    assert_eq!(settled(&bridge, &lost).await["code"], "dependency-failed");
    assert_eq!(paths(&settled(&bridge, &first).await["result"]), ["a", "b", "f"]);
    assert_eq!(on(&bridge, "task_undo", &first).await["files"], 3);
    assert_eq!(scratch.sh(&app, "ls; cat f"), "f\nmine\n0\n");

    let idle = done(&bridge, task(&app, [], isolated())).await;
    assert_eq!(paths(&retry(&bridge, &idle, "touch late").await["result"]), ["late"]);
}

#[tokio::test]
async fn twenty_clashing_tasks_land_themselves_or_say_why_not() {
    let scratch = Scratch::new();
    let (bridge, project) =
        (bridge(&scratch).settings(json!({"maxAgents": 20})).start().await, ClashingProject::new(&scratch));
    let mut ids = Vec::new();
    for number in 0..20 {
        ids.push(submit(&bridge, project.task(number, Some("all"))).await);
    }
    let has_its_copy = |task: &Value| task["worktree"].is_string();
    eventually("all to have begun", async || {
        bridge.call("task_wait", json!({"waitMs": 0})).await["tasks"]
            .as_array()?
            .iter()
            .all(has_its_copy)
            .then_some(())
    })
    .await;
    scratch.model().open_gate("all");
    let watch = async {
        loop {
            project.assert_sound();
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::select! {
        waited = bridge.call("task_wait", json!({})) => assert_eq!(waited["unfinished"], 0, "{waited}"),
        () = watch => {}
    }
    project.assert_sound();
    let mut codes = Vec::new();
    for (number, id) in ids.iter().enumerate() {
        let ended = on(&bridge, "task_result", id).await;
        project.assert_true_to(number, &ended);
        assert_eq!(ended["status"] == "done", ended["changeState"] == "applied", "{ended}");
        assert!(ended["status"] == "done" || matches!(number % 5, 2 | 4), "{ended}");
        codes.extend(ended["code"].as_str().map(str::to_owned));
    }
    codes.sort();
    codes.dedup();
    assert_eq!(codes, ["conflicts", "merge-check-failed"]);
}

#[tokio::test]
async fn setup_runs_again_on_the_merged_result_and_never_keeps_a_conflict_from_the_agent() {
    let scratch = Scratch::new();
    let (bridge, app) = (
        bridge(&scratch).start().await,
        repository(&scratch, "app", "echo made >.gitignore; echo 1 >schema"),
    );
    let more = json!({
        "isolation": "worktree", "land": "auto", "setup": ["! grep '<<<' schema && cp schema made"], "checks": ["grep -q 1 made"],
    });
    let mut ids = Vec::new();
    for (gate, work) in [("lock", "touch uv.lock"), ("clash", "echo 1 1 >schema")] {
        ids.push(submit(&bridge, task(&app, [Step::bash(work).after_gate(gate)], more.clone())).await);
        scratch.model().wait_for_gate(gate).await;
    }
    scratch.sh(&app, "echo 2 >schema");
    for (id, (gate, code)) in ids.iter().zip([("lock", "merge-check-failed"), ("clash", "conflicts")]) {
        scratch.model().open_gate(gate);
        assert_eq!(settled(&bridge, id).await["code"], code);
    }
    assert_eq!(retry(&bridge, &ids[1], "echo 2 1 >schema").await["changeState"], "applied");
    assert_eq!(retry(&bridge, &ids[0], "true").await["result"]["lockFilesChanged"], json!(["uv.lock"]));
}
