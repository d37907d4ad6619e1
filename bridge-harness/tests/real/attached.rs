//! A Harness that the test runs, joined by its link.

use std::sync::Arc;

use bridge_core::{Event, Harness};
use bridge_harness::{Connect, Dsh};
use bridge_testkit::{Scratch, Step, within};
use futures::StreamExt;
use serde_json::json;

use crate::{proxy::Proxy, rest_of_turn, start_turn};

fn attach(scratch: &Scratch, link: String) -> Arc<Dsh> {
    Dsh::start(Connect::Attached { link, state_dir: scratch.root().join("state") })
}

fn seqs(events: &[Event]) -> Vec<u64> {
    events.iter().map(|event| event.seq).collect()
}

#[tokio::test]
async fn following_has_no_gap_and_no_repeat_over_a_cut_socket_and_over_pages() {
    let scratch = Scratch::new();
    let server = bridge_testkit::Dsh::start(&scratch).await;
    let (remote, proxy) = (server.remote().await, Proxy::to(server.port()).await);
    let link = server.link().replace(&format!(":{}/", server.port()), &format!(":{}/", proxy.port));
    let harness = attach(&scratch, link);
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
