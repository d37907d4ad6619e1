//! A model endpoint on loopback that plays back the script carried in the prompt.

pub(crate) mod conversation;
mod gates;
pub(crate) mod placeholder;
mod script;
mod wire;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

pub use self::conversation::TITLE;
use self::conversation::{messages, next_step, offers_tools, text_of};
use self::gates::Gates;
pub use self::script::{Step, script};
use crate::within;

const REQUESTS_KEPT: usize = 200;

/// The scripted model. It stops when the last clone is dropped.
#[derive(Clone)]
pub struct Model {
    url: String,
    state: Arc<State>,
    _stop: Arc<oneshot::Sender<()>>,
}

#[derive(Default)]
struct State {
    gates: Gates,
    requests: Mutex<VecDeque<Value>>,
    unrecorded: AtomicBool,
}

impl Model {
    /// Listens on a free port. It has its own thread, so it answers even while the test blocks.
    pub fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<State>::default();
        let (stop, stopped) = oneshot::channel();
        let serving = serve(listener, state.clone());
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.spawn(serving);
            let _ = runtime.block_on(stopped);
        });
        Self { url, state, _stop: Arc::new(stop) }
    }

    /// `http://127.0.0.1:PORT`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Releases the calls held at a gate, and lets later ones through.
    pub fn open_gate(&self, name: &str) {
        self.state.gates.open(name);
    }

    /// Resolves once a call is held at a gate that is still shut.
    pub async fn wait_for_gate(&self, name: &str) {
        within(&format!("a model call at the gate {name:?}"), self.state.gates.holding(name)).await;
    }

    /// Turns the recording of requests on (the default) or off, for benchmarks.
    pub fn set_recording(&self, on: bool) {
        self.state.unrecorded.store(!on, Ordering::Relaxed);
    }

    /// The bodies of the last 200 requests, oldest first.
    pub fn requests(&self) -> Vec<Value> {
        self.state.requests.lock().iter().cloned().collect()
    }

    /// [`requests`](Self::requests) without the calls for titles and summaries.
    pub fn agent_requests(&self) -> Vec<Value> {
        self.requests().into_iter().filter(offers_tools).collect()
    }

    /// The most times that `text` occurs in the user messages of any one agent request.
    ///
    /// Each request repeats the conversation, so 1 means that no session was given the text twice.
    pub fn times_seen(&self, text: &str) -> usize {
        self.agent_requests().iter().map(|request| occurrences(request, text)).max().unwrap_or(0)
    }

    /// How many times `text` occurs in the user messages of the newest agent request.
    pub fn times_seen_in_newest(&self, text: &str) -> usize {
        self.agent_requests().last().map_or(0, |request| occurrences(request, text))
    }
}

fn occurrences(request: &Value, text: &str) -> usize {
    messages(request, "user").map(|message| text_of(message).matches(text).count()).sum()
}

async fn serve(listener: std::net::TcpListener, state: Arc<State>) {
    let listener = TcpListener::from_std(listener).unwrap();
    loop {
        let (socket, _) = listener.accept().await.expect("the model accepts a connection");
        socket.set_nodelay(true).unwrap();
        let state = state.clone();
        let service = service_fn(move |request| answer(state.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn answer(state: Arc<State>, request: hyper::Request<Incoming>) -> hyper::Result<wire::Response> {
    let is_messages_api = request.uri().path().ends_with("/messages");
    let body: Value = serde_json::from_slice(&request.collect().await?.to_bytes()).unwrap_or_default();
    if !body["messages"].is_array() {
        return Ok(wire::error(404, "the scripted model only holds conversations"));
    }
    let step = next_step(&body);
    let response = match step.status {
        Some(status) => wire::error(status, "scripted failure"),
        None if is_messages_api => wire::messages(&step),
        None => wire::chat_completion(&step, &body),
    };
    if !state.unrecorded.load(Ordering::Relaxed) {
        let mut requests = state.requests.lock();
        if requests.len() == REQUESTS_KEPT {
            requests.pop_front();
        }
        requests.push_back(body);
    }
    if let Some(gate) = &step.gate {
        state.gates.pass(gate).await;
    }
    // Even a sleep of zero waits for the timer's next tick.
    if step.delay_ms > 0 {
        tokio::time::sleep(Duration::from_millis(step.delay_ms)).await;
    }
    Ok(response)
}
