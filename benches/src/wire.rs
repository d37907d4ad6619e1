//! The barest MCP clients, so that a fast server's time is not lost in its client's.

use std::process::Stdio;

use bridge_testkit::Bridge;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{Child, ChildStdout},
};

pub enum Wire {
    /// One kept-alive connection, and the head of every request.
    Http(BufReader<TcpStream>, String),
    Stdio(Child, BufReader<ChildStdout>),
}

impl Wire {
    pub async fn to_bridge(bridge: &Bridge) -> Self {
        Self::http(&bridge.url(), &bridge.token()).await
    }

    pub async fn http(url: &str, token: &str) -> Self {
        let address = url.split('/').nth(2).unwrap();

        let head = format!(
            "POST /mcp HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\n"
        );
        Self::Http(connect(address).await, head)
    }

    pub async fn stdio(command: impl Into<tokio::process::Command>) -> Self {
        let mut command = command.into();
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let replies = BufReader::with_capacity(64 << 10, process.stdout.take().unwrap());
        let mut wire = Self::Stdio(process, replies);
        wire.initialize().await;
        wire
    }

    pub async fn initialize(&mut self) {
        let client = json!({"name": "bench", "version": "1"});
        self.request(
            "initialize",
            &json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}),
        )
        .await;
    }

    /// Another connection to the same HTTP server, in the same session.
    pub async fn another(&self) -> Self {
        let Self::Http(stream, head) = self else { panic!("stdio has one connection") };
        Self::Http(connect(stream.get_ref().peer_addr().unwrap()).await, head.clone())
    }

    /// Calls a tool, and returns the text of its reply.
    pub async fn call(&mut self, tool: &str, arguments: &Value) -> String {
        let mut result = self.request("tools/call", &json!({"name": tool, "arguments": arguments})).await;
        assert!(result["isError"] != true, "{result}");
        match result["content"][0]["text"].take() {
            Value::String(text) => text,
            _ => panic!("no text in {result}"),
        }
    }

    async fn request(&mut self, method: &str, params: &Value) -> Value {
        let (body, mut reply) = (
            json!({"jsonrpc": "2.0", "id": fastrand::u32(..), "method": method, "params": params})
                .to_string(),
            Vec::new(),
        );
        match self {
            Self::Stdio(process, replies) => {
                process.stdin.as_mut().unwrap().write_all((body + "\n").as_bytes()).await.unwrap();
                replies.read_until(b'\n', &mut reply).await.unwrap();
            }
            Self::Http(stream, head) => {
                stream
                    .write_all(format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
                    .await
                    .unwrap();
                let (mut line, mut size) = (String::new(), None);
                while stream.read_line(&mut line).await.unwrap() > 2 {
                    line.make_ascii_lowercase();
                    if let Some(length) = line.strip_prefix("content-length:") {
                        size = length.trim().parse().ok();
                    } else if line.starts_with("mcp-session-id:") && !head.contains(&line) {
                        *head += &line;
                    }
                    line.clear();
                }
                reply = match size {
                    Some(size) => bytes(stream, size).await,
                    None => chunks(stream).await,
                };
            }
        }
        serde_json::from_slice::<Value>(&reply).unwrap()["result"].take()
    }
}

async fn connect(address: impl tokio::net::ToSocketAddrs) -> BufReader<TcpStream> {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    BufReader::with_capacity(64 << 10, stream)
}

async fn bytes(stream: &mut BufReader<TcpStream>, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    stream.read_exact(&mut bytes).await.unwrap();
    bytes
}

async fn chunks(stream: &mut BufReader<TcpStream>) -> Vec<u8> {
    let mut body = Vec::new();
    loop {
        let mut line = String::new();
        stream.read_line(&mut line).await.unwrap();
        let size = usize::from_str_radix(line.trim(), 16).unwrap();
        body.extend(&bytes(stream, size + 2).await[..size]);
        if size == 0 {
            return body;
        }
    }
}
