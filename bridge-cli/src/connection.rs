//! One HTTP connection over the server's private socket.

use std::{
    error::Error,
    io::{ErrorKind, Read},
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, header};
use http_body_util::Full;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;

use crate::socket;

/// It carries one call at a time.
pub struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// A second handle on the socket, since the sender hears of a close only later.
    socket: UnixStream,
}

impl Connection {
    /// Connects to the server of a state folder.
    pub async fn open(state_dir: &Path) -> Result<Self, Box<dyn Error>> {
        let stream = socket::connect(state_dir).await?;
        let socket = stream.as_fd().try_clone_to_owned()?.into();
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(Self { sender, socket })
    }

    /// Whether it can take another call.
    pub async fn is_open(&mut self) -> bool {
        self.sender.ready().await.is_ok()
            && self.socket.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Sends one JSON-RPC message.
    pub async fn post(
        &mut self,
        headers: HeaderMap,
        message: String,
    ) -> Result<Response<Incoming>, Box<dyn Error>> {
        let mut request = Request::post(bridge_mcp::PATH)
            .header(header::HOST, "localhost")
            .header(header::CONTENT_TYPE, "application/json")
            .body(message.into())?;
        request.headers_mut().extend(headers);
        Ok(self.sender.send_request(request).await?)
    }
}
