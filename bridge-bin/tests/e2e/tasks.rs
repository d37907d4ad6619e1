//! `agent_run` against a real Harness.

use bridge_testkit::{Remote, Scratch, Step, eventually, script};
use serde_json::{Value, json};

use crate::world::{assert_failure, bridge, done, settled, submit, task, text};

/// Harness's counters for a session, less those of an earlier reading, as the `stats` they should give.
fn expected_stats(now: &Value, before: &Value) -> Value {
    let gain = |group: &str, name: &str| {
        now[group][name].as_f64().unwrap() - before[group][name].as_f64().unwrap_or(0.0)
    };
    let (stat, tokens) = (|name| gain("sessionStats", name), |name| gain("tokenUsage", name));
    let speed = if stat("decodeMs") > 0.0 { stat("decodeTokens") / stat("decodeMs") * 1000.0 } else { 0.0 };
    let hit_rate = tokens("cacheReadTokens") / (tokens("cacheReadTokens") + tokens("uncachedInputTokens"));
    json!({
        "rounds": stat("turns") as u64,
        "steps": stat("steps") as u64,
        "llmTime": stat("llmMs") / 1000.0,
        "toolTime": stat("toolMs") / 1000.0,
        "ttft": (stat("ttftMs") / stat("ttftSteps")).round() as u64,
        "tokensPerSec": (speed * 10.0).round() / 10.0,
        "cacheHitRate": (hit_rate * 10_000.0).round() / 10_000.0,
        "inputTokens": tokens("uncachedInputTokens") as u64,
        "outputTokens": tokens("outputTokens") as u64,
        "cacheReadTokens": tokens("cacheReadTokens") as u64,
    })
}

#[tokio::test]
async fn tasks_share_a_session_per_folder_and_tier_and_count_only_themselves() {
    let scratch = Scratch::new();
    let (mut bridge, app) =
        (bridge(&scratch).settings(json!({"approvalsBridge": "off"})).start().await, scratch.project("app"));
    let harness = Remote::connect(&bridge.harness_link().await).await;

    let steps = [Step::bash("touch one").usage(300, 40, 900).delay_ms(30), Step::say("First answer.")];
    let first = done(&bridge, task(&app, steps, json!({"title": "First"}))).await;
    let session = text(&first["sessionId"]);
    let after_first = harness.projections(session).await;
    let without_cost = |task: &Value| {
        let mut stats = task["stats"].clone();
        assert!(stats.as_object_mut().unwrap().remove("cost").is_some(), "{task}");
        stats
    };
    assert_eq!(without_cost(&first), expected_stats(&after_first, &Value::Null));
    assert_eq!(after_first["title"], "First");

    let second = done(&bridge, task(&app, [Step::say("Second.").usage(7, 5, 3)], json!({}))).await;
    assert_eq!(second["sessionId"], session);
    assert_eq!(without_cost(&second), expected_stats(&harness.projections(session).await, &after_first));
    assert_eq!((&second["stats"]["inputTokens"], &second["toolCalls"]), (&json!(7), &json!([])));

    let steps = [Step::bash("touch two"), Step::escalated_bash("touch three"), Step::say("Could not.")];
    let reader = done(&bridge, task(&app, steps, json!({"sandbox": "read-only"}))).await;
    assert_ne!(reader["sessionId"], session);
    assert!(text(&reader["toolResults"][0]).contains("Read-only file system"), "{reader}");
    assert!(app.join("one").exists() && !app.join("two").exists() && !app.join("three").exists());

    // The pool, the history and the tier all outlast both programs.
    bridge.restart().await;
    assert_eq!(done(&bridge, task(&app, [Step::say("Third.")], json!({}))).await["sessionId"], session);
    assert!(scratch.model().agent_requests().last().unwrap().to_string().contains("First answer."));
    let mut continued = json!({"sessionId": reader["sessionId"], "task": script([Step::bash("touch two")])});
    assert_eq!(done(&bridge, continued.clone()).await["sessionId"], reader["sessionId"]);
    assert!(!app.join("two").exists());
    continued["sandbox"] = json!("workspace-write");
    assert_failure(&bridge.call("agent_run", continued).await, "session-mismatch", "set_policy");
    assert_ne!(
        done(&bridge, task(&app, [Step::say("New.")], json!({"fresh": true}))).await["sessionId"],
        session
    );
}

