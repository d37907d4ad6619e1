//! Thousands of tasks in a row, and hundreds at once.

use std::{fs, path::Path, time::Instant};

use bridge_testkit::{Bridge, Scratch, Step, script};
use futures::future::join_all;
use serde_json::json;

use crate::measure::{memory_mb, table};

/// Each task gets a new session, which is the hardest case: Harness never frees one.
pub async fn soak(binary: &Path) {
    let scratch = Scratch::new();
    scratch.model().set_recording(false);
    let bridge = Bridge::builder(binary, &scratch).start().await;
    let task = json!({"task": script([Step::say("Done.")]), "cwd": scratch.project("app"), "fresh": true});
    table(
        "Tasks in a row",
        &["After", "Bridge's private memory", "Its descriptors", "Harness's peak memory", "Per task"],
    );
    for thousand in 1..=5 {
        let (start, mut harness_peak) = (Instant::now(), 0.0_f64);
        for _ in 0..1000 {
            let reply = bridge.call("agent_run", task.clone()).await;
            assert_eq!(reply["status"], "done", "{reply}");
            harness_peak = harness_peak.max(bridge.harness_pid().map_or(0.0, |pid| memory_mb(pid, "VmRSS")));
        }
        let (memory, descriptors) = (
            memory_mb(bridge.pid(), "RssAnon"),
            fs::read_dir(format!("/proc/{}/fd", bridge.pid())).unwrap().count(),
        );
        println!(
            "| {thousand},000 | {memory:.1} MB | {descriptors} | {harness_peak:.0} MB | {:.0} ms |",
            start.elapsed().as_secs_f64()
        );
    }
}

/// Every agent runs one command, and is then held in a model call until all have got that far.
pub async fn agents(binary: &Path) {
    table(
        "Agents at once",
        &["Agents", "Done", "Until all are held", "Harness's memory", "Bridge's memory", "Lost connections"],
    );
    for count in [100, 400, 1000] {
        let scratch = Scratch::new();
        scratch.model().set_recording(false);
        let bridge = Bridge::builder(binary, &scratch).settings(json!({"maxAgents": count})).start().await;
        bridge.call("preset_list", json!({})).await;
        let (steps, start) =
            (script([Step::bash("touch ran"), Step::say("Done.").after_gate("all")]), Instant::now());
        let folders: Vec<_> = (0..count).map(|number| scratch.project(&number.to_string())).collect();
        for some in folders.chunks(50) {
            join_all(some.iter().map(|cwd| bridge.call("task_inbox", json!({"task": steps, "cwd": cwd}))))
                .await;
        }
        let total = async |status| {
            bridge.call("task_list", json!({"status": status})).await["total"].as_u64().unwrap() as usize
        };
        while folders.iter().filter(|cwd| cwd.join("ran").exists()).count() + total("error").await < count
            && start.elapsed().as_secs() < 300
        {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
        let held = start.elapsed().as_secs_f64();
        let [harness, own] =
            [bridge.harness_pid().unwrap_or(0), bridge.pid()].map(|pid| memory_mb(pid, "VmRSS"));
        scratch.model().open_gate("all");
        while bridge.call("task_wait", json!({})).await["unfinished"] != 0 && start.elapsed().as_secs() < 600
        {
        }
        let lost = bridge.log().matches("lost the connection to Harness").count();
        println!(
            "| {count} | {} | {held:.1} s | {harness:.0} MB | {own:.0} MB | {lost} |",
            total("done").await
        );
    }
}
