//! A Harness that the crate starts.

use bridge_core::{
    SandboxMode,
    harness::{Catalog, Process, Sessions},
};
use bridge_harness::Launch;
use bridge_testkit::{Scratch, Step, install};

use crate::{rest_of_turn, start_managed, start_turn};

pub fn launch(scratch: &Scratch) -> Launch {
    Launch {
        command: Some(install::harness()),
        home: scratch.dsh_home(),
        state_dir: scratch.root().join("state"),
        hidden_env: std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).collect(),
        env: scratch.env().into_iter().map(|(name, value)| (name.into(), value)).collect(),
        ..Launch::default()
    }
}

#[tokio::test]
async fn a_sessions_model_does_not_become_the_default() {
    let scratch = Scratch::new();
    let harness = start_managed(launch(&scratch)).await;
    let models = harness.models().await.unwrap();
    let other = models.available.iter().find(|model| **model != models.default).unwrap();
    let profile = || std::fs::read(scratch.dsh_home().join("profiles/web/cordis.patch.yml")).unwrap();
    let before = profile();

    let session = harness.create_session(&scratch.project("app"), None).await.unwrap();
    harness.select_model(&session, other, None).await.unwrap();
    rest_of_turn(&mut start_turn(&*harness, &session, [Step::say("Done.")]).await).await;
    assert_eq!(scratch.model().agent_requests()[0]["model"], other.model);
    assert_eq!(harness.models().await.unwrap().default, models.default);
    harness.stop().await;
    assert_eq!(profile(), before);
}

#[tokio::test]
async fn the_tier_of_a_users_own_permission_preset_is_read_from_the_log() {
    let scratch = Scratch::new();
    let patch = scratch.root().join("own.yml");
    let config = "{defaultPreset: mine, presets: {mine: {sandbox: read-only, approval: never}}}";
    std::fs::write(&patch, format!("- {{id: permission, config: {config}}}")).unwrap();
    let args = vec!["--patch".into(), patch.display().to_string()];
    let harness = start_managed(Launch { args, ..launch(&scratch) }).await;
    let session = harness.create_session(&scratch.project("app"), None).await.unwrap();
    rest_of_turn(&mut start_turn(&*harness, &session, [Step::say("Done.")]).await).await;
    assert_eq!(harness.inspect(&session).await.unwrap().sandbox, Some(SandboxMode::ReadOnly));
    assert!(harness.set_sandbox(&session, SandboxMode::WorkspaceWrite).await.is_err());
    harness.stop().await;
}

#[tokio::test]
async fn an_adopted_harness_is_known_at_once_and_recycled_only_when_no_turn_runs() {
    let scratch = Scratch::new();
    // An owner whose runtime is never run again, nor dropped, is as good as killed.
    let launched = launch(&scratch);
    let projects = [scratch.project("a"), scratch.project("b")];
    let earlier = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Box::leak(Box::new(runtime)).block_on(async {
            let harness = start_managed(launched).await;
            harness.create_session(&projects[0], None).await.unwrap();
            (harness.create_session(&projects[1], None).await.unwrap(), harness.status().pid)
        })
    });
    let (session, pid) = earlier.join().unwrap();

    let harness = start_managed(launch(&scratch)).await;
    assert_eq!((pid.is_some(), harness.status().pid), (true, pid));
    let mut live = start_turn(&*harness, &session, [Step::say("Done.").after_gate("end")]).await;
    assert_eq!(harness.loaded_agents(), Some(2));
    scratch.model().wait_for_gate("end").await;
    assert_eq!(harness.recycle().await, Ok(false));
    scratch.model().open_gate("end");
    rest_of_turn(&mut live).await;

    assert_eq!((harness.recycle().await, harness.loaded_agents()), (Ok(true), Some(0)));
    harness.presets().await.unwrap();
    assert_ne!(harness.status().pid, pid);
    assert_eq!(harness.loaded_agents(), Some(0));
    harness.stop().await;
}
