//! `cargo xtask demo`: the whole job, with no API key.

use std::fs;

use anyhow::{Result, ensure};
use bridge_testkit::{Bridge, Scratch, Step, script};
use serde_json::json;

use crate::cargo::{Profile, build_bridge};

const CODE: &str = "def total(prices):\n    return sum(prices[1:])\n";
const TEST: &str =
    "from cart import total\n\nassert total([3, 4]) == 7, total([3, 4])\nprint('1 test passed')\n";
const RUN_TEST: &str = "python3 -B test_cart.py";

#[tokio::main(flavor = "current_thread")]
pub async fn run() -> Result<()> {
    let binary = build_bridge(Profile::Debug)?;
    println!(
        "The model is scripted, so no API key is needed. The bridge, Harness, its sandbox and the files are real."
    );
    let scratch = Scratch::new();
    let project = scratch.project("cart");
    fs::write(project.join("cart.py"), CODE)?;
    fs::write(project.join("test_cart.py"), TEST)?;
    let test_passes = || -> Result<bool> {
        Ok(scratch.command("sh").args(["-c", RUN_TEST]).current_dir(&project).output()?.status.success())
    };
    ensure!(!test_passes()?, "the demo's test should fail at first");
    println!("\n1. In a scratch project, `{RUN_TEST}` fails.");

    let bridge = Bridge::builder(binary, &scratch).start().await;
    println!("2. The bridge listens on {}. Calling agent_run, as Hermes would:\n", bridge.url());
    let account = json!({"changes": "total() no longer skips the first price", "verification": RUN_TEST, "leftovers": ""});
    let steps = script([
        Step::bash(format!("{RUN_TEST} 2>&1 | tail -1")),
        Step::tool("read", json!({"file_path": "cart.py"})),
        Step::tool(
            "edit",
            json!({"file_path": "cart.py", "old_string": "prices[1:]", "new_string": "prices"}),
        ),
        Step::bash(RUN_TEST),
        Step::say(format!("Fixed an off-by-one slice.\n{account}")),
    ]);
    let reply = bridge
        .call("agent_run", json!({"task": "Make test_cart.py pass.", "context": steps, "cwd": project}))
        .await;
    println!("{reply:#}");

    ensure!(reply["status"] == "done" && test_passes()?, "the task did not fix the test");
    println!("\n3. `{RUN_TEST}` now passes.");
    Ok(())
}
