//! What agents do: turns, requests, background commands and sub-agents.

use bridge_core::{
    Event, EventKind, HarnessError, ModelId, SandboxMode, SessionId, SourceKind, TurnEnd,
    harness::{
        Agents, Answer, Ask, Catalog, Delivery, HarnessState, Process, Reply, Request, RequestEvent,
        Requests, Sessions,
    },
};
use bridge_harness::Dsh;
use bridge_testkit::{Remote, Scratch, Step, eventually, within};
use futures::{StreamExt, stream::BoxStream};
use serde_json::json;

use crate::{managed::launch, rest_of_turn, start_managed, start_turn, stuck_subagent};

#[tokio::test]
async fn agents_work_ask_and_are_stopped() {
    let scratch = Scratch::new();
    let harness = start_managed(launch(&scratch)).await;
    a_turn(&harness, &scratch).await;
    bad_input(&harness, &scratch).await;
    a_waiting_prompt(&harness, &scratch).await;
    requests(&harness, &scratch).await;
    background_work(&harness, &scratch).await;
    the_user_can_still_choose_a_default(&harness, &scratch).await;
    harness.stop().await;
}

async fn session_in(harness: &Dsh, scratch: &Scratch, project: &str) -> SessionId {
    harness.create_session(&scratch.project(project), None).await.unwrap()
}

fn ending(events: &[Event]) -> &TurnEnd {
    let EventKind::TurnEnd { reason, .. } = &events.last().unwrap().kind else { panic!("the turn is open") };
    reason
}

async fn opened(requests: &mut BoxStream<'static, RequestEvent>) -> Request {
    match within("a request", requests.next()).await {
        Some(RequestEvent::Opened(request)) => request,
        other => panic!("expected a request, got {other:?}"),
    }
}

async fn a_turn(harness: &Dsh, scratch: &Scratch) {
    let (session, inner) = (session_in(harness, scratch, "app").await, scratch.project("app/inner"));
    let status = harness.status();
    assert_eq!((status.state, status.version.as_deref()), (HarnessState::Ready, Some("0.2.1-rc.2")));
    assert_eq!(harness.presets().await.unwrap().default, "standard");

    let steps = [
        Step::tool("working_directory", json!({"cd": "inner"})),
        Step::bash("touch made").think("private musing"),
        Step::say("Done."),
    ];
    let events = rest_of_turn(&mut start_turn(harness, &session, steps).await).await;
    assert_eq!(ending(&events), &TurnEnd::Completed);
    assert!(inner.join("made").exists());
    assert!(!format!("{events:?}").contains("private musing"));

    let state = harness.inspect(&session).await.unwrap();
    assert_eq!((state.cwd, state.working_dir), (scratch.project("app"), inner));
    assert_eq!((state.sandbox, state.turn_open), (Some(SandboxMode::WorkspaceWrite), false));
    for tier in SandboxMode::ALL {
        harness.set_sandbox(&session, tier).await.unwrap();
        assert_eq!(harness.inspect(&session).await.unwrap().sandbox, Some(tier));
    }
    assert_eq!(harness.rename(&session, "A title").await.unwrap(), "A title");
}

async fn bad_input(harness: &Dsh, scratch: &Scratch) {
    let (nobody, model) = (SessionId::from("nobody"), harness.models().await.unwrap().default);
    for result in [
        harness.set_sandbox(&nobody, SandboxMode::ReadOnly).await,
        harness.select_model(&nobody, &model, None).await,
        harness.rename(&nobody, "Title").await.map(drop),
        harness.prompt(&nobody, "id", "Hello", Delivery::NewTurn).await,
        harness.inspect(&nobody).await.map(drop),
    ] {
        assert_eq!(result, Err(HarnessError::SessionNotFound(nobody.clone())));
    }
    let code = |error| match error {
        HarnessError::Refused { code, .. } => code,
        other => panic!("expected a refusal, got {other}"),
    };
    let preset = harness.create_session(&scratch.project("app"), Some("no-such")).await;
    assert_eq!(code(preset.unwrap_err()), "agent-preset/not-found");
    let (session, model) =
        (session_in(harness, scratch, "app").await, ModelId { model: "no".into(), ..model });
    assert_eq!(
        code(harness.select_model(&session, &model, None).await.unwrap_err()),
        "session/model-unavailable"
    );
}

async fn a_waiting_prompt(harness: &Dsh, scratch: &Scratch) {
    let session = session_in(harness, scratch, "app").await;
    let mut live = start_turn(harness, &session, [Step::say("Late.").after_gate("busy")]).await;
    scratch.model().wait_for_gate("busy").await;
    // Longer than the WebSocket library's default limit on a frame.
    harness.prompt(&session, "second", &"x".repeat(17 << 20), Delivery::NewTurn).await.unwrap();
    let state = harness.inspect(&session).await.unwrap();
    assert!(state.turn_open);
    let [waiting] = &state.inbox[..] else { panic!("{:?}", state.inbox) };
    assert_eq!(waiting.source.request_id.as_deref(), Some("second"));
    assert!(harness.withdraw(&session, &waiting.id).await.unwrap());
    assert!(!harness.withdraw(&session, &waiting.id).await.unwrap());
    harness.cancel(&session).await.unwrap();
    assert_eq!(ending(&rest_of_turn(&mut live).await), &TurnEnd::Aborted);
}

