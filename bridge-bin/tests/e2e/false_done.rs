//! Ordinary ways in which a task could seem done when it is not.

use bridge_testkit::{Scratch, Step, script};
use serde_json::{Value, json};

use crate::changes::on;
use crate::world::{assert_failure, bridge, done, settled, submit, task, text};

#[tokio::test]
async fn tests_that_are_piped_through_tail_still_fail_and_show_their_failure() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let tests = r"printf '\e[31mFAILED: login\e[0m\n'; for n in $(seq 100); do printf '\r\e[32m%0200d\e[0m' $n; done; exit 1";
    std::fs::write(app.join("tests.sh"), tests).unwrap();
    let failed =
        bridge.call("agent_run", task(&app, [], json!({"checks": ["bash tests.sh 2>&1 | tail -20"]}))).await;
    assert_failure(&failed, "check-failed", "bash tests.sh 2>&1 | tail -20");
    assert_eq!(failed["checks"][0]["output"], format!("FAILED: login\n{:0200}", 100));
}

#[tokio::test]
async fn a_task_waits_for_a_command_that_harness_has_made_a_job() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let slow = Step::bash("sleep 6; touch built").arg("timeoutMs", 500);
    let built = done(
        &bridge,
        task(&app, [slow, Step::say("Waiting for the build."), Step::say("Built.")], json!({})),
    )
    .await;
    assert_eq!([&built["assistantText"], &built["files"][0]["path"]], ["Built.", "built"], "{built}");

    let server = Step::bash("sleep 600").arg("timeoutMs", 500);
    let left = done(
        &bridge,
        task(&app, [server, Step::say(r#"{"finished": true, "changes": "It serves."}"#)], json!({})),
    )
    .await;
    assert!(text(&left["background"][0]["command"]).contains("sleep 600"), "{left}");
}

#[tokio::test]
async fn a_follow_up_keeps_the_checks_of_its_session_until_it_drops_them() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let failed = bridge.call("agent_run", task(&app, [], json!({"checks": ["test -f fixed"]}))).await;
    let go_on = async |steps: Vec<Step>, checks: Value| {
        bridge
            .call(
                "agent_run",
                json!({"sessionId": failed["sessionId"], "task": script(steps), "checks": checks}),
            )
            .await
    };
    assert_failure(&go_on(vec![], Value::Null).await, "check-failed", "test -f fixed");
    let fixed = go_on(vec![Step::bash("touch fixed")], Value::Null).await;
    assert_eq!(json!([fixed["status"], fixed["checks"][0]["exitCode"]]), json!(["done", 0]));
    for checks in [json!([]), Value::Null] {
        let unchecked = go_on(vec![Step::bash("rm -f fixed")], checks).await;
        assert!(unchecked["status"] == "done" && unchecked["checks"].is_null(), "{unchecked}");
    }
}

#[tokio::test]
async fn an_agent_that_says_that_it_did_not_finish_is_not_done() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    // The summary is not valid JSON, and comes before a last tool call.
    let summary = r#"{"finished": false, "changes": "none", "leftovers": "the API is down",}"#;
    let steps = [Step::bash("true").and_say(summary), Step::say("Sorry.")];
    assert_failure(
        &bridge.call("agent_run", task(&app, steps, json!({}))).await,
        "not-finished",
        "the API is down",
    );
    assert!(scratch.model().times_seen_in_newest("finished") > 0);
}

