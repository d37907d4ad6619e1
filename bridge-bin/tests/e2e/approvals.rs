//! Approvals and questions, against a real Harness.

use bridge_testkit::{Bridge, Remote, Scratch, Step, eventually, script};
use serde_json::{Value, json};

use crate::world::{assert_failure, bridge, done, respond, settled, submit, task, text};

/// A task that asks to touch `name` in the scratch world's root, which no tier but the widest can.
fn escalating(scratch: &Scratch, name: &str, more: Value) -> Value {
    let command = format!("touch {}", scratch.root().join(name).display());
    task(&scratch.project(name), [Step::escalated_bash(command), Step::say("Went on.")], more)
}

async fn listed(bridge: &Bridge) -> Value {
    eventually("an approval", async || {
        let list = bridge.call("approval_list", json!({})).await;
        (list["pending"] != 0).then_some(list)
    })
    .await
}

#[tokio::test]
async fn a_command_runs_only_after_a_yes_from_its_own_session() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).settings(json!({"maxAgents": 1})).start().await;

    let asked = bridge.call("agent_run", escalating(&scratch, "no", json!({}))).await;
    let wrong = json!({"approvalId": asked["pending"][0]["approvalId"], "sessionId": "other", "outcome": "allowed-once"});
    assert_failure(&bridge.call("approval_respond", wrong).await, "wrong-session", "other");
    // It keeps its folder but not the only slot.
    let behind = submit(&bridge, task(&scratch.project("no"), [], json!({}))).await;
    done(&bridge, task(&scratch.project("free"), [], json!({}))).await;
    let waiting = bridge.call("task_result", json!({"taskId": behind})).await;
    assert!(text(&waiting["progress"]["waitingFor"]).contains(text(&asked["taskId"])), "{waiting}");

    let rejected = respond(&bridge, &asked, "rejected").await;
    assert_eq!([&rejected["receipt"], &rejected["task"]["status"]], ["accepted", "done"], "{rejected}");
    let late = respond(&bridge, &asked, "allowed-once").await;
    assert_eq!((&late["ok"], &late["receipt"]), (&json!(false), &json!("not-pending")));
    assert_eq!(late["task"]["status"], "done");
    assert!(!scratch.root().join("no").exists());

    // A wait for one task ends when another needs input, and each later wait lists that need.
    let asker = submit(&bridge, escalating(&scratch, "yes", json!({}))).await;
    let slow = task(&scratch.project("slow"), [Step::say("Late.").after_gate("slow")], json!({}));
    let slow = bridge.call("agent_run", slow).await;
    assert_eq!(slow["attention"][0]["taskId"], asker, "{slow}");
    let again = bridge.call("task_result", json!({"taskId": slow["taskId"], "waitMs": 100})).await;
    assert_eq!(again["attention"][0]["taskId"], asker, "{again}");
    assert_eq!(bridge.call("task_wait", json!({})).await["tasks"][0]["status"], "needs_input");
    assert_eq!(respond(&bridge, &slow["attention"][0], "allowed-once").await["task"]["status"], "done");
    assert!(scratch.root().join("yes").exists());
}

