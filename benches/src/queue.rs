//! The queue by itself: how soon a waiter wakes, and how listing scales.

use std::path::Path;

use bridge_testkit::{Bridge, Scratch, Step, script};
use jiff::Timestamp;
use serde_json::json;

use crate::measure::{duel, median, table};

pub async fn run(binary: &Path) {
    let (small, large) = (Scratch::new(), Scratch::new());
    let mut few = Bridge::builder(binary, &small).start().await;
    let mut many = Bridge::builder(binary, &large).start().await;
    wake(&few, &small).await;
    many.call("agent_run", json!({"task": "Say ok.", "cwd": large.project("app")})).await;
    fill(&mut few, 100).await;
    fill(&mut many, 100_000).await;

    table("Listing tasks", &["A page of `task_list`", "100,000 tasks", "100 tasks", "Ratio", "Target"]);
    for (name, filter) in
        [("All", json!({})), ("By status", json!({"status": "done"})), ("By folder", json!({"cwd": "app"}))]
    {
        let list = async |bridge: &Bridge, scratch: &Scratch| {
            let mut filter = filter.clone();
            if let Some(cwd) = filter.get_mut("cwd") {
                *cwd = json!(scratch.projects().join("app"));
            }
            assert_eq!(bridge.call("task_list", filter).await["count"], 20);
        };
        let (slow, fast) =
            duel(500, async || list(&many, &large).await, async || list(&few, &small).await).await;
        println!("| {name} | {slow:.3} ms | {fast:.3} ms | {:.2} | 2 |", slow / fast);
    }
}

/// The bridge logs a task's end right after the commit, on the clock that this process reads too.
async fn wake(bridge: &Bridge, scratch: &Scratch) {
    let mut delays = Vec::new();
    for _ in 0..60 {
        let reply = bridge
            .call("agent_run", json!({"task": script([Step::say("ok")]), "cwd": scratch.project("app")}))
            .await;
        let (woke, log) = (Timestamp::now(), bridge.log());
        assert_eq!(reply["status"], "done");
        let line = log.lines().rfind(|line| line.contains("task ended")).unwrap();
        let committed: Timestamp = line.split(' ').next().unwrap().parse().unwrap();
        delays.push(woke.duration_since(committed).as_secs_f64() * 1000.0);
    }
    let worst = delays.iter().copied().fold(0.0, f64::max);
    table("Waking", &["", "Median", "Worst of 60", "Target"]);
    println!("| From the commit to the caller's reply | {:.2} ms | {worst:.2} ms | 5 ms |", median(delays));
}

/// Copies a real task's row until there are `total`, since running them all would take hours.
async fn fill(bridge: &mut Bridge, total: u32) {
    bridge.stop().await;
    let sql = "WITH RECURSIVE copy(n) AS (SELECT count(*) + 1 FROM tasks UNION ALL SELECT n + 1 FROM copy WHERE n < ?)
        INSERT INTO tasks (id, cwd, outcome, finished_at, record)
        SELECT id || n, cwd, outcome, finished_at, record FROM copy, (SELECT * FROM tasks LIMIT 1)";
    rusqlite::Connection::open(bridge.state_dir().join("tasks.db")).unwrap().execute(sql, [total]).unwrap();
    bridge.restart().await;
    assert_eq!(bridge.call("task_list", json!({})).await["total"], total);
    bridge.call("preset_list", json!({})).await;
}