async fn requests(harness: &Dsh, scratch: &Scratch) {
    let (session, outside) = (session_in(harness, scratch, "app").await, scratch.project("outside"));
    let touch = |name| Step::escalated_bash(format!("touch '{}'", outside.join(name).display()));
    let question =
        json!({"id": "q", "question": "Which?", "options": [{"label": "A"}], "multi_select": true});
    let ask = Step::tool("ask_user_question", json!({"questions": [question]}));
    let mut requests = harness.requests();
    let steps = [touch("allowed"), touch("rejected"), ask.clone(), ask, touch("cancelled")];
    let mut live = start_turn(harness, &session, steps).await;

    let request = opened(&mut requests).await;
    assert_eq!(request.session, session);
    assert!(matches!(&request.ask, Ask::Approval { tool_name, call_id: Some(_), .. } if tool_name == "bash"));
    assert_eq!(opened(&mut harness.requests()).await, request);
    harness.answer(&request.id, &Answer::AllowOnce).await.unwrap();
    harness.answer(&opened(&mut requests).await.id, &Answer::Reject).await.unwrap();

    let request = opened(&mut requests).await;
    assert!(
        matches!(&request.ask, Ask::Questions(all) if all[0].multi_select && all[0].options[0].label == "A")
    );
    assert_eq!(opened(&mut harness.requests()).await, request);
    let reply = Reply { id: "q".into(), selected: vec!["A".into()], custom: Some("and quickly".into()) };
    harness.answer(&request.id, &Answer::Replies(vec![reply])).await.unwrap();
    harness.answer(&opened(&mut requests).await.id, &Answer::Decline("nobody is here".into())).await.unwrap();

    let request = opened(&mut requests).await;
    harness.cancel(&session).await.unwrap();
    assert_eq!(within("its end", requests.next()).await, Some(RequestEvent::Closed(request.id)));
    let events = format!("{:?}", rest_of_turn(&mut live).await);
    assert!(events.contains("and quickly") && events.contains("nobody is here"));
    assert_eq!(
        ["allowed", "rejected", "cancelled"].map(|name| outside.join(name).exists()),
        [true, false, false]
    );
}

async fn background_work(harness: &Dsh, scratch: &Scratch) {
    let session = session_in(harness, scratch, "app").await;
    let steps =
        [Step::bash("true"), Step::background_bash("sleep 600"), stuck_subagent(), Step::say("Started.")];
    let mut live = start_turn(harness, &session, steps).await;
    let events = rest_of_turn(&mut live).await;
    scratch.model().wait_for_gate("never").await;

    let jobs = harness.jobs(&session).await.unwrap();
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| &job.command)), ["sleep 600"]);
    harness.kill_job(&session, &jobs[0].id).await.unwrap();
    rest_of_turn(&mut live).await;
    assert_eq!(harness.jobs(&session).await.unwrap(), []);

    let busy = harness.busy_subagents(&session).await.unwrap();
    let [child] = &busy[..] else { panic!("{busy:?}") };
    assert!(
        events
            .iter()
            .any(|it| matches!(&it.kind, EventKind::SubagentStarted { child: id, .. } if id == child))
    );
    let before = harness.inspect(&session).await.unwrap().last_seq;
    harness.interrupt_subagent(&session, child).await.unwrap();
    eventually("it to stop", async || {
        harness.busy_subagents(&session).await.unwrap().is_empty().then_some(())
    })
    .await;
    let since = harness.follow(&session, Some(before)).await.unwrap().backlog;
    let tells_of_end = |event: &Event| match &event.kind {
        EventKind::InboxSpliced { inserted, .. } => {
            inserted.iter().any(|item| item.source.kind == SourceKind::SubagentEnded)
        }
        _ => false,
    };
    assert!(since.iter().any(tells_of_end), "the parent is told first: {since:?}");
}

async fn the_user_can_still_choose_a_default(harness: &Dsh, scratch: &Scratch) {
    let (models, session) = (harness.models().await.unwrap(), session_in(harness, scratch, "app").await);
    let other = models.available.iter().find(|model| **model != models.default).unwrap();
    let request = json!({"sessionId": session, "provider": other.provider, "model": other.model});
    let web_ui = Remote::connect(&harness.link().unwrap()).await;
    web_ui.call("session/selectModel", json!({"request": request})).await;
    eventually("it to be saved", async || (harness.models().await.unwrap().default == *other).then_some(()))
        .await;
}
