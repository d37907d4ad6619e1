//! Calls tools over the server's private socket.

use std::error::Error;

use bridge_core::Failure;
use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

use crate::{
    detach, output,
    settings::Config,
    socket,
    state::{Fingerprint, LOG, StateDir},
};

pub struct Client<'a> {
    state: StateDir<'a>,
}

impl<'a> Client<'a> {
    /// A client of the running server, if there is one.
    pub async fn of_running(config: &'a Config) -> Option<Self> {
        socket::connect(config.state_dir()).await.ok().map(|_| Self::new(config))
    }

    /// A client of the running server, or else of one that it starts.
    pub async fn starting(config: &'a Config) -> Result<Self, Failure> {
        detach::ensure_server(config).await.map(|()| Self::new(config))
    }

    fn new(config: &'a Config) -> Self {
        let state = StateDir(config.state_dir());
        let own = Fingerprint::of(&config.settings);
        if let Some(change) = state.record().and_then(|record| record.fingerprint.change(&own)) {
            output::note(&format!(
                "note: {change} changed since the server started; to apply that, run \
                 `hermes-dsh-bridge stop` and start it again"
            ));
        }
        Self { state }
    }

    /// The tool's reply, or its failure. A task that failed is a reply: it has more than `error` and `code`.
    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value, Failure> {
        let reply = self.exchange(tool, arguments).await.map_err(|error| {
            let fix = format!("it may have stopped, see {}", self.state.0.join(LOG).display());
            Failure::new("no-reply", "no reply from the server", tool, error, fix)
        })?;
        match serde_json::from_value(reply.clone()) {
            Ok(failure) if reply.get("status").is_none() => Err(failure),
            _ => Ok(reply),
        }
    }

    async fn exchange(&self, tool: &str, arguments: Value) -> Result<Value, Box<dyn Error>> {
        let params = json!({"name": tool, "arguments": arguments});
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let request = Request::post(bridge_mcp::PATH)
            .header(header::HOST, "localhost")
            .header(header::CONTENT_TYPE, "application/json")
            .body(Full::<Bytes>::from(message.to_string()))?;
        let stream = TokioIo::new(socket::connect(self.state.0).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let body = sender.send_request(request).await?.collect().await?.to_bytes();
        let message: Value = serde_json::from_slice(&body)?;
        let text = message["result"]["content"][0]["text"].as_str().ok_or_else(|| message.to_string())?;
        Ok(serde_json::from_str(text)?)
    }
}
