//! A minimal client of Harness's Remote API, independent of the product's.

use std::collections::HashMap;
use std::path::Path;

use futures::{SinkExt, StreamExt};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use reqwest::header::{COOKIE, HeaderValue, SET_COOKIE};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};
use uuid::Uuid;

use crate::{eventually, within};

/// One logged-in client: calls over HTTP, streams over one WebSocket.
pub struct Remote {
    http: reqwest::Client,
    host: String,
    cookie: HeaderValue,
    openings: UnboundedSender<Opening>,
    /// Kept between turns, so that a warm turn costs only its prompt.
    followed: Mutex<HashMap<String, Stream>>,
}

/// The items of one stream, in order.
pub struct Stream {
    endpoint: String,
    frames: UnboundedReceiver<Value>,
}

struct Opening {
    endpoint: String,
    args: Value,
    frames: UnboundedSender<Value>,
}

impl Remote {
    /// Logs in with the link that a `dsh web` printed.
    pub async fn connect(link: &str) -> Self {
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            // Node closes a connection after 5 idle seconds, which would race with a call.
            .pool_idle_timeout(std::time::Duration::from_secs(1))
            .build()
            .unwrap();
        let login = within("the login", http.get(link).send()).await.expect("Harness answers the login");
        let host = login.url().authority().to_owned();
        let Some(cookie) = login.headers().get(SET_COOKIE) else {
            panic!("Harness refused the link with {}", login.status());
        };
        let cookie: HeaderValue = cookie.to_str().unwrap().split(';').next().unwrap().parse().unwrap();

        let mut request = format!("ws://{host}/api/remote.mux").into_client_request().unwrap();
        request.headers_mut().insert(COOKIE, cookie.clone());
        let connecting = connect_async_with_config(request, None, true);
        let (socket, _) = within("the socket", connecting).await.expect("Harness accepts the socket");
        let (openings, requested) = unbounded_channel();
        tokio::spawn(route(socket, requested));
        Self { http, host, cookie, openings, followed: Mutex::default() }
    }

    /// Calls a method and returns its value; panics if it fails. Most take `{"request": {..}}` as `args`.
    pub async fn call(&self, method: &str, args: Value) -> Value {
        self.try_call(method, args).await.unwrap_or_else(|error| panic!("{method} failed: {error}"))
    }

    /// Calls a method and returns its value, or its error `{code, message}`.
    pub async fn try_call(&self, method: &str, args: Value) -> Result<Value, Value> {
        let body =
            json!({"type": "client-request", "rpcId": new_id(), "method": method, "payload": {"args": args}});
        let request = self.http.post(format!("http://{}/api/{method}", self.host));
        let response = within(method, request.header(COOKIE, &self.cookie).json(&body).send()).await;
        let mut reply: Value = response.unwrap().error_for_status().unwrap().json().await.unwrap();
        let result = &mut reply["result"];
        if result["ok"] == true { Ok(result["value"].take()) } else { Err(result["error"].take()) }
    }

    /// Opens a stream, such as `$events` or `session/follow`.
    pub fn open(&self, endpoint: &str, args: Value) -> Stream {
        let (sender, frames) = unbounded_channel();
        let opening = Opening { endpoint: endpoint.to_owned(), args, frames: sender };
        self.openings.send(opening).expect("the socket to Harness is open");
        Stream { endpoint: endpoint.to_owned(), frames }
    }

    /// Creates a session in `cwd` and returns its id.
    pub async fn create_session(&self, cwd: &Path) -> String {
        let created = self.call("session/create", json!({"request": {"cwd": cwd}})).await;
        created["sessionId"].as_str().unwrap().to_owned()
    }

    /// Harness's own figures for a session: `title`, `tokenUsage`, `sessionStats`, `permissions` and more.
    pub async fn projections(&self, session: &str) -> Value {
        self.call("session/projections", json!({"request": {"sessionId": session}})).await["values"].take()
    }

