//! A task's processes end with it, leave no zombie, and outlast a killed bridge.

use std::path::Path;

use bridge_testkit::{Scratch, Step, eventually, is_running, processes_of, signal};
use rustix::process::Signal;
use serde_json::json;

use super::{play, result};
use crate::{
    queue::{ended, holding, started},
    shell::cli,
    world::{bridge, settled, submit, task},
};

fn helpers(world: &Path, role: &str) -> Vec<u32> {
    let found = processes_of(world)
        .into_iter()
        .filter(|(_, command)| command.contains(&format!("--sandbox-helper {role}")));
    found.map(|(pid, _)| pid).collect()
}

#[tokio::test]
async fn many_commands_leave_no_zombie_and_a_finished_task_leaves_nothing() {
    let scratch = Scratch::new();
    scratch.model().set_recording(false);
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let commands = (0..150).map(|number| Step::bash(format!("(true {number} &)")));
    let id =
        submit(&bridge, task(&app, commands.chain([Step::say("Done.").after_gate("end")]), json!({}))).await;
    scratch.model().wait_for_gate("end").await;
    let no_zombie =
        async || processes_of(scratch.root()).iter().all(|(pid, _)| is_running(*pid)).then_some(());
    eventually("every zombie to be reaped", no_zombie).await;
    scratch.model().open_gate("end");
    assert_eq!(settled(&bridge, &id).await["status"], "done");

    let live = bridge.state_dir().join("sandboxes/live");
    let is_gone = async || {
        (helpers(scratch.root(), "").is_empty() && live.read_dir().unwrap().count() == 0).then_some(())
    };
    eventually("the sandbox to go", is_gone).await;
}

#[tokio::test]
async fn a_cancel_ends_detached_processes_at_every_tier() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    for sandbox in ["workspace-write", "danger-full-access"] {
        std::fs::write(app.join("writer"), format!("trap '' TERM HUP; {}", holding(sandbox))).unwrap();
        let steps = [Step::bash("env -i nohup setsid sh writer >/dev/null 2>&1 &"), Step::bash("sleep 600")];
        let id = submit(&bridge, task(&app, steps, json!({"sandbox": sandbox}))).await;
        started(&app, sandbox).await;
        let cancelled = bridge.call("task_cancel", json!({"taskId": id})).await;
        assert_eq!(cancelled["status"], "cancelled");
        scratch.sh(&app, &format!("flock --nonblock {sandbox} true"));
    }
}

#[tokio::test]
async fn a_sandbox_works_on_without_the_bridge_and_is_adopted_again() {
    let scratch = Scratch::new();
    let (mut bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let steps = [
        Step::bash(format!("echo kept > /tmp/note; ({}) &", holding("server"))),
        Step::bash("cp /tmp/note meanwhile").after_gate("killed"),
        Step::say("Done."),
    ];
    let id = submit(
        &bridge,
        task(&app, steps, json!({"checks": ["cat /tmp/note; ! flock --nonblock server true"]})),
    )
    .await;
    started(&app, "server").await;
    scratch.model().wait_for_gate("killed").await;
    bridge.kill9().await;
    scratch.model().open_gate("killed");
    eventually("the command", async || app.join("meanwhile").exists().then_some(())).await;
    bridge.restart().await;
    let reply = settled(&bridge, &id).await;
    assert_eq!([&reply["status"], &reply["result"]["checks"][0]["output"]], ["done", "kept\n"], "{reply}");

    bridge.kill9().await;
    assert_eq!(cli(&bridge, &["stop"]).await.code, Some(0));
    ended(&app, "server").await;
}

#[tokio::test]
async fn a_killed_sandbox_starts_again_with_its_files_and_ignores_links_left_for_it() {
    for role in ["keeper", "init"] {
        let scratch = Scratch::new();
        let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
        scratch.sh(&scratch.home(), "mkdir -p .cache/pip; echo warm > .cache/pip/wheel; mkdir victim");
        let redirect =
            format!("mv ~/.cache ~/.moved && ln -s /oldroot{}/victim ~/.cache", scratch.home().display());
        let steps = [
            Step::bash(format!("echo one > /tmp/a; echo two > ~/.b; {redirect}")),
            Step::bash("cat /tmp/a ~/.b; ls ~/victim").after_gate("killed"),
        ];
        let id = submit(&bridge, task(&app, steps, json!({}))).await;
        scratch.model().wait_for_gate("killed").await;
        for pid in helpers(scratch.root(), role) {
            let _ = signal(pid, Signal::KILL);
            eventually("it to die", async || (!is_running(pid)).then_some(())).await;
        }
        scratch.model().open_gate("killed");
        let reply = settled(&bridge, &id).await["result"].take();
        assert!(result(&reply, 1).starts_with("one\ntwo\n[stderr]\nls: cannot access"), "{role}: {reply}");
        assert_eq!(scratch.sh(&scratch.home(), "ls victim"), "");
    }
}

#[tokio::test]
async fn a_lasting_shell_moves_to_each_new_tasks_sandbox() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let steps = || {
        [
            Step::bash("echo x >> runs; echo \"[$KEPT]\" $(ls /tmp); KEPT=1; touch /tmp/old"),
            Step::bash("echo \"[$KEPT]\""),
        ]
    };
    let mut sessions = Vec::new();
    for _ in 0..2 {
        let reply = play(&bridge, &app, steps(), json!({"preset": "minimal"})).await;
        assert!(result(&reply, 0).starts_with("[]\n") && result(&reply, 1).starts_with("[1]"), "{reply}");
        assert_eq!(reply["background"], json!(null));
        sessions.push(reply["sessionId"].clone());
    }
    assert_eq!((&sessions[0], &*scratch.sh(&app, "cat runs")), (&sessions[1], "x\nx\n"));
}

#[tokio::test]
async fn the_agent_stops_its_own_job_even_if_that_ignores_the_first_signal() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let job = Step::bash("exec 9>lock; flock 9; trap '' TERM; touch locked; sleep 600")
        .arg("run_in_background", true);
    let first =
        play(&bridge, &app, [job, Step::bash("until [ -e locked ]; do sleep 0.05; done")], json!({})).await;
    let kill = Step::tool("job_kill", json!({"job_id": result(&first, 0).rsplit(' ').next()}));
    let steps = [kill, Step::bash("flock -w 30 lock echo free")];
    let second = play(&bridge, &app, steps, json!({"sessionId": first["sessionId"]})).await;
    assert_eq!((result(&second, 1), &second["background"]), ("free", &json!(null)), "{second}");
}
