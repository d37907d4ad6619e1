//! What the bridge adds to a turn. Both sides use the same Harness process.

use std::path::{Path, PathBuf};

use bridge_testkit::{Bridge, Remote, Scratch, Step, Stream, script};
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

fn three_steps(delay_ms: u64) -> String {
    let steps = [Step::bash("echo one > file"), Step::bash("cat file"), Step::say("Done.")];
    script(steps.map(|step| step.delay_ms(delay_ms)))
}

async fn through(bridge: &Bridge, cwd: &Path, prompt: &str) {
    let reply = bridge.call("agent_run", json!({"task": prompt, "cwd": cwd})).await;
    assert!(reply["status"] == "done" && reply["stats"]["steps"] == 3, "{reply}");
}

pub async fn run(binary: &Path) {
    let scratch = Scratch::new();
    scratch.model().set_recording(false);
    let bridge = Bridge::builder(binary, &scratch).start().await;
    let harness = Remote::connect(&bridge.harness_link().await).await;

    table("Tasks", &["Warm three-step task", "Bridge", "Straight to Harness", "Added", "Ratio", "Target"]);
    for (delay_ms, target) in [(100, "1.05"), (0, "")] {
        let (prompt, cwd) = (three_steps(delay_ms), scratch.project(&format!("bridged-{delay_ms}")));
        let mut direct = Direct::open(&harness, scratch.project(&format!("direct-{delay_ms}"))).await;
        let mut race = async |rounds| {
            duel(
                rounds,
                async || through(&bridge, &cwd, &prompt).await,
                async || direct.turn(&harness, &prompt).await,
            )
            .await
        };
        race(4).await;
        let (ours, theirs) = race(30).await;
        let (added, ratio) = (ours - theirs, ours / theirs);
        println!(
            "| Model delay {delay_ms} ms | {ours:.1} ms | {theirs:.1} ms | {added:.1} ms | {ratio:.3} | {target} |"
        );
    }
}
