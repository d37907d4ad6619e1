//! Harness releases other than the pinned one.

use std::fs;

use bridge_testkit::{Bridge, BridgeBuilder, Dsh, Remote, Scratch, Step, eventually, install, script};
use serde_json::{Value, json};

use crate::world::{assert_failure, bridge, done, kill_harness, respond, settled, submit, task, text};

const NO_TITLES: &str = "- {id: session-title-llm, disabled: true}\n";

fn patched(scratch: &Scratch, wheel: &str, patch: &str) -> BridgeBuilder {
    let file = scratch.root().join("wheel.yml");
    fs::write(&file, patch).unwrap();
    let harness = json!({"command": install::harness_version(wheel), "args": ["--patch", file]});
    bridge(scratch).settings(json!({"harness": harness}))
}

/// A wheel with the patch and the preset that the manual gives.
fn as_documented(scratch: &Scratch, wheel: &str) -> BridgeBuilder {
    let manual = include_str!("../../../docs/COMPATIBILITY.md");
    let block =
        |file| manual.split_once(&format!("# /srv/dsh/{file}\n")).unwrap().1.split_once("```").unwrap().0;
    let presets = scratch.root().join("presets");
    fs::create_dir_all(presets.join("standard")).unwrap();
    fs::write(presets.join("standard/agent.cordis.yml"), block("presets/standard/agent.cordis.yml")).unwrap();
    patched(scratch, wheel, &block("wheel.yml").replace("/srv/dsh/presets", presets.to_str().unwrap()))
}

async fn assert_stats_are_harnesss(bridge: &Bridge, reply: &Value) {
    let harness = Remote::connect(&bridge.harness_link().await).await;
    let address = json!({"kind": "session", "sessionId": reply["sessionId"]});
    let snapshot = harness.open("session/follow", json!({"request": {"address": address}})).next().await;
    let values = &snapshot["projections"]["values"];
    for (ours, group, theirs, scale) in [
        ("rounds", "sessionStats", "turns", 1.0),
        ("steps", "sessionStats", "steps", 1.0),
        ("llmTime", "sessionStats", "llmMs", 1000.0),
        ("toolTime", "sessionStats", "toolMs", 1000.0),
        ("inputTokens", "tokenUsage", "uncachedInputTokens", 1.0),
        ("outputTokens", "tokenUsage", "outputTokens", 1.0),
        ("cacheReadTokens", "tokenUsage", "cacheReadTokens", 1.0),
    ] {
        let expected = values[group][theirs].as_f64().unwrap() / scale;
        assert_eq!(reply["stats"][ours].as_f64(), Some(expected), "{ours}: {reply} {values}");
    }
    let stat = |name| values["sessionStats"][name].as_f64().unwrap();
    assert_eq!(reply["stats"]["ttft"].as_f64(), Some((stat("ttftMs") / stat("ttftSteps")).round()));
}

