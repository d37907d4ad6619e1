//! The task store on a full disk, from a newer version, and from the first one.

use std::{fs, path::Path};

use bridge_testkit::{Scratch, Step, eventually};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::{
    limits::with_silent_harness,
    secrets::files_under,
    shell::{cli, without_harness},
    world::{assert_failure, bridge, done, settled, submit, task, text},
};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/state-v1");
const FIXTURE_PROJECT: &str = "/var/tmp/bridge-fixture";
const PRESET: &str = "minimal";

fn copy(from: &Path, to: &Path, wanted: impl Fn(&str) -> bool) {
    for file in files_under(from) {
        let name = file.strip_prefix(from).unwrap();
        if wanted(name.to_str().unwrap()) {
            fs::create_dir_all(to.join(name).parent().unwrap()).unwrap();
            fs::copy(&file, to.join(name)).unwrap();
        }
    }
}

fn queued_order() -> Value {
    json!({"task": "Wait for Harness.", "cwd": FIXTURE_PROJECT, "idempotencyKey": "once"})
}

#[tokio::test]
async fn a_full_disk_refuses_new_tasks_and_loses_no_old_one() {
    let scratch = Scratch::new();
    let mut small = bridge(&scratch).start().await;
    let order = |name, step| task(&scratch.project(name), [step], json!({}));
    let old = done(&small, order("old", Step::say("Old."))).await;
    let asked = scratch.model().agent_requests().len();
    let late = submit(&small, order("late", Step::say("Late.").after_gate("late"))).await;
    eventually("the prompt", async || (scratch.model().agent_requests().len() > asked).then_some(())).await;

    // A small disk would need a user namespace, from which the server cannot see its callers, and so refuses them.
    let server = Pid::from_raw(small.pid().cast_signed());
    let limit_files = |current| prlimit(server, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    limit_files(Some(small.state_dir().join("tasks.db-wal").metadata().unwrap().len()));
    assert_failure(&small.call("task_inbox", order("new", Step::say("New."))).await, "store-failed", "disk");
    scratch.model().open_gate("late");
    eventually("a failed write", async || small.log().contains("trying again").then_some(())).await;
    assert_eq!(settled(&small, &old["taskId"]).await["status"], "done");
    limit_files(None);
    let late = settled(&small, &late).await;
    assert!(late["status"] == "done" && late.to_string().contains("Late."), "{late}");
    done(&small, order("new", Step::say("New."))).await;

    small.kill9().await;
    small.restart().await;
    assert_eq!(small.call("task_list", json!({})).await["total"], 3);
    assert_eq!(settled(&small, &late["taskId"]).await, late);
}

#[tokio::test]
async fn a_newer_database_is_refused_untouched() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).prepare();
    let mut newer = fs::read(Path::new(FIXTURE).join("tasks.db")).unwrap();
    // SQLite's `user_version`.
    newer[60..64].copy_from_slice(&1000_u32.to_be_bytes());
    fs::create_dir(bridge.state_dir()).unwrap();
    fs::write(bridge.state_dir().join("tasks.db"), &newer).unwrap();
    let ran = cli(&bridge, &["serve"]).await;
    assert!(ran.code == Some(1) && ran.stderr.contains("a newer version of the bridge"), "{ran:?}");
    assert!(fs::read(bridge.state_dir().join("tasks.db")).unwrap() == newer);
}

#[tokio::test]
async fn the_first_format_opens_whole() {
    let scratch = Scratch::new();
    copy(Path::new(FIXTURE), &scratch.root().join("state"), |_| true);
    let century = json!({"taskTtlMs": 100 * 365 * 86_400_000_u64});
    let silent = with_silent_harness(&scratch);
    let bridge = silent.settings(century).start().await;
    let list = bridge.call("task_list", json!({})).await;
    assert_eq!(list["total"], 3, "{list}");
    let result =
        async |at: usize| bridge.call("task_result", json!({"taskId": list["tasks"][at]["id"]})).await;
    let (failed, finished) = (result(1).await, result(2).await);
    // The unfinished one is taken up again, and finds that its folder has gone.
    assert_failure(&settled(&bridge, &list["tasks"][0]["id"]).await, "not-found", FIXTURE_PROJECT);
    assert_failure(&failed, "check-failed", "exited with 1");
    assert_eq!(
        json!([
            finished["status"],
            finished["result"]["files"][0]["path"],
            finished["result"]["checks"][0]["exitCode"]
        ]),
        json!(["done", "note.txt", 0])
    );
    let diff = bridge.call("task_diff", json!({"taskId": finished["taskId"]})).await;
    assert!(text(&diff["diff"]).contains("-before\n+after\n"), "{diff}");

    let other = json!({"task": "Another.", "cwd": scratch.project("app"), "idempotencyKey": "once"});
    let refused = bridge.call("task_inbox", other).await;
    assert!(text(&refused["code"]).contains("idempotency"), "{refused}");
    drop(bridge);
    let with_harness = crate::world::bridge(&scratch).start().await;
    assert_eq!(with_harness.call("preset_get", json!({})).await["preset"], PRESET);
}

#[tokio::test]
#[ignore = "writes the fixture; for a new format, point FIXTURE at a new folder and keep the old one"]
async fn write_the_fixture() {
    let (scratch, project) = (Scratch::new(), Path::new(FIXTURE_PROJECT));
    fs::create_dir_all(project).unwrap();
    fs::write(project.join("note.txt"), "before\n").unwrap();
    let mut first = bridge(&scratch).start().await;
    let steps = [Step::bash("echo after > note.txt"), Step::say("Rewritten.")];
    let finished = done(&first, task(project, steps, json!({"checks": ["grep after note.txt"]}))).await;
    first.call("agent_run", task(project, [Step::say("Fine.")], json!({"checks": ["false"]}))).await;
    let set = first.call("preset_set", json!({"presetId": PRESET, "scope": "new-default"})).await;
    assert!(set["code"].is_null(), "{set}");
    first.stop().await;
    let silent = with_silent_harness(&scratch);
    let mut second = silent.start().await;
    submit(&second, queued_order()).await;
    second.stop().await;
    let wanted =
        |name: &str| ["tasks.db", "tasks.db-wal"].contains(&name) || name.contains(text(&finished["taskId"]));
    copy(second.state_dir(), Path::new(FIXTURE), wanted);
    fs::remove_dir_all(project).unwrap();
}
