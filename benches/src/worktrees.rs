//! How soon an agent's first command runs in a new worktree, beside what a person would do with git and cp.

use std::{
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use bridge_testkit::{Bridge, Scratch, Step, script};
use serde_json::json;

use crate::{
    measure::{median, milliseconds_since, table},
    snapshots::write,
};

const ROUNDS: usize = 5;

pub async fn run(binary: &Path) {
    table(
        "Worktrees",
        &[
            "Tracked, ignored files",
            "Bridge, first",
            "Bridge, later",
            "Peer",
            "Times quicker",
            "Target",
            "Disk",
            "Peer's",
            "Discard",
        ],
    );
    for (tracked, ignored, target) in [(5_000, 100_000, 10), (100_000, 0, 5)] {
        let scratch = Scratch::new();
        let (bridge, root) = (Bridge::builder(binary, &scratch).start().await, scratch.project("repo"));
        (0..tracked).for_each(|number| write(&root, number, 0));
        (0..ignored).for_each(|number| write(&root.join("node_modules"), number, 0));
        scratch.sh(&root, "echo node_modules >.gitignore; git init -q; git -c core.compression=0 -c core.bigFileThreshold=1 add -A
            git -c user.name=Bench -c user.email=bench@localhost -c gc.auto=0 commit -qm Start");
        bridge.call("agent_run", json!({"task": "Start Harness.", "cwd": scratch.project("other")})).await;
        let megabytes =
            |folder: &str| scratch.sh(&root, &format!("du -sm {folder} | cut -f1")).trim().to_owned();

        let (mut times, mut disk) = ([const { Vec::new() }; 3], Default::default());
        for round in 0..=ROUNDS {
            // Neither side pays for what the other has left to write or remove.
            let settle = || {
                std::thread::sleep(Duration::from_secs(3));
                scratch.sh(&root, "sync");
                Instant::now()
            };
            let start = settle();
            scratch.sh(&root, &format!("git worktree add -q --detach ../peer{round}; [ ! -d node_modules ] || cp -a node_modules ../peer{round}"));
            times[0].push(milliseconds_since(start));

            write(&root, round, round + 1);
            settle();
            let (sent, work) = (SystemTime::now(), script([Step::bash("date +%s%N; touch made")]));
            let ended =
                bridge.call("agent_run", json!({"task": work, "cwd": root, "isolation": "worktree"})).await;
            let ran = SystemTime::UNIX_EPOCH
                + Duration::from_nanos(ended["toolResults"][0].as_str().unwrap().trim().parse().unwrap());
            times[1].push(ran.duration_since(sent).unwrap().as_secs_f64() * 1000.0);
            disk = (megabytes(ended["worktree"].as_str().unwrap()), megabytes(&format!("../peer{round}")));
            let start = Instant::now();
            assert_eq!(bridge.call("task_undo", json!({"taskId": ended["taskId"]})).await["discarded"], true);
            times[2].push(milliseconds_since(start));
        }
        let first = times[1].remove(0);
        let ([peer, later, discard], (ours, theirs)) = (times.map(median), disk);
        println!(
            "| {tracked}, {ignored} | {first:.0} ms | {later:.0} ms | {peer:.0} ms | {:.1} | {target} | {ours} MB | {theirs} MB | {discard:.0} ms |",
            peer / later
        );
    }
}
