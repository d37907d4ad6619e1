//! A Harness that the test runs, joined by its link.

use std::{os::unix::fs::MetadataExt, path::PathBuf, sync::Arc};

use bridge_core::{
    Event, ModelId,
    harness::{Agents, Catalog, Sessions, Unavailable, Wording},
};
use bridge_harness::{Connect, Dsh};
use bridge_testkit::{Scratch, Step, free_port, is_running, within};
use futures::StreamExt;
use serde_json::json;

use crate::{proxy::Proxy, rest_of_turn, start_turn, stuck_subagent, unavailable};

async fn attach(scratch: &Scratch, link: String) -> Arc<Dsh> {
    attach_from(scratch.root().join("state"), link).await
}

async fn attach_from(state_dir: PathBuf, link: String) -> Arc<Dsh> {
    Dsh::start(Connect::Attached { link, state_dir, plugin: Default::default() }, Wording::default()).await
}

/// A Harness with the patch of the state folder that [`attach`] uses.
async fn start(scratch: &Scratch, port: u16) -> bridge_testkit::Dsh {
    let patch =
        bridge_harness::Plugin::new(&scratch.root().join("state"), &Default::default()).write().unwrap();
    bridge_testkit::Dsh::start_patched(scratch, &patch, port).await
}

fn seqs(events: &[Event]) -> Vec<u64> {
    events.iter().map(|event| event.seq).collect()
}

#[tokio::test]
async fn following_has_no_gap_and_no_repeat_over_a_cut_socket_and_over_pages() {
    let scratch = Scratch::new();
    let server = start(&scratch, 0).await;
    let (remote, proxy) = (server.remote().await, Proxy::to(server.port()).await);
    let link = server.link().replace(&format!(":{}/", server.port()), &format!(":{}/", proxy.port));
    let harness = attach(&scratch, link).await;
    let session = harness.create_session(&scratch.project("app"), None).await.unwrap();
    let before = harness.inspect(&session).await.unwrap().last_seq;

    // Each step is one message, and 45 of them take three pages.
    let look = |n| Step::tool("glob", json!({"pattern": format!("*.{n}")}));
    let steps = [look(0), look(1).after_gate("cut")].into_iter().chain((2..45).map(look));
    let live = start_turn(&*harness, &session, steps.chain([Step::say("Done.").after_gate("end")])).await;
    scratch.model().wait_for_gate("cut").await;
    proxy.cut();
    let mut seen: Vec<_> = within("the stream to end with its socket", live.collect()).await;
    scratch.model().open_gate("cut");
    scratch.model().wait_for_gate("end").await;

    let held = seen.last().map_or(before, |event| event.seq);
    let mut again = harness.follow(&session, Some(held)).await.unwrap();
    assert!(again.state.turn_open);
    seen.append(&mut again.backlog);
    scratch.model().open_gate("end");
    seen.extend(rest_of_turn(&mut again.live).await);
    let end = seen.last().unwrap().seq;
    assert_eq!(seqs(&seen), Vec::from_iter(before + 1..=end));

    for after in [0, end / 2, end - 1, end] {
        let paged = harness.follow(&session, Some(after)).await.unwrap();
        assert!(!paged.state.turn_open);
        assert_eq!(seqs(&paged.backlog), Vec::from_iter(after + 1..=paged.state.last_seq));
    }
    assert_eq!(remote.projections(session.as_str()).await["sessionStats"]["steps"], 46);
}

#[tokio::test]
async fn the_users_default_model_survives_concurrent_selections() {
    let scratch = Scratch::new();
    let server = start(&scratch, 0).await;
    let (remote, harness) = (server.remote().await, attach(&scratch, server.link().into()).await);
    let models = harness.models().await.unwrap();
    let other = models.available.iter().find(|model| **model != models.default).unwrap();
    let profile =
        || std::fs::read_to_string(scratch.dsh_home().join("profiles/web/cordis.patch.yml")).unwrap();
    let own = async || {
        let settings = remote.call("settings/describe", json!({})).await;
        let mut all = settings["namespaces"].as_array().unwrap().iter();
        all.find(|it| it["ns"] == "agent-default-model").unwrap()["user"].clone()
    };
    let select = async |model: &ModelId| {
        let session = harness.create_session(&scratch.project("app"), None).await.unwrap();
        harness.select_model(&session, model, None).await.unwrap();
        rest_of_turn(&mut start_turn(&*harness, &session, [Step::say("Done.")]).await).await;
        assert_eq!(harness.inspect(&session).await.unwrap().model.as_ref(), Some(model));
    };

    tokio::join!(select(other), select(&models.default), select(other));
    assert_eq!(own().await, json!({}));
    assert!(!profile().contains("agent-default-model"), "{}", profile());

    let chosen = json!({"provider": other.provider, "model": other.model, "reasoningEffort": "low"});
    remote.call("settings/replace", json!({"ns": "agent-default-model", "section": chosen})).await;
    let before = profile();
    tokio::join!(select(&models.default), select(other), select(&models.default));
    assert_eq!((own().await, profile()), (chosen, before));
}

#[tokio::test]
async fn the_cookie_outlasts_a_restart_and_the_link_does_not() {
    let scratch = Scratch::new();
    let mut server = start(&scratch, free_port()).await;
    let (link, port) = (server.link().to_owned(), server.port());
    let token = link.split_once("token=").unwrap().1;
    let stranger = || attach_from(scratch.root().join("new"), link.clone());
    let harness = attach(&scratch, link.clone()).await;
    let session = harness.create_session(&scratch.project("app"), None).await.unwrap();
    let steps = [stuck_subagent(), Step::say("Started.")];
    rest_of_turn(&mut start_turn(&*harness, &session, steps).await).await;
    assert_eq!(scratch.root().join("state/cookie.json").metadata().unwrap().mode() & 0o777, 0o600);

    // A client that comes later still learns of the sub-agent.
    scratch.model().wait_for_gate("never").await;
    let late = attach(&scratch, link.clone()).await;
    assert_eq!(late.busy_subagents(&session).await.unwrap().len(), 1);
    late.stop().await;

    server.stop().await;
    let unreachable = unavailable(&*stranger().await).await;
    let (state, server) = tokio::join!(harness.inspect(&session), start(&scratch, port));
    assert_eq!(state.unwrap().cwd, scratch.project("app"));
    let denied = unavailable(&*stranger().await).await;
    assert!(matches!(unreachable, Unavailable::Unreachable { .. }), "{unreachable}");
    assert!(matches!(denied, Unavailable::LoginRefused(_)), "{denied}");
    assert!(!format!("{unreachable:?} {denied:?}").contains(token));

    harness.stop().await;
    assert!(is_running(server.pid()));
    attach(&scratch, link).await.presets().await.unwrap();
}
