//! Webhooks, to the real Hermes gateway and to a receiver that answers as it is told.

use bridge_testkit::{Gateway, Scratch, Step, eventually, within};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::{
    shell::{cli, without_harness},
    world::{bridge, done, settled, submit, task, text},
};

const SECRET: &str = "hunter2";

struct Receiver(TcpListener);

impl Receiver {
    async fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    /// With a secret in every place that can hold one.
    fn hook(&self) -> Value {
        let url = format!("http://u:{SECRET}@{}/{SECRET}?key={SECRET}", self.0.local_addr().unwrap());
        json!({"url": url, "secret": SECRET})
    }

    /// Drops the connections that wait to be taken.
    fn discard_waiting(&self) {
        while rustix::net::accept(&self.0).is_ok() {}
    }

    /// Takes one event. `answer` is a status, and any headers.
    async fn take(&self, answer: &str) -> Value {
        let mut stream = BufReader::new(within("an event", self.0.accept()).await.unwrap().0);
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        let header = |name| {
            let mut headers = head.lines().filter_map(|line| line.split_once(": "));
            headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).unwrap().1
        };
        let mut body = vec![0; header("content-length").parse().unwrap()];
        stream.read_exact(&mut body).await.unwrap();
        let reply = format!("HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        stream.write_all(reply.as_bytes()).await.unwrap();
        let event: Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(event["event_id"], header("x-request-id"));
        assert_eq!(header("authorization"), "Basic dTpodW50ZXIy");
        event
    }
}

#[tokio::test]
async fn the_real_gateway_is_woken_even_after_both_were_down() {
    let (scratch, mut gateway) = (Scratch::new(), Gateway::prepare());
    let hooks = json!({"webhooks": [{"url": gateway.url(), "secret": Gateway::SECRET}]});
    let (mut bridge, ()) = tokio::join!(bridge(&scratch).settings(hooks).start(), gateway.start());
    let order = || task(&scratch.project("app"), [Step::say("Over.")], json!({}));
    let woken = async |gateway: &Gateway, task: Value| {
        let prompt = format!("Harness task {}: task.done", text(&task["taskId"]));
        let seen = || gateway.model().agent_requests().iter().any(|it| it.to_string().contains(&prompt));
        eventually("Hermes's model to hear of the task", async || seen().then_some(())).await;
    };
    woken(&gateway, done(&bridge, order()).await).await;

    gateway.stop();
    let unheard = done(&bridge, order()).await;
    eventually("a failed try", async || bridge.log().contains("not delivered").then_some(())).await;
    bridge.kill9().await;
    gateway.start().await;
    bridge.restart().await;
    woken(&gateway, unheard).await;
}

#[tokio::test]
async fn events_can_be_answered_and_keep_their_id_until_they_are_taken() {
    let scratch = Scratch::new();
    let (all, ends) = (Receiver::new().await, Receiver::new().await);
    let (silent, elsewhere) = (Receiver::new().await, Receiver::new().await);
    let mut only_ends = ends.hook();
    only_ends["events"] = json!(["task.done"]);
    let hooks = json!({"webhooks": [silent.hook(), all.hook(), only_ends]});
    let mut bridge = bridge(&scratch).settings(hooks).env("RUST_LOG", "trace").start().await;
    let ask = Step::tool("ask_user_question", json!({"questions": [{"id": "c", "question": "Which?"}]}));
    let (app, steps) =
        (scratch.project("app"), [Step::escalated_bash("touch made"), ask, Step::say("Over.")]);
    let id = submit(&bridge, task(&app, steps, json!({}))).await;

    let first = all.take("500 Oops").await;
    let redirect = format!("302 Found\r\nLocation: http://{}/", elsewhere.0.local_addr().unwrap());
    assert_eq!(all.take(&redirect).await, first);
    eventually("the redirect to fail", async || bridge.log().contains("HTTP 302").then_some(())).await;
    bridge.kill9().await;
    // The killed bridge may have begun a third try.
    all.discard_waiting();
    bridge.restart().await;
    assert_eq!(all.take("202 Accepted").await, first);
    let approval = &first["approval"];
    assert_eq!((&first["event_type"], &first["task"]["id"]), (&json!("approval.pending"), &id));
    assert_eq!(approval["args"]["command"], "touch made");
    assert_eq!(settled(&bridge, &id).await["status"], "needs_input");
    let answer = json!({"approvalId": approval["approvalId"], "sessionId": approval["sessionId"], "outcome": "allowed-once"});
    assert_eq!(bridge.call("approval_respond", answer).await["receipt"], "accepted");

    let second = all.take("200 OK").await;
    let (question, asked) = (&second["question"], &second["question"]["questions"][0]);
    assert_eq!((text(&second["event_type"]), text(&asked["question"])), ("question.pending", "Which?"));
    let answer =
        json!({"questionId": question["questionId"], "answers": [{"id": asked["id"], "custom": "teal"}]});
    assert_eq!(bridge.call("question_respond", answer).await["receipt"], "accepted");

    let last = all.take("200 OK").await;
    assert_eq!((text(&last["event_type"]), text(&last["task"]["summary"])), ("task.done", "Over."));
    assert_eq!(last["task"]["files"][0]["path"], "made");
    assert_eq!(ends.take("200 OK").await, last);
    assert!(first["event_id"] != second["event_id"] && second["event_id"] != last["event_id"]);
    assert!(elsewhere.0.into_std().unwrap().accept().is_err(), "the redirect was followed");

    let shown = bridge.call("config_get", json!({})).await.to_string();
    assert!(shown.contains(&all.0.local_addr().unwrap().to_string()) && !shown.contains(SECRET), "{shown}");
    assert!(!bridge.log().contains(SECRET));
}

#[tokio::test]
async fn two_webhooks_cannot_share_a_url() {
    let (scratch, hook) = (Scratch::new(), Receiver::new().await.hook());
    let bridge = without_harness(&scratch).settings(json!({"webhooks": [hook, hook]})).prepare();
    let ran = cli(&bridge, &["serve"]).await;
    ran.assert_one_error(&["webhooks 1 and 2", "same url"]);
    assert!(!ran.stderr.contains(SECRET), "{ran:?}");
}