#[tokio::test]
async fn a_session_that_someone_else_touched_is_not_reused() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let harness = Remote::connect(&bridge.harness_link().await).await;
    let outside = scratch.project("outside").join("file");
    let run = async || {
        let steps = [Step::bash(format!("touch {}", outside.display())), Step::say("Tried.")];
        done(&bridge, task(&app, steps, json!({}))).await["sessionId"].clone()
    };

    let widened = run().await;
    let command =
        json!({"agentId": widened, "line": "/permission danger-full-access", "submittedAttachments": []});
    harness.call("commands/execute", command).await;
    let prompted = run().await;
    assert_ne!(prompted, widened);
    assert!(!outside.exists());

    harness.run_turn(text(&prompted), "A person types here.").await;
    let moved = run().await;
    assert_ne!(moved, prompted);

    let away = Step::tool("working_directory", json!({"cd": "/usr"}));
    assert_eq!(done(&bridge, task(&app, [away], json!({}))).await["sessionId"], moved);
    let continued = bridge.call("agent_run", task(&app, [], json!({"sessionId": moved}))).await;
    assert_failure(&continued, "session-mismatch", "moved");
    assert_ne!(run().await, moved);
}

#[tokio::test]
async fn only_a_whole_answer_is_done_and_reasoning_shows_nowhere() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).env("RUST_LOG", "trace").start().await, scratch.project("app"));
    let run = async |steps: Vec<Step>| {
        let reply = bridge.call("agent_run", task(&app, steps, json!({}))).await;
        assert!(!reply.to_string().contains("SECRET"), "{reply}");
        reply
    };

    let answer =
        "修好了 }\n```json\n{\"changes\": \"a } 汉\", \"verification\": \"```\", \"leftovers\": \"\"}\n```";
    let good = run(vec![Step::say(format!("<think>SECRET inline</think>\n{answer}")).think("SECRET")]).await;
    assert_eq!([&good["status"], &good["assistantText"], &good["changes"]], ["done", answer, "a } 汉"]);

    let failed =
        run(vec![Step::bash("echo hi").think("SECRET").and_say("So far."), Step::http_error(400)]).await;
    assert_failure(&failed, "provider-error", "HTTP 400");
    assert_eq!([&failed["status"], &failed["assistantText"], &failed["changes"]], ["error", "So far.", ""]);
    assert_eq!(failed["sessionId"], good["sessionId"]);

    let cut = run(vec![Step::cut("Half of").think("SECRET")]).await;
    assert_eq!([&cut["status"], &cut["code"], &cut["assistantText"]], ["error", "answer-cut", "Half of"]);
    assert_ne!(cut["sessionId"], failed["sessionId"], "a failed session leaves the pool");

    for silent in [Step::empty(), Step::say("<think>SECRET and never closed")] {
        let empty = run(vec![silent]).await;
        assert_eq!([&empty["status"], &empty["code"]], ["error", "empty-turn"], "{empty}");
    }
    assert!(!bridge.log().contains("SECRET"));
}

