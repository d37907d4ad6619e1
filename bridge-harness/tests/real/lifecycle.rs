//! A managed Harness through crashes, its own and its owner's.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use bridge_core::{
    EventKind, SandboxMode, SessionId, TurnEnd,
    harness::{Catalog, HarnessState, Process, RequestEvent, Requests, Sessions, Unavailable},
};
use bridge_harness::{Dsh, Launch};
use bridge_testkit::{Scratch, Step, eventually, is_running, processes_of, within};
use futures::StreamExt;
use rustix::process::Signal;

use crate::{managed::launch, rest_of_turn, start_managed, start_turn, unavailable};

/// Has an unconfined agent leave a detached process behind.
async fn leave_daemon(harness: &Dsh, project: &Path) -> (SessionId, u32) {
    let session = harness.create_session(project, None).await.unwrap();
    harness.set_sandbox(&session, SandboxMode::DangerFullAccess).await.unwrap();
    let daemon = "(setsid sh -c 'echo $$ >pid; exec sleep 600' >/dev/null 2>&1 &); until [ -s pid ]; do sleep 0.01; done";
    rest_of_turn(&mut start_turn(harness, &session, [Step::bash(daemon), Step::say("Done.")]).await).await;
    let pid = fs::read_to_string(project.join("pid")).unwrap().trim().parse().unwrap();
    assert!(is_running(pid));
    (session, pid)
}

/// Starts Harness from an owner that then never runs again, as if killed. Returns Harness's pid.
fn abandon(launch: Launch) -> u32 {
    let owner = std::thread::spawn(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let harness = runtime.block_on(start_managed(launch));
        runtime.block_on(harness.presets()).unwrap();
        let pid = harness.status().pid.unwrap();
        std::mem::forget((harness, runtime));
        pid
    });
    owner.join().unwrap()
}

#[tokio::test]
async fn a_killed_harness_is_restarted_and_a_stopped_one_leaves_nothing() {
    let scratch = Scratch::new();
    let harness = start_managed(launch(&scratch)).await;
    let (session, stray) = leave_daemon(&harness, &scratch.project("first")).await;
    let mut requests = harness.requests();
    let live = start_turn(&*harness, &session, [Step::say("Late.").after_gate("never")]).await;
    scratch.model().wait_for_gate("never").await;

    let first = harness.status().pid.unwrap();
    bridge_testkit::signal(first, Signal::KILL).unwrap();
    within("the stream to end", live.count()).await;
    assert_eq!(within("the reset", requests.next()).await, Some(RequestEvent::Reset));
    eventually("a restart", async || (harness.status().state == HarnessState::Ready).then_some(())).await;
    assert!(!is_running(stray));
    let again = harness.follow(&session, Some(0)).await.unwrap();
    assert_eq!((again.state.turn_open, again.state.sandbox), (false, Some(SandboxMode::DangerFullAccess)));
    let interrupted = EventKind::TurnEnd { turn: 2, reason: TurnEnd::Interrupted };
    assert!(again.backlog.iter().any(|event| event.kind == interrupted));

    let (_, daemon) = leave_daemon(&harness, &scratch.project("second")).await;
    let second = harness.status().pid.unwrap();
    assert_ne!(first, second);
    harness.stop().await;
    assert!(!is_running(second) && !is_running(daemon));
    assert_eq!(unavailable(&*harness).await, Unavailable::Stopped);
    assert_eq!(within("the requests to end", requests.next()).await, None);
}

/// Harness's own sandbox leaves an orphan behind each command.
#[tokio::test]
async fn commands_of_a_persons_session_leave_no_zombie_under_harness() {
    let scratch = Scratch::new();
    let harness = start_managed(launch(&scratch)).await;
    let session = harness.create_session(&scratch.project("app"), None).await.unwrap();
    let steps = (0..10).map(|number| Step::bash(format!("echo {number}")));
    rest_of_turn(&mut start_turn(&*harness, &session, steps).await).await;
    let no_zombie =
        async || processes_of(scratch.root()).iter().all(|(pid, _)| is_running(*pid)).then_some(());
    eventually("every zombie to be reaped", no_zombie).await;
    harness.stop().await;
}

#[tokio::test]
async fn a_harness_that_outlived_its_owner_is_adopted_or_replaced() {
    let scratch = Scratch::new();
    let outdated = abandon(Launch { args: vec!["--port=0".into()], ..launch(&scratch) });
    let current = abandon(launch(&scratch));
    let harness = start_managed(launch(&scratch)).await;
    let (_, daemon) = leave_daemon(&harness, &scratch.project("app")).await;
    assert!(!is_running(outdated));
    assert_eq!(harness.status().pid, Some(current));
    let mode = |name| scratch.root().join("state").join(name).metadata().unwrap().mode() & 0o777;
    assert_eq!(["", "dsh.log", "process.json"].map(mode), [0o700, 0o600, 0o600]);
    harness.stop().await;
    assert!(!is_running(current) && !is_running(daemon));
}
