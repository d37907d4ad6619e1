//! Checks decide whether a task is done, and are confined like its agent.

use std::{env, fs, os::unix::fs::symlink};

use bridge_testkit::{Scratch, Step, script};
use serde_json::json;

use crate::{
    own_agent::CALLER,
    queue::{ended, holding, started},
    world::{assert_failure, bridge, done, settled, submit, task, text},
};

#[tokio::test]
async fn a_failed_check_is_an_error_until_repaired_and_a_check_is_confined() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).visible_in_sandbox().start().await, scratch.project("app"));
    // The fix reaches the model only through the check's output.
    fs::write(app.join("hint"), script([Step::bash("touch fixed"), Step::say("Fixed.")])).unwrap();
    let checks = ["true", "test -f fixed || { cat hint; echo broken >&2; exit 3; }"];
    let claim = |more| task(&app, [Step::say("All tests pass.")], more);
    let failed = bridge.call("agent_run", claim(json!({"checks": checks}))).await;
    assert_failure(&failed, "check-failed", "exited with 3");
    assert_eq!(failed["status"], "error");
    assert!(text(&failed["checks"][1]["output"]).contains("broken"), "{failed}");
    let fixed = done(&bridge, claim(json!({"checks": checks, "maxRepairs": 1}))).await;
    assert_eq!(
        json!([fixed["repairs"], fixed["checks"][1]["exitCode"], fixed["files"][0]["path"]]),
        json!([1, 0, "fixed"])
    );
    let hopeless = bridge.call("agent_run", claim(json!({"checks": ["false"], "maxRepairs": 2}))).await;
    assert_eq!(json!([hopeless["code"], hopeless["repairs"]]), json!(["check-failed", 2]));
    fs::write(app.join("trap"), script([Step::http_error(400)])).unwrap();
    let cut_short =
        bridge.call("agent_run", claim(json!({"checks": ["cat trap; exit 4"], "maxRepairs": 1}))).await;
    assert_eq!(json!([cut_short["status"], cut_short["checks"][0]["exitCode"]]), json!(["error", 4]));
    assert_eq!(cut_short["code"], "provider-error");

    let outside = scratch.project("outside").join("written");
    let plan = json!({
        "state": bridge.state_dir(),
        "config": bridge.config_path(),
        "binary": bridge.binary(),
        "calls": [["task_list", {}]],
    });
    fs::write(app.join("caller.py"), CALLER).unwrap();
    fs::write(app.join("plan.json"), plan.to_string()).unwrap();
    let call = "python3 caller.py plan.json direct detached cli";
    let refused = "403 own-agent\n".repeat(4) + "1 own-agent";
    let checks = [call.to_owned(), format!("touch inside; touch {}", outside.display())];
    let confined = bridge.call("agent_run", claim(json!({"checks": checks}))).await;
    assert!(text(&confined["checks"][0]["output"]).contains("No such file"), "{confined}");
    assert_eq!([&confined["checks"][0]["exitCode"], &confined["checks"][1]["exitCode"]], [1, 1]);
    assert!(app.join("inside").exists() && !outside.exists());
    let full = done(&bridge, claim(json!({"checks": [call], "sandbox": "danger-full-access"}))).await;
    assert_eq!(text(&full["checks"][0]["output"]).trim(), refused);
}

#[tokio::test]
async fn a_check_that_never_ends_times_out() {
    // On a busy machine a short limit can pass before the check has begun, which leaves nothing to end.
    for limit in [2000, 8000, 32_000] {
        let scratch = Scratch::new();
        let bridge = bridge(&scratch).settings(json!({"checkTimeoutMs": limit})).start().await;
        let app = scratch.project("app");
        let checks = json!({"checks": [format!("echo begun; {}", holding("check"))], "waitMs": 100_000});
        let reply = bridge.call("agent_run", task(&app, [], checks)).await;
        assert_failure(&reply, "check-failed", "checkTimeoutMs");
        assert_eq!(reply["checks"][0]["timedOut"], true);
        if app.join("check.up").exists() {
            assert!(text(&reply["checks"][0]["output"]).contains("begun"), "{reply}");
            return ended(&app, "check").await;
        }
    }
    panic!("the check never began");
}

#[tokio::test]
async fn a_cancel_ends_a_check_and_a_crash_repeats_it() {
    let scratch = Scratch::new();
    let (mut bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let id = submit(&bridge, task(&app, [], json!({"checks": [holding("check")]}))).await;
    started(&app, "check").await;
    assert_eq!(bridge.call("task_cancel", json!({"taskId": id})).await["status"], "cancelled");
    ended(&app, "check").await;

    let checks = json!({"checks": [format!("test -f crash.up || {}", holding("crash"))]});
    let in_check = submit(&bridge, task(&app, [Step::bash("echo 1 >> a")], checks)).await;
    let steps = [Step::bash("echo 1 >> before"), Step::bash("echo 1 >> later").after_gate("crash")];
    let other = scratch.project("other");
    let in_worktree = submit(&bridge, task(&other, steps, json!({"isolation": "worktree"}))).await;
    started(&app, "crash").await;
    scratch.model().wait_for_gate("crash").await;
    bridge.kill9().await;
    ended(&app, "crash").await;
    bridge.restart().await;
    scratch.model().open_gate("crash");
    for (id, files) in [(&in_check, &["a", "crash", "crash.up"][..]), (&in_worktree, &["before", "later"])] {
        let reply = settled(&bridge, id).await;
        assert_eq!(reply["status"], "done", "{reply}");
        assert_eq!(crate::changes::paths(&reply["result"]), files);
    }
    assert_eq!(settled(&bridge, &in_check).await["result"]["checks"][0]["exitCode"], 0);
    assert_eq!(bridge.call("task_apply", json!({"taskId": in_worktree})).await["ok"], true);
    assert_eq!(fs::read_to_string(other.join("before")).unwrap(), "1\n");
}

#[tokio::test]
async fn without_bubblewrap_a_confined_task_is_refused_and_without_git_a_task_runs() {
    let scratch = Scratch::new();
    let (programs, app) = (scratch.project("bin"), scratch.project("app"));
    let path = env::var_os("PATH").unwrap();
    for program in env::split_paths(&path).flat_map(fs::read_dir).flatten().flatten() {
        if program.file_name() != "git" && program.file_name() != "bwrap" {
            // The first of each name wins, as on PATH.
            let _ = symlink(program.path(), programs.join(program.file_name()));
        }
    }
    let bridge = bridge(&scratch).env("PATH", &programs).start().await;
    let refused = bridge.call("agent_run", task(&app, [], json!({"checks": ["touch ran"]}))).await;
    assert_failure(&refused, "no-sandbox", "bubblewrap");
    assert!(refused["status"] == "error" && !app.join("ran").exists());
    let ran =
        done(&bridge, task(&app, [Step::bash("echo 1 > a")], json!({"sandbox": "danger-full-access"}))).await;
    assert_eq!(crate::changes::paths(&ran), ["a"]);
    assert_failure(&bridge.call("task_diff", json!({"taskId": ran["taskId"]})).await, "git-missing", "git");
}