#[tokio::test]
async fn the_turn_that_a_sub_agent_starts_belongs_to_the_task() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));

    // The child begins once its parent's turn is over, and takes long enough for a false `done` to show.
    let child = script([Step::bash("sleep 1; touch by-child").after_gate("alone"), Step::say("Child done.")]);
    let delegate = Step::tool("subagent", json!({"description": "child", "prompt": child}));
    let steps = [delegate, Step::say("Waiting.").after_gate("waiting"), Step::say("The child is done.")];
    let id = submit(&bridge, task(&app, steps, json!({}))).await;
    scratch.model().wait_for_gate("waiting").await;
    let session = bridge.call("task_result", json!({"taskId": id})).await["sessionId"].take();
    let harness = Remote::connect(&bridge.harness_link().await).await;
    let mut events = harness.follow(text(&session)).await;
    scratch.model().open_gate("waiting");
    events.find(|item| item["event"]["type"] == "turn/end").await;
    scratch.model().open_gate("alone");
    let ended = settled(&bridge, &id).await;
    assert_eq!(ended["status"], "done", "{ended}");
    let parent = &ended["result"];
    assert_eq!(
        (&parent["assistantText"], &parent["stats"]["rounds"]),
        (&json!("The child is done."), &json!(2))
    );
    assert!(app.join("by-child").exists());
}

#[tokio::test]
async fn a_task_whose_sub_agent_died_between_turns_goes_on() {
    let scratch = Scratch::new();
    let (mut bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    // Harness logs nothing when it dies between turns, and the sub-agent dies with it.
    let child = script([Step::say("Never sent.").after_gate("child")]);
    let delegate = Step::tool("subagent", json!({"description": "child", "prompt": child}));
    let steps = [delegate, Step::say("Waiting.").after_gate("parent"), Step::say("Did it myself.")];
    let orphaned = bridge.call("agent_run", task(&app, steps, json!({"waitMs": 0}))).await;
    scratch.model().wait_for_gate("child").await;
    let session = bridge.call("task_result", json!({"taskId": orphaned["taskId"]})).await["sessionId"].take();
    let harness = Remote::connect(&bridge.harness_link().await).await;
    let mut events = harness.follow(text(&session)).await;
    scratch.model().open_gate("parent");
    events.find(|item| item["event"]["type"] == "turn/end").await;
    bridge.restart().await;
    let orphaned = bridge.call("task_result", json!({"taskId": orphaned["taskId"], "waitMs": 60_000})).await
        ["result"]
        .take();
    assert_eq!((&orphaned["assistantText"], &orphaned["interrupted"]), (&json!("Did it myself."), &json!(1)));
}

#[tokio::test]
async fn a_turn_that_starts_after_the_task_has_ended_is_stopped() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let command = "until test -e go; do sleep 0.1; done";
    let steps = [
        Step::background_bash(command),
        Step::say("Started."),
        Step::bash("touch stray").after_gate("stray"),
    ];
    let starter = done(&bridge, task(&app, steps, json!({}))).await;
    assert_eq!(starter["background"], json!([{"command": command}]));

    let harness = Remote::connect(&bridge.harness_link().await).await;
    let mut events = harness.follow(text(&starter["sessionId"])).await;
    std::fs::write(app.join("go"), "").unwrap();
    let end = events.find(|item| item["event"]["type"] == "turn/end").await;
    assert_eq!(end["event"]["data"]["reason"]["kind"], "aborted");
    scratch.model().open_gate("stray");
    assert_ne!(
        done(&bridge, task(&app, [Step::say("Next.")], json!({}))).await["sessionId"],
        starter["sessionId"]
    );
    assert!(!app.join("stray").exists());
}

#[tokio::test]
async fn workflows_goals_and_schedules_give_no_false_done_and_no_stray_work() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));

    let workflow =
        json!({"meta": {"name": "w", "description": "w"}, "script": "return await agent('Say ok.')"});
    let ran =
        done(&bridge, task(&app, [Step::tool("workflow", workflow), Step::say("Ran.")], json!({}))).await;
    assert_eq!((&ran["assistantText"], &ran["interrupted"]), (&json!("Ran."), &Value::Null), "{ran}");

    let goal = || Step::tool("create_goal", json!({"objective": "Do it.", "max_goal_rounds": 1}));
    assert_failure(&bridge.call("agent_run", task(&app, [goal()], json!({}))).await, "unfinished", "limit");
    let complete =
        Step::tool("update_goal", json!({"goal_id": "$last:id", "revision": 1, "action": "complete"}));
    done(&bridge, task(&app, [goal(), complete], json!({}))).await;

    let in_a_day = json!({"title": "t", "prompt": "Now.", "after_seconds": 86_400});
    let schedule = Step::tool("schedule_create", in_a_day);
    let steps = [schedule, Step::say("Later."), Step::bash("touch stray").after_gate("never")];
    let planned = done(&bridge, task(&app, steps, json!({}))).await;
    assert!(text(&planned["background"][0]["command"]).contains("scheduled"));
    let harness = Remote::connect(&bridge.harness_link().await).await;
    let mut events = harness.follow(text(&planned["sessionId"])).await;
    harness.bring_schedule_forward(text(&planned["sessionId"])).await;
    let end = events.find(|item| item["event"]["type"] == "turn/end").await;
    assert!(end["event"]["data"]["reason"]["kind"] == "aborted" && !app.join("stray").exists());
}