async fn does_the_work(wheel: &str, version: &str) {
    let scratch = Scratch::new();
    let (bridge, app) = (as_documented(&scratch, wheel).start().await, scratch.project("app"));

    let first = done(&bridge, task(&app, [Step::bash("echo hi"), Step::say("A quokka.")], json!({}))).await;
    assert_eq!(first["assistantText"], "A quokka.");
    assert!(text(&first["toolResults"][0]).contains("hi"), "{first}");
    assert_stats_are_harnesss(&bridge, &first).await;
    let status = bridge.call("status_get", json!({})).await;
    assert!(status.to_string().contains(version), "{status}");
    let again = done(&bridge, task(&app, [Step::say("Again.")], json!({}))).await;
    assert_eq!([&again["sessionId"], &again["stats"]["steps"]], [&first["sessionId"], &json!(1)]);

    let files = [scratch.project("tiers").join("file"), scratch.project("outside").join("file")];
    let probe = async |more| {
        let steps = files.iter().map(|file| Step::bash(format!("touch {}", file.display())));
        let mut reply = done(&bridge, task(&scratch.project("tiers"), steps, more)).await;
        assert_eq!(reply["toolCalls"].as_array().unwrap().len(), 2);
        (reply["sessionId"].take(), files.each_ref().map(|file| fs::remove_file(file).is_ok()))
    };
    let tiers =
        [("read-only", [false; 2]), ("workspace-write", [true, false]), ("danger-full-access", [true; 2])];
    let mut sessions = Vec::new();
    for (tier, writes) in tiers {
        let (session, wrote) = probe(json!({"sandbox": tier})).await;
        assert_eq!(wrote, writes, "{tier}");
        sessions.push(session);
    }
    for (session, (tier, writes)) in sessions.iter().zip(tiers.into_iter().cycle().skip(1)) {
        let set = bridge.call("set_policy", json!({"sessionId": session, "mode": tier})).await;
        assert_eq!(set["sandboxMode"], tier, "{set}");
        assert_eq!(probe(json!({"sessionId": session})).await.1, writes, "changed to {tier}");
    }

    for (outcome, runs) in [("allowed-once", true), ("rejected", false)] {
        let file = scratch.root().join(outcome);
        let command = format!("touch {}", file.display());
        let asked = bridge.call("agent_run", task(&app, [Step::escalated_bash(&command)], json!({}))).await;
        assert!(asked["pending"][0].to_string().contains(&command) && !file.exists(), "{asked}");
        let answered = respond(&bridge, &asked, outcome).await;
        assert_eq!([&answered["receipt"], &answered["task"]["status"]], ["accepted", "done"], "{answered}");
        assert_eq!(file.exists(), runs);
    }

    let id = submit(&bridge, task(&app, [Step::say("Never.").after_gate("cancel")], json!({}))).await;
    scratch.model().wait_for_gate("cancel").await;
    bridge.call("task_cancel", json!({"taskId": id})).await;
    assert_eq!(settled(&bridge, &id).await["status"], "cancelled");

    let crash = scratch.project("crash");
    let steps = script([Step::bash("echo once >> ran"), Step::say("Finished.").after_gate("crash")]);
    let id = submit(&bridge, json!({"task": format!("<prompt> {steps}"), "cwd": crash})).await;
    scratch.model().wait_for_gate("crash").await;
    kill_harness(&bridge);
    scratch.model().open_gate("crash");
    let ended = settled(&bridge, &id).await;
    assert_eq!([&ended["status"], &ended["result"]["interrupted"]], [&json!("done"), &json!(1)], "{ended}");
    assert_eq!(scratch.model().times_seen("<prompt>"), 1);
    assert_eq!(fs::read_to_string(crash.join("ran")).unwrap(), "once\n");

    sessions.extend([first["sessionId"].clone(), ended["sessionId"].clone()]);
    eventually("every session to be listed", async || {
        let list = bridge.call("session_list", json!({})).await;
        let rows = list["sessions"].as_array().unwrap();
        sessions.iter().all(|id| rows.iter().any(|row| row["id"] == *id)).then_some(())
    })
    .await;
    let found = bridge.call("session_search", json!({"query": "quokka", "in": ["answer"]})).await;
    assert_eq!(found["results"][0]["sessionId"], first["sessionId"], "{found}");
    let log = bridge.call("session_log", json!({"sessionId": first["sessionId"], "tail": 200})).await;
    assert!(log["events"].to_string().contains(r#""A quokka.""#), "{log}");
}

#[tokio::test]
async fn harness_0_1_2_does_the_work() {
    does_the_work("0.1.2rc1", "0.1.2-rc.1").await;
}

#[tokio::test]
async fn harness_0_1_5_does_the_work() {
    does_the_work("0.1.5rc1", "0.1.5-rc.1").await;
}

#[tokio::test]
async fn an_early_cancel_ends_on_an_attached_0_1_that_logs_no_end_for_it() {
    let scratch = Scratch::new();
    let (builder, app) = (as_documented(&scratch, "0.1.5rc1"), scratch.project("app"));
    let mut command = scratch.command(install::harness_version("0.1.5rc1"));
    command.args(["--profile", "web", "--patch"]).arg(scratch.root().join("wheel.yml"));
    command.args(["--no-open", "--port", "0"]);
    let dsh = Dsh::start_with(&scratch, command).await;
    let attached = json!({"url": dsh.link(), "command": null, "args": null});
    let bridge = builder.settings(json!({"harness": attached})).start().await;

    let id = submit(&bridge, task(&app, [Step::say("Never.").after_gate("cancel")], json!({}))).await;
    scratch.model().wait_for_gate("cancel").await;
    bridge.call("task_cancel", json!({"taskId": id})).await;
    let cancelled = settled(&bridge, &id).await;
    assert_eq!(cancelled["status"], "cancelled");
    let more = task(&app, [Step::say("Going on.")], json!({"sessionId": cancelled["sessionId"]}));
    assert_eq!(done(&bridge, more).await["assistantText"], "Going on.");
}

#[tokio::test]
async fn a_wheel_that_lacks_its_patch_is_named_with_the_step() {
    for (wheel, version) in [("0.1.2rc1", "0.1.2-rc.1"), ("0.1.5rc1", "0.1.5-rc.1")] {
        for patch in ["[]", NO_TITLES] {
            let scratch = Scratch::new();
            let bridge = patched(&scratch, wheel, patch).env_remove("DSH_HOME").start().await;
            let reply = bridge.call("agent_run", task(&scratch.project("app"), [], json!({}))).await;
            let error = text(&reply["error"]);
            assert!(error.contains(version) && error.contains("a patch in harness.args"), "{reply}");
        }
    }
}

#[tokio::test]
async fn harness_0_1_2_is_not_started_on_a_home_in_use() {
    let scratch = Scratch::new();
    let mut other = Dsh::start(&scratch).await;
    let bridge = as_documented(&scratch, "0.1.2rc1").start().await;
    let refused = bridge.call("preset_list", json!({})).await;
    assert_failure(&refused, "harness-home-in-use", "0.1.2-rc.1");
    assert!(text(&refused["error"]).contains(&format!("pid {}", other.pid())), "{refused}");
    assert!(!bridge.state_dir().join("harness/dsh.log").exists() && bridge.harness_pid().is_none());

    // Nor is one that does not tell its version, as when it is too slow to.
    let real = install::harness_version("0.1.2rc1");
    let body = format!(r#"[ "$1" != --version ] && exec '{}' "$@""#, real.display());
    let harness = json!({"command": scratch.executable("mute-dsh", &body)});
    let settings = json!({"stateDir": scratch.root().join("mute"), "harness": harness});
    let mute = as_documented(&scratch, "0.1.2rc1").settings(settings).start().await;
    assert_failure(&mute.call("preset_list", json!({})).await, "harness-home-in-use", "may be 0.1.2");
    assert!(!mute.state_dir().join("harness/dsh.log").exists());
    drop(mute);

    other.stop().await;
    fs::remove_dir_all(scratch.dsh_home()).unwrap();
    done(&bridge, task(&scratch.project("app"), [], json!({}))).await;
}

#[tokio::test]
async fn an_unknown_version_is_tried_and_named_when_it_fails() {
    let scratch = Scratch::new();
    let (wrapper, real) = (scratch.root().join("future-dsh"), install::harness());
    let behave = |body: &str| {
        let tell = r#"[ "$1" = --version ] && echo 9.9.9 && exit"#;
        scratch.executable(&wrapper, &format!("{tell}\nreal='{}'\n{body}", real.display()));
    };
    behave("echo unknown option >&2; exit 2");
    let mut bridge = bridge(&scratch).settings(json!({"harness": {"command": wrapper}})).start().await;
    let fails = async |bridge: &Bridge, tool, arguments, cause| {
        let reply = bridge.call(tool, arguments).await;
        assert!(["9.9.9", "untested", cause].iter().all(|it| text(&reply["error"]).contains(it)), "{reply}");
    };
    fails(&bridge, "preset_list", json!({}), "unknown option").await;

    behave(r#""$real" "$@" | sed -u s/token=/token=x/"#);
    fails(&bridge, "preset_list", json!({}), "refused the login").await;

    behave(r#"exec "$real" "$@""#);
    let session = done(&bridge, task(&scratch.project("app"), [], json!({}))).await["sessionId"].take();
    // Also when it is adopted. Harness takes no title that is only control characters.
    bridge.kill9().await;
    bridge.restart().await;
    fails(
        &bridge,
        "rename_session",
        json!({"sessionId": session, "title": "\u{200b}\u{1}"}),
        "visible characters",
    )
    .await;
}
