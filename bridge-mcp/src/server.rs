//! Accepts connections on both sockets, and serves HTTP on each.

use std::{convert::Infallible, io, pin::pin, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::{either::Either, sync::CancellationToken, task::TaskTracker};

use crate::{
    Access, Bridge, Lineage,
    caller::OpenSocket,
    endpoint::Endpoint,
    peer::Guard,
    slots::{self, ConnectionSlots, Slot},
};

/// How long a connection may stay idle. Clients drop theirs sooner, so no call meets a closing one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// Bounds what a connection without the token can make the server hold.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How long replies that are under way get when the server stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// Accepting fails when descriptors run out, and a retry at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A running MCP server.
pub struct Server {
    closing: CancellationToken,
    running: TaskTracker,
}

impl Server {
    /// Serves the tools to whoever can open `private`, and on `tcp` to those whom its [`Access`] admits.
    /// Processes of the `lineage` are refused on both.
    pub fn start(
        bridge: Bridge,
        lineage: Lineage,
        private: UnixListener,
        tcp: Option<(TcpListener, Access)>,
    ) -> Self {
        let server = Self { closing: CancellationToken::new(), running: TaskTracker::new() };
        let listeners =
            Listeners { private, tcp: tcp.map(|(listener, access)| (listener, Arc::new(access))) };
        let guard = Guard::new(lineage, bridge.harness.clone());
        let (closing, marker) = (server.closing.clone(), guard.clone());
        server.running.spawn(closing.run_until_cancelled_owned(async move { marker.mark_attached().await }));
        let endpoint = Arc::new(Endpoint::new(bridge));
        let (closing, running) = (server.closing.clone(), server.running.clone());
        server.running.spawn(async move {
            let mut open = ConnectionSlots::default();
            while let Some(accepted) = closing.run_until_cancelled(listeners.accept()).await {
                match accepted {
                    Ok(connection) => {
                        let Some(slot) = open.take(slots::capacity()) else {
                            tracing::warn!("refused a connection: all that may be open are in a call");
                            continue;
                        };
                        let evicted = slot.evicted.clone();
                        let serving =
                            connection.serve(slot, guard.clone(), endpoint.clone(), closing.clone());
                        running.spawn(evicted.run_until_cancelled_owned(serving));
                        // Lets an evicted connection close before the next takes a descriptor.
                        tokio::task::yield_now().await;
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        });
        server
    }

    /// Takes no further connections or requests. Calls that have begun go on.
    pub fn stop_accepting(&self) {
        self.closing.cancel();
    }

    /// Gives the calls that have begun a moment to send their replies.
    pub async fn finish(self) {
        self.stop_accepting();
        self.running.close();
        if tokio::time::timeout(DRAIN_TIMEOUT, self.running.wait()).await.is_err() {
            tracing::debug!("dropping {} open connections", self.running.len());
        }
    }
}

struct Listeners {
    private: UnixListener,
    tcp: Option<(TcpListener, Arc<Access>)>,
}

impl Listeners {
    async fn accept(&self) -> io::Result<Connection> {
        let tcp = async {
            let Some((listener, access)) = &self.tcp else { return std::future::pending().await };
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true)?;
            Ok(Connection { stream: Either::Left(stream), access: Some(access.clone()) })
        };
        tokio::select! {
            connection = tcp => connection,
            accepted = self.private.accept() => Ok(Connection { stream: Either::Right(accepted?.0), access: None }),
        }
    }
}

struct Connection {
    stream: Either<TcpStream, UnixStream>,
    access: Option<Arc<Access>>,
}

impl Connection {
    /// Every connection of either socket passes here before a byte of it is read.
    async fn serve(
        self,
        slot: Arc<Slot>,
        guard: Arc<Guard>,
        endpoint: Arc<Endpoint>,
        closing: CancellationToken,
    ) {
        let peer = match &self.stream {
            Either::Left(stream) => guard.check_tcp(stream).await,
            Either::Right(stream) => guard.check_unix(stream).await,
        };
        let access = self.access.as_deref();
        let socket = match &self.stream {
            Either::Left(stream) => OpenSocket::new(stream),
            Either::Right(stream) => OpenSocket::new(stream),
        };
        // The service owns it, so it goes together with the stream.
        let (endpoint, slot, peer) = (&endpoint, &slot, &peer);
        let service = service_fn(move |mut request: http::Request<_>| {
            request.extensions_mut().insert(socket.caller());
            let reply = endpoint.clone().handle(request, slot.clone(), peer.as_ref().err(), access);
            async { Ok::<_, Infallible>(reply.await) }
        });
        let mut http = http1::Builder::new();
        // A client may shut its sending half and still wait for the reply.
        http.half_close(true).max_buf_size(MAX_HEAD_BYTES);
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        let mut connection = pin!(http.serve_connection(TokioIo::new(self.stream), service));
        let result = tokio::select! {
            result = &mut connection => result,
            () = closing.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = result {
            tracing::debug!("a connection ended early: {error}");
        }
    }
}