#[tokio::test]
async fn silence_is_no_for_tasks_and_other_sessions_are_left_to_wait() {
    let scratch = Scratch::new();
    let settings = json!({"approvalTimeoutMs": 700, "questionTimeoutMs": 300});
    let mut bridge = bridge(&scratch).settings(settings).start().await;
    let harness = Remote::connect(&bridge.harness_link().await).await;
    let session = harness.create_session(&scratch.project("theirs")).await;
    harness.prompt(&session, text(&escalating(&scratch, "theirs", json!({}))["task"])).await;
    let theirs = listed(&bridge).await["approvals"][0].take();
    assert_eq!((&theirs["sessionId"], &theirs["taskId"]), (&json!(session), &Value::Null));

    let unanswered = done(&bridge, escalating(&scratch, "silent", json!({"onApproval": "wait"}))).await;
    assert!(unanswered["assistantText"] == "Went on." && !scratch.root().join("silent").exists());
    let question = Step::tool("ask_user_question", json!({"questions": [{"id": "q", "question": "Which?"}]}));
    let declined =
        done(&bridge, task(&scratch.project("q"), [question], json!({"onApproval": "wait"}))).await;
    assert!(text(&declined["toolResults"][0]).contains("Nobody answered"), "{declined}");
    assert_eq!(
        bridge.call("approval_list", json!({})).await["approvals"][0]["approvalId"],
        theirs["approvalId"]
    );

    // With `builtin`, the same request is no longer the bridge's business.
    bridge.kill9().await;
    let config = std::fs::read_to_string(bridge.config_path()).unwrap();
    std::fs::write(bridge.config_path(), config.replacen('{', r#"{"approvalsBridge": "builtin","#, 1))
        .unwrap();
    bridge.restart().await;
    done(&bridge, escalating(&scratch, "silent", json!({"onApproval": "wait"}))).await;
    assert_eq!(bridge.call("approval_list", json!({})).await["pending"], 0);
    assert_eq!(
        respond(&bridge, &json!({"pending": [theirs]}), "allowed-once").await["receipt"],
        "not-pending"
    );
    assert!(!scratch.root().join("theirs").exists());
}

#[tokio::test]
async fn of_two_answers_at_once_one_decides_and_the_receipt_is_true() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    let harness = Remote::connect(&bridge.harness_link().await).await;
    let mut events = harness.open("$events", json!({}));
    let client = events.next().await["clientId"].take();

    for round in 0..8 {
        let name = format!("race{round}");
        let asked = bridge.call("agent_run", escalating(&scratch, &name, json!({}))).await;
        let request = events.find(|item| item["type"] == "waterfall").await;
        let no = json!({"clientId": client, "eventId": request["eventId"], "outcome": {"kind": "result", "value": "rejected"}});
        let rival = async {
            tokio::time::sleep(std::time::Duration::from_millis(round)).await;
            harness.call("$events/result", no).await
        };
        let (ours, _) = tokio::join!(respond(&bridge, &asked, "allowed-once"), rival);
        assert_eq!(settled(&bridge, &asked["taskId"]).await["status"], "done");
        assert_eq!(ours["receipt"] == "accepted", scratch.root().join(&name).exists(), "{ours}");
    }
}

#[tokio::test]
async fn a_question_takes_only_its_own_options_or_free_text() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));

    let questions =
        json!([{"id": "db", "question": "Which?", "options": [{"label": "SQLite"}, {"label": "Redis"}]}]);
    let ask = Step::tool("ask_user_question", json!({"questions": questions}));
    let asked = bridge.call("agent_run", task(&app, [ask], json!({}))).await;
    assert_eq!(asked["pending"][0]["questions"], questions, "{asked}");
    assert_eq!(listed(&bridge).await["questions"][0]["taskId"], asked["taskId"]);
    let reply = |answer| json!({"questionId": asked["pending"][0]["questionId"], "answers": [answer], "waitMs": 60_000});
    let stray = bridge.call("question_respond", reply(json!({"id": "db", "selected": ["Oracle"]}))).await;
    assert_failure(&stray, "invalid-answer", "SQLite, Redis");
    let answered = bridge
        .call("question_respond", reply(json!({"id": "db", "selected": ["Redis"], "custom": "快"})))
        .await;
    assert_eq!(answered["receipt"], "accepted", "{answered}");
    assert!(text(&answered["task"]["result"]["toolResults"][0]).contains(r#"["Redis"],"custom":"快""#));
}

#[tokio::test]
async fn long_arguments_are_cut_and_can_be_paged_until_a_cancel_withdraws_them() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let content = "汉\"\n".repeat(20_000);
    let mut write = json!({"file_path": app.join("big"), "content": content});
    (write["sandbox_permissions"], write["justification"]) =
        (json!("workspace-write"), json!("It is needed."));
    let asked = bridge
        .call("agent_run", task(&app, [Step::tool("write", write.clone())], json!({"sandbox": "read-only"})))
        .await;
    let pending = &asked["pending"][0];
    assert_eq!(
        (&pending["args"]["file_path"], &pending["argsTruncated"]),
        (&write["file_path"], &json!(true))
    );
    let (mut whole, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let page = bridge
            .call("approval_list", json!({"approvalId": pending["approvalId"], "argsOffset": offset}))
            .await;
        (whole, offset) = (whole + text(&page["argsText"]), page["nextArgsOffset"].clone());
    }
    assert_eq!(serde_json::from_str::<Value>(&whole).unwrap(), write);

    // A cancel withdraws the request.
    assert_eq!(bridge.call("task_cancel", json!({"taskId": asked["taskId"]})).await["was"], "needs_input");
    assert_eq!(respond(&bridge, &asked, "allowed-once").await["receipt"], "not-pending");
    assert!(!app.join("big").exists());
}

#[tokio::test]
async fn the_ceiling_binds_escalations_and_set_policy() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).settings(json!({"maxSandbox": "workspace-write"})).start().await;

    let refused = done(&bridge, escalating(&scratch, "ours", json!({}))).await;
    let widen = json!({"sessionId": refused["sessionId"], "mode": "danger-full-access"});
    assert_failure(&bridge.call("set_policy", widen).await, "sandbox-too-wide", "maxSandbox");

    let harness = Remote::connect(&bridge.harness_link().await).await;
    let session = harness.create_session(&scratch.project("theirs")).await;
    harness.prompt(&session, &script([Step::escalated_bash("true")])).await;
    let theirs = json!({"pending": listed(&bridge).await["approvals"]});
    assert_failure(&respond(&bridge, &theirs, "allowed-once").await, "sandbox-too-wide", "maxSandbox");
    assert_eq!(respond(&bridge, &theirs, "rejected").await["receipt"], "accepted");

    let command = json!({"agentId": refused["sessionId"], "line": "/permission danger-full-access", "submittedAttachments": []});
    harness.call("commands/execute", command).await;
    let continued = json!({"sessionId": refused["sessionId"], "task": "Go on."});
    assert_failure(&bridge.call("agent_run", continued).await, "sandbox-too-wide", "maxSandbox");
    assert!(!scratch.root().join("ours").exists());
}
