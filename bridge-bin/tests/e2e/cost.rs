//! What tasks and sessions cost, and the ways to spend less.

use std::collections::BTreeMap;

use bridge_testkit::{Corpus, Remote, Scratch, Step, script};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::{Value, json};

use crate::world::{assert_failure, bridge, done, task, text};

const FLASH: &str = "deepseek-flash";
const PRO: &str = "deepseek-v4-pro";

fn delegate(steps: impl IntoIterator<Item = Step>) -> Step {
    Step::tool("subagent", json!({"description": "child", "prompt": script(steps)}))
}

/// Each session's cost by DeepSeek's list, from the raw rows. A row that a fork has copied is older than the fork.
fn costs_in_logs(scratch: &Scratch) -> BTreeMap<String, f64> {
    let cost_of = |row: &Value| {
        let [input, cached, output] = match row["data"]["message"]["source"]["model"].as_str()? {
            PRO => [1.32, 0.044, 3.96],
            _ => [0.30, 0.006, 1.20],
        };
        let time = TimeZone::UTC.to_datetime(Timestamp::from_millisecond(row["time"].as_i64()?).unwrap());
        let is_peak =
            time.weekday().to_monday_one_offset() <= 5 && [1, 2, 3, 6, 7, 8, 9].contains(&time.hour());
        let tokens = |name: &str| row["data"]["usage"][name].as_f64().unwrap_or(0.0) / 1e6;
        let listed = tokens("inputTokens") * input
            + tokens("cacheReadTokens") * cached
            + tokens("outputTokens") * output;
        Some(if is_peak { listed } else { listed / 2.0 })
    };
    let of_log = |rows: Vec<Value>| {
        let own = rows[1..].iter().filter(|row| row["time"].as_i64() >= rows[0]["createdAt"].as_i64());
        (text(&rows[0]["id"]).to_owned(), own.filter_map(cost_of).sum())
    };
    Corpus::logs_in(&scratch.dsh_home()).iter().map(|log| of_log(Corpus::rows(log))).collect()
}

#[track_caller]
fn assert_cost(figures: &Value, expected: f64) {
    let amount = figures["cost"]["amount"].as_f64().unwrap_or(f64::NAN);
    assert!(expected > 0.0 && (amount - expected).abs() < 1e-8, "{expected} is not the cost in {figures}");
}

#[tokio::test]
async fn costs_equal_a_sum_over_the_logs_with_forks_and_subagents() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let child = [Step::bash("true").usage(7_000, 300, 50_000), Step::say("Found.").usage(900, 40, 0)];
    let steps = [delegate(child).usage(30_000, 500, 0), Step::say("Waiting.").usage(200, 10, 30_000)];
    let parent = done(&bridge, task(&app, steps, json!({}))).await;
    let expected = json!({
        "count": 1, "steps": 2, "inputTokens": 7_900, "outputTokens": 340, "cacheReadTokens": 50_000, "cacheWriteTokens": 0,
    });
    assert_eq!(parent["stats"]["subAgents"], expected);
    let of_parent = bridge.call("session_stats", json!({"sessionId": parent["sessionId"]})).await;
    let family: f64 = costs_in_logs(&scratch).values().sum();
    assert_cost(&parent["stats"], family);
    assert_cost(&of_parent, family);
    assert_eq!([&of_parent["cost"]["currency"], &of_parent["cost"]["date"]], ["USD", "2026-12"]);

    let harness = Remote::connect(&bridge.harness_link().await).await;
    let fork = harness.call("session/fork", json!({"request": {"sessionId": parent["sessionId"]}})).await;
    let more = json!({"sessionId": fork["sessionId"], "model": PRO});
    let in_fork = done(&bridge, task(&app, [Step::say("Again.").usage(4_000, 100, 9_000)], more)).await;
    let isolated = task(&app, [Step::bash("touch new")], json!({"isolation": "worktree"}));
    done(&bridge, isolated).await;

    let of_fork = bridge.call("session_stats", json!({"sessionId": fork["sessionId"]})).await;
    let costs = costs_in_logs(&scratch);
    let (all, forked) = (costs.values().sum(), costs[text(&fork["sessionId"])]);
    assert_cost(&in_fork["stats"], forked);
    assert_cost(&of_fork, forked);
    assert_cost(&bridge.call("session_stats", json!({"cwd": app})).await, all);
    let by = async |what| bridge.call("session_stats", json!({"by": what})).await["groups"].take();
    let (models, folders, days) = (by("model").await, by("folder").await, by("day").await);
    assert_eq!(
        [&models[0]["model"], &models[1]["model"], &folders[0]["folder"]],
        [&json!(FLASH), &json!(PRO), &json!(app)]
    );
    assert_cost(&models[0], all - forked);
    assert_cost(&models[1], forked);
    assert_cost(&folders[0], all);
    let over_days: f64 =
        days.as_array().unwrap().iter().map(|day| day["cost"]["amount"].as_f64().unwrap()).sum();
    assert!((over_days - all).abs() < 1e-8 && text(&days[0]["day"]).len() == 10, "{days}");
}

