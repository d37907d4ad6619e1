//! Refuses connections from the agent's own processes, which can read the token and reach both sockets.
//!
//! The policy is here. All that is particular to Linux is in `process` and `socket`.

mod process;
mod socket;

use std::{io, os::fd::AsFd, sync::Arc, time::Duration};

use bridge_api::{ErrorCode, Failure};
use bridge_core::{Harness, harness::HarnessMode};
use tokio::{
    net::{TcpStream, UnixStream, unix::UCred},
    sync::Semaphore,
};

pub use self::process::Lineage;
use self::process::{Holders, Process};

/// An attached Harness is marked within this time of being found, long before a model can answer it.
const MARK_INTERVAL: Duration = Duration::from_millis(100);
/// Each look-up takes a blocking thread, and a flood of connections must not take those that tools and the store need.
const MAX_LOOKUPS: usize = 4;

/// Who is at the other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Peer {
    /// A process that is not the agent's, another user, or another machine.
    Outsider,
    Agent(i32),
    Gone,
    Unidentified,
}

impl Peer {
    fn verdict(self) -> Result<(), Failure> {
        let (code, who, why, fix) = match self {
            Self::Outsider => return Ok(()),
            Self::Agent(pid) => (
                ErrorCode::OwnAgent,
                format!("pid {pid}"),
                "Harness or the bridge started it, and an agent may not direct its own bridge",
                "call from Hermes or from a terminal of your own",
            ),
            Self::Gone => (
                ErrorCode::PeerUnknown,
                "a local process".into(),
                "it went away before it could be told from the agent's own",
                "keep the connection open until the reply comes",
            ),
            Self::Unidentified => (
                ErrorCode::PeerUnknown,
                "a local process".into(),
                "the bridge cannot see it, so it may be the agent's own",
                "connect directly from a process that the bridge can inspect, or as another user",
            ),
        };
        Err(Failure::new(code, "caller not allowed", who, why, fix))
    }
}

/// Judges each connection once, before a byte of it is read.
pub(crate) struct Guard {
    lineage: Lineage,
    harness: Arc<dyn Harness>,
    holders: Holders,
    user: u32,
    lookups: Arc<Semaphore>,
}

impl Guard {
    pub(crate) fn new(lineage: Lineage, harness: Arc<dyn Harness>) -> Arc<Self> {
        let user = rustix::process::geteuid().as_raw();
        Arc::new(Self {
            lineage,
            harness,
            holders: Holders::default(),
            user,
            lookups: Semaphore::new(MAX_LOOKUPS).into(),
        })
    }

    /// Marks each attached Harness as it appears. A managed one inherits the mark.
    pub(crate) async fn mark_attached(&self) {
        let mut marked = None;
        while self.harness.status().mode == HarnessMode::Attached {
            if let Some(pid) = self.harness.status().pid
                && marked != Some(pid)
            {
                marked = Some(pid);
                let lineage = self.lineage;
                if let Ok(Err(error)) = tokio::task::spawn_blocking(move || lineage.mark(pid)).await {
                    tracing::warn!(pid, "cannot mark Harness, so its orphans will not be refused: {error}");
                }
            }
            tokio::time::sleep(MARK_INTERVAL).await;
        }
    }

    pub(crate) async fn check_tcp(self: Arc<Self>, stream: &TcpStream) -> Result<(), Failure> {
        let (Ok(ours), Ok(theirs)) = (stream.local_addr(), stream.peer_addr()) else {
            return Peer::Gone.verdict();
        };
        let peer = self.look_up(move |guard| guard.tcp_peer(socket::far_end(ours, theirs))).await;
        // After a reset, the same addresses may already belong to another socket.
        if stream.peer_addr().is_err() {
            return Peer::Gone.verdict();
        }
        peer.verdict()
    }

    pub(crate) async fn check_unix(self: Arc<Self>, stream: &UnixStream) -> Result<(), Failure> {
        let (Ok(credentials), Ok(socket)) = (stream.peer_cred(), stream.as_fd().try_clone_to_owned()) else {
            return Peer::Unidentified.verdict();
        };
        self.look_up(move |guard| guard.unix_peer(&socket, credentials)).await.verdict()
    }

    /// Runs `identify` on a blocking thread, since a read of `/proc` can wait for the process that it is about.
    async fn look_up(self: Arc<Self>, identify: impl FnOnce(&Self) -> Peer + Send + 'static) -> Peer {
        let permit = self.lookups.clone().acquire_owned().await;
        let peer = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            identify(&self)
        });
        peer.await.unwrap_or(Peer::Unidentified)
    }

    fn tcp_peer(&self, far_end: io::Result<socket::FarEnd>) -> Peer {
        let (user, inode) = match far_end {
            Ok(socket::FarEnd::Open { user, inode }) => (user, inode),
            Ok(socket::FarEnd::Remote) => return Peer::Outsider,
            Ok(socket::FarEnd::Closed) => return Peer::Gone,
            Err(error) => {
                tracing::warn!("cannot look up a connection's owner: {error}");
                return Peer::Unidentified;
            }
        };
        // A descriptor that moves during one search is found by the next.
        let search = || self.holders.find(inode, |process| self.judge(process));
        self.of_user(user, || search().or_else(search).unwrap_or(Peer::Unidentified))
    }

    fn unix_peer(&self, socket: &impl AsFd, credentials: UCred) -> Peer {
        let identify = || match credentials.pid().filter(|pid| *pid != 0) {
            Some(pid) => {
                Process::connected_to(socket, pid).and_then(|it| self.judge(&it)).unwrap_or(Peer::Gone)
            }
            // It is outside our pid namespace, which nothing that we start can leave.
            None if self.harness.status().mode == HarnessMode::Managed => Peer::Outsider,
            None => Peer::Unidentified,
        };
        self.of_user(credentials.uid(), identify)
    }

    /// A process of our own user is always identified. One of another user is an outsider, unless we are root:
    /// only then can the agent change its user.
    fn of_user(&self, user: u32, identify: impl FnOnce() -> Peer) -> Peer {
        if user == self.user {
            return identify();
        }
        if self.user == 0
            && let agent @ Peer::Agent(_) = identify()
        {
            return agent;
        }
        Peer::Outsider
    }

    /// `None` if it has exited.
    fn judge(&self, process: &Process) -> Option<Peer> {
        let is_agent = self.lineage.includes(process, self.harness.status().pid)?;
        Some(if is_agent { Peer::Agent(process.pid()) } else { Peer::Outsider })
    }
}
