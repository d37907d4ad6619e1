//! What the bridge adds to a turn. Both sides use the same Harness process, and the direct one has
//! Harness's own sandbox.

use std::path::{Path, PathBuf};

use bridge_testkit::{Bridge, Remote, Scratch, Step, Stream, script};
use futures::future::join_all;
use serde_json::json;

use crate::measure::{duel, table};

/// The cheapest way to run a turn: the session is already followed, and nothing is checked or stored.
struct Direct {
    session: String,
    events: Stream,
}

impl Direct {
    async fn open(harness: &Remote, cwd: PathBuf) -> Self {
        let session = harness.create_session(&cwd).await;
        Self { events: harness.follow(&session).await, session }
    }

    async fn turn(&mut self, harness: &Remote, prompt: &str) {
        harness.prompt(&self.session, prompt).await;
        let end = self.events.find(|item| item["event"]["type"] == "turn/end").await;
        assert_eq!(end["event"]["data"]["reason"]["kind"], "completed");
    }
}

fn turn_of(commands: usize, delay_ms: u64) -> String {
    let commands = (0..commands).map(|number| Step::bash(format!("echo {number} > file; cat file")));
    script(commands.chain([Step::say("Done.")]).map(|step| step.delay_ms(delay_ms)))
}

async fn through(bridge: &Bridge, cwd: &Path, prompt: &str, commands: usize) {
    let reply = bridge.call("agent_run", json!({"task": prompt, "cwd": cwd})).await;
    assert!(reply["status"] == "done" && reply["stats"]["steps"] == commands + 1, "{reply}");
}

pub async fn run(binary: &Path) {
    let scratch = Scratch::new();
    scratch.model().set_recording(false);
    let bridge = Bridge::builder(binary, &scratch).settings(json!({"maxAgents": 50})).start().await;
    let harness = Remote::connect(&bridge.harness_link().await).await;

    table("Tasks", &["Warm tasks", "Bridge", "Straight to Harness", "Added", "Ratio", "Target"]);
    let cases = [(2, 1, 100, 30, "1.05"), (2, 1, 0, 30, ""), (20, 1, 0, 16, "1"), (2, 50, 100, 6, "1.15")];
    for (commands, count, delay_ms, rounds, target) in cases {
        let folder = |side: &str, number: usize| {
            scratch.project(&format!("{side}-{commands}-{count}-{delay_ms}-{number}"))
        };
        let (prompt, folders): (_, Vec<_>) =
            (turn_of(commands, delay_ms), (0..count).map(|number| folder("bridged", number)).collect());
        let mut direct =
            join_all((0..count).map(|number| Direct::open(&harness, folder("direct", number)))).await;
        let mut race = async |rounds| {
            let ours = async || {
                _ = join_all(folders.iter().map(|cwd| through(&bridge, cwd, &prompt, commands))).await
            };
            let theirs =
                async || _ = join_all(direct.iter_mut().map(|side| side.turn(&harness, &prompt))).await;
            duel(rounds, ours, theirs).await
        };
        race(2).await;
        let (ours, theirs) = race(rounds).await;
        let (added, ratio) = (ours - theirs, ours / theirs);
        println!(
            "| {commands} commands, {count} at once, model delay {delay_ms} ms | {ours:.1} ms | {theirs:.1} ms | {added:.1} ms | {ratio:.3} | {target} |"
        );
    }
}