    /// Queues a prompt without waiting for its turn, and returns its request id.
    pub async fn prompt(&self, session: &str, text: &str) -> String {
        let (id, content) = (new_id(), json!([{"type": "text", "text": text}]));
        let request = json!({"requestId": id, "sessionId": session, "mode": "queue", "content": content});
        self.call("session/prompt", json!({"request": request})).await;
        id
    }

    /// Sends a prompt and returns its turn's events, from its `user/message` to `turn/end`.
    pub async fn run_turn(&self, session: &str, text: &str) -> Vec<Value> {
        let followed = self.followed.lock().remove(session);
        let mut log = match followed {
            Some(log) => log,
            None => self.follow(session).await,
        };
        let id = self.prompt(session, text).await;
        let is_prompt =
            |event: &Value| event["type"] == "user/message" && event["data"]["source"]["rpcId"] == id;
        let mut events = vec![log.find(|item| is_prompt(&item["event"])).await["event"].take()];
        while events.last().is_some_and(|event| event["type"] != "turn/end") {
            events.push(log.next().await["event"].take());
        }
        self.followed.lock().insert(session.to_owned(), log);
        events
    }

    /// Makes a session's one schedule fire soon.
    pub async fn bring_schedule_forward(&self, session: &str) {
        let record = self.call("schedule/list", json!({"request": {"sessionId": session}})).await[0].take();
        eventually("a time that is still to come when Harness reads it", async || {
            let at = format!("{:.3}", Timestamp::now() + SignedDuration::from_secs(1));
            let change = json!({"kind": "at", "at": at});
            let request =
                json!({"sessionId": session, "id": record["id"], "expected": record, "change": change});
            let reply = self.call("schedule/update", json!({"request": request})).await;
            (reply["code"] != "not_future").then(|| assert_eq!(reply["updated"], true, "{reply}"))
        })
        .await;
    }

    /// Follows a session from now on. Each item is `{"type": "event", "event": {..}}`.
    pub async fn follow(&self, session: &str) -> Stream {
        let address = json!({"kind": "session", "sessionId": session});
        let mut log = self.open("session/follow", json!({"request": {"address": address, "maxMessages": 1}}));
        log.find(|item| item["type"] == "snapshot").await;
        log
    }
}

impl Stream {
    /// The next item. Panics if the stream fails or ends.
    pub async fn next(&mut self) -> Value {
        match within(&self.endpoint, self.frames.recv()).await {
            Some(mut frame) if frame["type"] == "item" => frame["value"].take(),
            Some(frame) => panic!("{} ended with {frame}", self.endpoint),
            None => panic!("the socket closed under {}", self.endpoint),
        }
    }

    /// Skips to the next item that `wanted` accepts.
    pub async fn find(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let item = self.next().await;
            if wanted(&item) {
                return item;
            }
        }
    }
}

fn new_id() -> String {
    Uuid::new_v4().to_string()
}

/// Reads without pause, which also answers the pings that keep the socket open.
async fn route(
    mut socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    mut openings: UnboundedReceiver<Opening>,
) {
    let mut streams = HashMap::new();
    loop {
        tokio::select! {
            opening = openings.recv() => {
                let Some(Opening { endpoint, args, frames }) = opening else { return };
                let id = new_id();
                let open = json!({"type": "open", "streamId": id, "endpoint": endpoint, "payload": {"args": args}});
                streams.insert(id, frames);
                if socket.send(Message::text(open.to_string())).await.is_err() {
                    return;
                }
            }
            message = socket.next() => match message {
                Some(Ok(Message::Text(text))) => {
                    let frame: Value = serde_json::from_str(&text).unwrap();
                    if let Some(stream) = frame["streamId"].as_str().and_then(|id| streams.get(id)) {
                        // The test may have dropped the stream.
                        let _ = stream.send(frame);
                    }
                }
                Some(Ok(_)) => {}
                Some(Err(_)) | None => return,
            },
        }
    }
}
