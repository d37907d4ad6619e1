//! The one WebSocket that all streams share.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use bridge_core::{HarnessError, harness::Result};
use futures::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::{net::TcpStream, sync::mpsc, time::timeout};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream,
    tungstenite::{self, Message, client::IntoClientRequest, http::HeaderValue, protocol::WebSocketConfig},
};

use crate::{
    login_url::LoginUrl,
    wire::{self, RemoteError},
};

/// After this much silence Harness is pinged, and after as much again it is given up.
const SILENCE: Duration = Duration::from_secs(15);
/// The stream id of `$events`, which lasts as long as the socket.
const EVENTS: &str = "events";

type Item = std::result::Result<Box<RawValue>, RemoteError>;

enum Command {
    Open { id: String, frame: Message, items: mpsc::UnboundedSender<Item> },
    Cancel(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Frame<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    stream_id: &'a str,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    #[serde(default)]
    error: RemoteError,
}

/// Opens streams.
pub(crate) struct Socket {
    commands: mpsc::UnboundedSender<Command>,
    next_id: AtomicU64,
}

/// Reads and writes the socket. Dropping it ends every stream.
pub(crate) struct Pump {
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    commands: mpsc::UnboundedReceiver<Command>,
    // Unbounded, because Harness drops a client that is late with its pongs.
    streams: HashMap<String, mpsc::UnboundedSender<Item>>,
}

/// One stream, cancelled when dropped.
pub(crate) struct Stream {
    id: String,
    endpoint: &'static str,
    session: Option<String>,
    items: mpsc::UnboundedReceiver<Item>,
    commands: mpsc::UnboundedSender<Command>,
}

/// Connects, and subscribes to `$events`.
pub(crate) async fn connect(link: &LoginUrl, cookie: HeaderValue) -> tungstenite::Result<(Socket, Pump)> {
    let mut request = format!("{link}/api/remote.mux").replacen("http", "ws", 1).into_client_request()?;
    request.headers_mut().insert("cookie", cookie);
    let unlimited = WebSocketConfig::default().max_message_size(None).max_frame_size(None);
    let no_delay = true;
    let (mut socket, _) =
        tokio_tungstenite::connect_async_with_config(request, Some(unlimited), no_delay).await?;
    socket.send(open_frame(EVENTS, "$events", &json!({}))).await?;
    let (sender, commands) = mpsc::unbounded_channel();
    let pump = Pump { socket, commands, streams: HashMap::new() };
    Ok((Socket { commands: sender, next_id: AtomicU64::new(0) }, pump))
}

fn open_frame(id: &str, endpoint: &str, args: &Value) -> Message {
    let frame = json!({"type": "open", "streamId": id, "endpoint": endpoint, "payload": {"args": args}});
    Message::text(frame.to_string())
}

impl Socket {
    pub fn open(&self, endpoint: &'static str, args: &Value) -> Stream {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed).to_string();
        let (sender, items) = mpsc::unbounded_channel();
        let frame = open_frame(&id, endpoint, args);
        // If the pump is gone, so is the sender, and the stream ends at once.
        let _ = self.commands.send(Command::Open { id: id.clone(), frame, items: sender });
        let session = wire::session_in(args).map(str::to_owned);
        Stream { id, endpoint, session, items, commands: self.commands.clone() }
    }
}

impl Pump {
    /// Serves all other streams until `$events` has an item. The error says why the socket is lost.
    pub async fn next_event(&mut self) -> std::result::Result<Box<RawValue>, String> {
        let mut pinged = false;
        loop {
            let reply = tokio::select! {
                Some(command) = self.commands.recv() => self.frame_for(command),
                message = timeout(SILENCE, self.socket.next()) => match message {
                    Err(_) if pinged => return Err("it stopped answering".into()),
                    Err(_) => {
                        pinged = true;
                        Some(Message::Ping(Vec::new().into()))
                    }
                    Ok(None | Some(Ok(Message::Close(_)))) => return Err("it closed the socket".into()),
                    Ok(Some(Err(error))) => return Err(wire::root_cause(&error)),
                    Ok(Some(Ok(message))) => {
                        pinged = false;
                        if let Message::Text(text) = message && let Some(event) = self.route(&text)? {
                            return Ok(event);
                        }
                        None
                    }
                },
            };
            if let Some(reply) = reply {
                self.socket.send(reply).await.map_err(|error| wire::root_cause(&error))?;
            }
        }
    }

    /// Opens or closes a stream here, and returns the frame that tells Harness.
    fn frame_for(&mut self, command: Command) -> Option<Message> {
        match command {
            Command::Open { id, frame, items } => {
                self.streams.insert(id, items);
                Some(frame)
            }
            Command::Cancel(id) => {
                self.streams.remove(&id)?;
                Some(Message::text(json!({"type": "cancel", "streamId": id}).to_string()))
            }
        }
    }

    /// Hands a frame to its stream, or returns it if it is an item of `$events`.
    fn route(&mut self, text: &str) -> std::result::Result<Option<Box<RawValue>>, String> {
        let Ok(Frame { kind, stream_id, value, error }) = serde_json::from_str(text) else {
            tracing::warn!(bytes = text.len(), "skipped an unreadable frame from Harness");
            return Ok(None);
        };
        match (kind, stream_id) {
            ("item", EVENTS) => return Ok(value.map(ToOwned::to_owned)),
            ("error" | "end", EVENTS) => return Err(error.into_error("$events", None).to_string()),
            ("item", _) => {
                if let (Some(stream), Some(value)) = (self.streams.get(stream_id), value) {
                    let _ = stream.send(Ok(value.to_owned()));
                }
            }
            ("error", _) => drop(self.streams.remove(stream_id).map(|stream| stream.send(Err(error)))),
            ("end", _) => drop(self.streams.remove(stream_id)),
            _ => {}
        }
        Ok(None)
    }
}

impl Stream {
    pub async fn next(&mut self) -> Result<Box<RawValue>> {
        match self.items.recv().await {
            Some(item) => item.map_err(|error| error.into_error(self.endpoint, self.session.as_deref())),
            None => Err(HarnessError::Disconnected(format!("{} ended", self.endpoint))),
        }
    }

    /// The item that a stream opens with, which is due at once.
    pub async fn first(&mut self) -> Result<Box<RawValue>> {
        let item = timeout(wire::CALL_LIMIT, self.next()).await;
        item.unwrap_or_else(|_| Err(HarnessError::Disconnected(format!("{} timed out", self.endpoint))))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Cancel(std::mem::take(&mut self.id)));
    }
}