#[tokio::test]
async fn bad_requests_name_their_cause_and_fix() {
    let scratch = Scratch::new();
    let (root, outside) = (scratch.project("root"), scratch.project("root-other"));
    let settings = json!({"workspaceRoots": [root], "maxSandbox": "workspace-write"});
    let bridge = bridge(&scratch).settings(settings).env_remove("DEEPSEEK_API_KEY").start().await;
    let foreign = Remote::connect(&bridge.harness_link().await).await.create_session(&outside).await;

    for (mut arguments, code, words) in [
        (json!({}), "missing-api-key", "DEEPSEEK_API_KEY"),
        (json!({"preset": "nope"}), "unknown-preset", "standard"),
        (json!({"cwd": "missing"}), "not-found", "create it"),
        (json!({"cwd": outside}), "outside-roots", "workspaceRoots"),
        (json!({"sessionId": foreign}), "outside-roots", "workspaceRoots"),
        (json!({"sessionId": "nope"}), "session-not-found", "nope"),
        (json!({"sandbox": "danger-full-access"}), "sandbox-too-wide", "maxSandbox"),
        (json!({"context": "x".repeat(2 << 20)}), "too-large", "limit"),
    ] {
        arguments["task"] = json!("Say hello.");
        assert_failure(&bridge.call("agent_run", arguments).await, code, words);
    }
    assert!(!root.join("missing").exists());
    assert!(scratch.model().requests().is_empty());
}

#[tokio::test]
async fn an_attached_harness_runs_tasks_and_keeps_its_default_model() {
    let scratch = Scratch::new();
    let (attached, dsh) = bridge(&scratch).attached().await;
    let (harness, app) = (dsh.remote().await, scratch.project("app"));
    let catalog = harness.call("session/modelCatalog", json!({})).await;
    let models = catalog["groups"][0]["models"].as_array().unwrap();
    let other =
        models.iter().map(|model| &model["id"]).find(|id| **id != catalog["default"]["model"]).unwrap();
    let [provider, model] = ["provider", "model"].map(|part| text(&catalog["default"][part]));
    let mut bridge = attached.settings(json!({"model": format!("{provider}/{model}")})).start().await;

    let steps = [Step::bash("echo hi > hello.txt"), Step::say("Written.")];
    done(&bridge, task(&app, steps, json!({"model": other}))).await;
    assert_eq!(std::fs::read_to_string(app.join("hello.txt")).unwrap(), "hi\n");
    assert_eq!(scratch.model().agent_requests().last().unwrap()["model"], *other);
    let unknown = bridge.call("agent_run", task(&app, [], json!({"model": "nope"}))).await;
    assert_failure(&unknown, "unknown-model", text(other));
    let status = eventually("Harness's defaults", async || {
        Some(bridge.call("status_get", json!({})).await).filter(|status| status["hasApiKey"] == true)
    })
    .await;
    assert_eq!(
        [&status["harness"]["mode"], &status["provider"], &status["model"]],
        ["attached", provider, model]
    );

    bridge.stop().await;
    assert_eq!(harness.call("session/modelCatalog", json!({})).await["default"], catalog["default"]);
}