#[tokio::test]
async fn every_budget_counts_subagents_and_an_unknown_model_has_no_cost() {
    let scratch = Scratch::new();
    let prices = json!({"currency": "CNY", "models": {FLASH: {"input": 2, "cached": 0.2, "output": 8}}});
    let (bridge, app) =
        (bridge(&scratch).settings(json!({"prices": prices})).start().await, scratch.project("app"));
    for (budget, limit) in [("maxCost", json!(0.05)), ("maxTokens", json!(25_000)), ("maxSteps", json!(5))] {
        let mut child = vec![Step::bash("true").usage(10_000, 0, 0); 4];
        child.push(Step::say("Never.").after_gate("never"));
        let steps = [delegate(child), Step::say("Waiting.")];
        let stopped = bridge.call("agent_run", task(&app, steps, json!({budget: limit}))).await;
        assert_failure(&stopped, "budget-spent", budget);
        assert_eq!(stopped["stats"]["cost"]["currency"], "CNY");
    }

    let unpriced = done(&bridge, task(&app, [], json!({"model": PRO}))).await;
    assert!(unpriced["stats"]["outputTokens"] == 20 && unpriced["stats"]["cost"].is_null(), "{unpriced}");
    assert_eq!(bridge.call("session_stats", json!({"cwd": app})).await["cost"]["unpriced"], json!([PRO]));
    let asked = scratch.model().agent_requests().len();
    let refused = bridge.call("agent_run", task(&app, [], json!({"model": PRO, "maxCost": 1}))).await;
    assert_failure(&refused, "invalid-argument", "not in the price list");
    assert_eq!(scratch.model().agent_requests().len(), asked);
}

#[tokio::test]
async fn the_effort_and_the_repair_model_reach_the_models_request() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let newest = || scratch.model().agent_requests().pop().unwrap();
    let effort = |request: Value| request["output_config"]["effort"].clone();
    done(&bridge, task(&app, [], json!({"effort": "max"}))).await;
    assert_eq!(effort(newest()), "max", "{}", newest());
    done(&bridge, task(&app, [], json!({}))).await;
    assert_eq!(effort(newest()), "high");
    let refused = bridge.call("agent_run", task(&app, [], json!({"effort": "heroic"}))).await;
    assert!(refused["status"] == "error" && text(&refused["error"]).contains("heroic"), "{refused}");

    let (asked, steps) =
        (scratch.model().agent_requests().len(), [Step::say("Done."), Step::bash("touch mended")]);
    let more = json!({"checks": ["test -e mended"], "maxRepairs": 1, "repairModel": PRO});
    let repaired = done(&bridge, task(&app, steps, more)).await;
    done(&bridge, task(&app, [], json!({"sessionId": repaired["sessionId"]}))).await;
    let requests = scratch.model().agent_requests().split_off(asked);
    assert_eq!(
        requests.iter().map(|request| &request["model"]).collect::<Vec<_>>(),
        [FLASH, PRO, PRO, FLASH]
    );
    let refused = bridge.call("agent_run", task(&app, [], json!({"repairModel": "none"}))).await;
    assert_failure(&refused, "unknown-model", "none");
}

#[tokio::test]
async fn a_session_with_a_large_context_is_not_reused_unasked() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let session_after = async |cached| {
        done(&bridge, task(&app, [Step::say("Ok.").usage(1_000, 20, cached)], json!({}))).await["sessionId"]
            .take()
    };
    let [first, second, third] =
        [session_after(62_000).await, session_after(64_000).await, session_after(0).await];
    assert!(first == second && second != third);
}

#[tokio::test]
async fn the_default_result_is_brief_and_names_presented_files() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let mut steps: Vec<_> =
        (0..23).map(|number| Step::bash(format!("seq 900 | tee report-{number}.txt"))).collect();
    steps.extend(
        ["missing.txt", "report-1.txt"].map(|path| Step::tool("present", json!({"files": [{"path": path}]}))),
    );
    steps.push(Step::say("The reports are written."));
    let brief = done(&bridge, task(&app, steps, json!({"detail": null}))).await;
    assert!(brief.to_string().len() < 3_000, "{brief}");
    assert_eq!(
        (&brief["presented"], brief["files"].as_array().unwrap().len()),
        (&json!(["report-1.txt"]), 23)
    );

    let calls = |result: &Value| result["toolCalls"].as_array().unwrap().len();
    assert_eq!(brief["omittedToolCalls"], 25 - calls(&brief));
    let full = bridge.call("task_result", json!({"taskId": brief["taskId"], "detail": "full"})).await;
    assert!(calls(&brief) > 0 && calls(&full["result"]) > 8, "{full}");
}

#[tokio::test]
async fn a_task_pays_for_what_it_has_an_earlier_subagent_do() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let first =
        done(&bridge, task(&app, [delegate([Step::say("One.").usage(5_000, 1, 0)])], json!({}))).await;
    let sessions = bridge.call("session_list", json!({})).await["sessions"].take();
    let child =
        sessions.as_array().unwrap().iter().find(|row| row["parentId"] == first["sessionId"]).unwrap();
    let message = script([Step::say("Two.").usage(700, 2, 0)]);
    let send = Step::tool("send_message", json!({"agent_id": child["id"], "message": message}));
    let second = done(&bridge, task(&app, [send], json!({"sessionId": first["sessionId"]}))).await;
    let used = &second["stats"]["subAgents"];
    assert_eq!([&used["steps"], &used["inputTokens"], &used["outputTokens"]], [1, 700, 2], "{second}");
}
