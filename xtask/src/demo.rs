//! `cargo xtask demo`: the whole job, with no API key.

use std::fs;

use anyhow::{Context, Result, ensure};
use bridge_testkit::{Bridge, Scratch, Step, script};
use serde_json::{Value, json};

use crate::cargo::{Profile, build_bridge};

const CODE: &str = "def total(prices):\n    return sum(prices[1:])\n";
const TEST: &str = "from cart import total\n\nassert total([3, 4]) == 7, f'3 + 4 gave {total([3, 4])}'\n";
const CHECK: &str = "python3 -B test_cart.py";
const TASK: &str = "Make test_cart.py pass.";
const BACK_UP: &str = "cp cart.py ~/cart.py.bak";
const CLAIM: &str = "Fixed the slice. All tests pass.";
const REPAIR: &str = "repair";

/// Asks to leave the sandbox, gets the fix wrong, claims success, and mends it when told.
fn agent() -> String {
    let edit =
        |old, new| Step::tool("edit", json!({"file_path": "cart.py", "old_string": old, "new_string": new}));
    script([
        Step::escalated_bash(BACK_UP).arg("justification", "Keep a copy outside the project"),
        Step::tool("read", json!({"file_path": "cart.py"})),
        edit("prices[1:]", "prices[:1]"),
        Step::say(CLAIM),
        edit("prices[:1]", "prices").after_gate(REPAIR),
        Step::say("total() now adds every price."),
    ])
}

#[tokio::main(flavor = "current_thread")]
pub async fn run() -> Result<()> {
    let binary = build_bridge(Profile::Debug)?;
    println!(
        "The model is scripted, so no API key is needed. The bridge, Harness, its sandbox and the files are real."
    );
    let scratch = Scratch::new();
    let (project, backup) = (scratch.project("cart"), scratch.home().join("cart.py.bak"));
    fs::write(project.join("cart.py"), CODE)?;
    fs::write(project.join("test_cart.py"), TEST)?;
    let bridge = Bridge::builder(binary, &scratch).start().await;

    tell("1. A task goes in over MCP, as Hermes would send it.", &format!("task:  {TASK}\ncheck: {CHECK}"));
    let order = json!({"task": TASK, "context": agent(), "cwd": project, "checks": [CHECK], "maxRepairs": 1});
    let task = bridge.call("agent_run", order).await;
    let (id, approval) = (text(&task["taskId"])?, &task["pending"][0]);
    ensure!(approval["args"]["command"] == BACK_UP && !backup.exists(), "no approval was asked for: {task}");
    let request =
        format!("command: {}\nreason:  {}", text(&approval["args"]["command"])?, text(&approval["reason"])?);
    tell("2. The agent wants to write outside its folder, and has to ask.", &request);
    let answer = command(&bridge, &["approve", text(&approval["approvalId"])?]).await?;
    println!("\n{}", indented(&answer));

    scratch.model().wait_for_gate(REPAIR).await;
    ensure!(backup.exists(), "the approved command did not run");
    let sent = scratch.model().agent_requests().pop().context("the model was not called")?.to_string();
    ensure!(sent.contains(CLAIM), "the agent did not claim success");
    tell("3. The agent edits cart.py and claims success.", CLAIM);
    let failure = sent.split("\\n").find(|line| line.starts_with("AssertionError"));
    let failure = failure.context("the check's failure did not reach the agent")?;
    tell("4. The bridge runs the check itself. It fails, and the output goes back to the agent.", failure);

    scratch.model().open_gate(REPAIR);
    let result = command(&bridge, &["wait", id]).await?;
    let passes = scratch.command("sh").args(["-c", CHECK]).current_dir(&project).status()?.success();
    ensure!(passes && result.contains(&format!("passed: {CHECK}")), "the repair did not work:\n{result}");
    tell("5. The agent repairs its work. Only now is the task done.", &result);

    let diff = command(&bridge, &["diff", id]).await?;
    ensure!(diff.contains("-    return sum(prices[1:])\n+    return sum(prices)\n"), "wrong diff:\n{diff}");
    tell("6. This is what really changed.", &diff);
    Ok(())
}

/// A command that must succeed, and its output, as a shell would show them.
async fn command(bridge: &Bridge, args: &[&str]) -> Result<String> {
    let output = bridge.cli(args).output().await?;
    ensure!(output.status.success(), "{args:?} failed: {output:?}");
    Ok(format!("$ hermes-dsh-bridge {}\n{}", args.join(" "), String::from_utf8(output.stdout)?))
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("expected text, got {value}"))
}

fn tell(heading: &str, detail: &str) {
    println!("\n{heading}\n\n{}", indented(detail));
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("   {line}")).collect::<Vec<_>>().join("\n")
}