#[tokio::test]
async fn a_repair_keeps_the_first_answer_too() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let repair = script([Step::bash("touch fixed"), Step::say(r#"Mended. {"changes": "a typo"}"#)]);
    std::fs::write(app.join("advice"), repair).unwrap();
    let arguments = json!({"checks": ["test -f fixed || ! cat advice"], "maxRepairs": 1});
    let repaired =
        done(&bridge, task(&app, [Step::say(r#"Added. {"changes": "the login"}"#)], arguments)).await;
    let answer = text(&repaired["assistantText"]);
    assert!(answer.starts_with("Added.") && answer.contains("Mended."), "{repaired}");
    assert_eq!(repaired["changes"], "the login\na typo");
}

#[tokio::test]
async fn a_worktree_is_applied_only_as_it_passed_its_checks() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let checked = json!({"isolation": "worktree", "checks": ["grep -q good f"]});
    let write = |word: &str| [Step::bash(format!("echo {word} > f"))];
    let first = bridge.call("agent_run", task(&app, write("bad"), checked.clone())).await;
    assert_failure(&on(&bridge, "task_apply", &first).await, "check-failed", "force");

    let go_on = async |word, checks: Value| {
        done(&bridge, json!({"sessionId": first["sessionId"], "task": script(write(word)), "checks": checks}))
            .await
    };
    go_on("good", Value::Null).await;
    go_on("broken", json!(["true"])).await;
    assert_failure(&on(&bridge, "task_apply", &first).await, "checks-stale", "changed since");
    go_on("good again", checked["checks"].clone()).await;
    assert_eq!(on(&bridge, "task_apply", &first).await["ok"], true);

    let failed = done(&bridge, task(&app, write("wanted"), json!({"isolation": "worktree"}))).await;
    let follow_up = json!({"sessionId": failed["sessionId"], "task": "Go on.", "checks": ["false"]});
    assert_eq!(bridge.call("agent_run", follow_up).await["code"], "check-failed");
    assert_failure(&on(&bridge, "task_apply", &failed).await, "check-failed", "not passed");
    assert_eq!(
        bridge.call("task_apply", json!({"taskId": failed["taskId"], "force": true})).await["ok"],
        true
    );
    assert_eq!(std::fs::read_to_string(app.join("f")).unwrap(), "wanted\n");
}

#[tokio::test]
async fn a_rewritten_check_is_named_although_it_is_ignored() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    for (name, content) in [(".gitignore", "test.sh"), ("test.sh", "exit 1"), ("lint.sh", "")] {
        std::fs::write(app.join(name), content).unwrap();
    }
    let checks = json!({"checks": ["sh lint.sh && sh ./test.sh"]});
    let passed = done(&bridge, task(&app, [Step::bash("echo true > test.sh")], checks)).await;
    assert_eq!(passed["checksChanged"], json!(["test.sh"]));
}

#[tokio::test]
async fn an_approval_that_nobody_answered_shows_in_a_done_task() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).settings(json!({"approvalTimeoutMs": 300})).start().await;
    let steps = [Step::escalated_bash("touch deployed"), Step::say("Done.")];
    let ended = done(&bridge, task(&scratch.project("app"), steps, json!({"onApproval": "wait"}))).await;
    assert_eq!(
        ended["refused"],
        json!([{"kind": "approval", "what": "touch deployed", "why": "nobody answered in time"}])
    );
}

#[tokio::test]
async fn a_caller_that_repeats_itself_gets_the_same_task() {
    let scratch = Scratch::new();
    let (mut bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let held = |gate: &str| json!({"task": script([Step::say("Done.").after_gate(gate)]), "cwd": app});
    let first = submit(&bridge, held("first")).await;
    let again = bridge.call("task_inbox", held("first")).await;
    assert_eq!((&again["taskId"], &again["repeated"]), (&first, &json!(true)));
    let mut keyed = held("first");
    keyed["idempotencyKey"] = json!("another");
    assert_ne!(submit(&bridge, keyed).await, first);
    scratch.model().open_gate("first");
    settled(&bridge, &first).await;
    let next = done(&bridge, held("first")).await;
    assert!(next["taskId"] != first && next["repeated"].is_null(), "{next}");

    for (cut, is_crash) in [("hang-up", false), ("crash", true)] {
        tokio::select! {
            reply = bridge.call("agent_run", held(cut)) => panic!("{reply}"),
            () = scratch.model().wait_for_gate(cut) => {}
        }
        if is_crash {
            bridge.kill9().await;
            bridge.restart().await;
        }
        let id = bridge.call("task_list", json!({})).await["tasks"][0]["id"].clone();
        scratch.model().open_gate(cut);
        assert_eq!(settled(&bridge, &id).await["status"], "done");
        let again = done(&bridge, held(cut)).await;
        assert_eq!((&again["taskId"], &again["repeated"]), (&id, &json!(true)));
        assert_ne!(done(&bridge, held(cut)).await["taskId"], id);
    }
}
