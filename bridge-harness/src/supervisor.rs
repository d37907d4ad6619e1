//! The one task that owns the process and the socket, and the handle through which calls reach them.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use bridge_core::{
    ErrorCode, Failure, HarnessError,
    harness::{HarnessMode, HarnessState, HarnessStatus, RequestEvent, Result},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Connect,
    attached::{self, Attached},
    connection::{Connection, Opened, Sent},
    managed::Managed,
    plugin::Plugin,
    requests::Requests,
};

/// How long a call waits for an attached Harness that was there before, and may be restarting.
const PATIENCE: Duration = Duration::from_secs(30);
/// A connection that lasts this long resets the backoff.
const STABLE: Duration = Duration::from_secs(10);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

/// Where connections come from.
#[async_trait]
pub(crate) trait Source: Send {
    /// The process of a Harness that ran before the first attempt.
    fn first_pid(&self) -> Option<u32>;

    /// One attempt, which may be dropped at any point.
    async fn connect(&mut self, status: &Mutex<HarnessStatus>) -> std::result::Result<Opened, Failure>;

    /// Releases all that the attempts have started.
    async fn end(&mut self) {}
}

type Waiter = oneshot::Sender<std::result::Result<Arc<Connection>, Failure>>;

struct Shared {
    status: Mutex<HarnessStatus>,
    /// The newest connection, lost or not.
    latest: Mutex<Option<Arc<Connection>>>,
    requests: Requests,
}

/// Stops the task when dropped.
pub(crate) struct Supervisor {
    shared: Arc<Shared>,
    waiters: mpsc::UnboundedSender<Waiter>,
    stop: DropGuard,
    stopped: CancellationToken,
}

impl Supervisor {
    pub fn start(connect: Connect) -> Self {
        let (mode, mut source): (_, Box<dyn Source>) = match connect {
            Connect::Managed(launch) => (HarnessMode::Managed, Box::new(Managed::new(launch))),
            Connect::Attached { link, state_dir, plugin } => {
                let plugin = Plugin::new(&state_dir, &plugin);
                (HarnessMode::Attached, Box::new(Attached { link, state_dir, plugin }))
            }
        };
        let status = HarnessStatus {
            state: HarnessState::Starting,
            version: None,
            mode,
            pid: source.first_pid(),
            error: None,
            warning: None,
        };
        let shared =
            Arc::new(Shared { status: status.into(), latest: None.into(), requests: Requests::default() });
        let (sender, waiters) = mpsc::unbounded_channel();
        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let supervisor = Self {
            shared: shared.clone(),
            waiters: sender,
            stop: stop.clone().drop_guard(),
            stopped: stopped.clone(),
        };
        tokio::spawn(async move {
            let _stopped = stopped.drop_guard();
            stop.run_until_cancelled(shared.supervise(&mut *source, waiters)).await;
            *shared.latest.lock() = None;
            shared.requests.close();
            source.end().await;
            drop(source);
            shared.status.lock().pid = None;
            shared.went_down(&stopped_failure());
        });
        supervisor
    }

    pub async fn stop(&self) {
        self.stop.token().cancel();
        self.stopped.cancelled().await;
    }

    pub fn status(&self) -> HarnessStatus {
        self.shared.status.lock().clone()
    }

    pub fn requests(&self) -> &Requests {
        &self.shared.requests
    }

    pub fn current(&self) -> Option<Arc<Connection>> {
        self.shared.latest.lock().clone().filter(|connection| !connection.api.lost.is_cancelled())
    }

    /// The connection, once there is one.
    pub async fn connection(&self) -> Result<Arc<Connection>> {
        if let Some(connection) = self.current() {
            return Ok(connection);
        }
        let since = Instant::now();
        loop {
            let (waiter, attempt) = oneshot::channel();
            let _ = self.waiters.send(waiter);
            match attempt.await.unwrap_or_else(|_| Err(stopped_failure())) {
                Err(failure)
                    if failure.code == attached::UNREACHABLE
                        && self.shared.latest.lock().is_some()
                        && since.elapsed() < PATIENCE => {}
                attempt => return attempt.map_err(HarnessError::Unavailable),
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Makes a unary call, at most once.
    pub async fn call<T: DeserializeOwned>(&self, method: &str, args: &Value) -> Result<T> {
        let it = self.connection().await?;
        if let Sent::Done(result) = it.api.send(method, args).await {
            return result.map_err(|error| it.version.explain(error));
        }
        let it = self.connection().await?;
        it.api.call(method, args).await.map_err(|error| it.version.explain(error))
    }

    /// Runs what does no harm twice, and again if the connection turns out to have been dead.
    pub async fn repeatable<T, F>(&self, run: impl Fn(Arc<Connection>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let it = self.connection().await?;
        match run(it.clone()).await {
            Err(HarnessError::Disconnected(_)) => {}
            result => return result.map_err(|error| it.version.explain(error)),
        }
        let it = self.connection().await?;
        run(it.clone()).await.map_err(|error| it.version.explain(error))
    }
}

impl Shared {
    async fn supervise(&self, source: &mut dyn Source, mut waiters: mpsc::UnboundedReceiver<Waiter>) {
        let attached = self.status.lock().mode == HarnessMode::Attached;
        let mut pauses = BACKOFF.build();
        let mut asked: Option<Waiter> = None;
        loop {
            match source.connect(&self.status).await {
                Ok(opened) => {
                    let (since, connection) = (Instant::now(), opened.0.clone());
                    asked = self.serve(opened, asked, &mut waiters).await;
                    if connection.retired.load(Ordering::SeqCst) {
                        source.end().await;
                        continue;
                    }
                    if since.elapsed() > STABLE {
                        pauses = BACKOFF.build();
                    }
                    let pause = pauses.next().unwrap_or_default();
                    tracing::info!("trying Harness again in {} ms", pause.as_millis());
                    sleep(pause).await;
                }
                Err(failure) => {
                    if self.went_down(&failure) {
                        tracing::error!("{failure}");
                    }
                    for waiter in asked.into_iter().chain(std::iter::from_fn(|| waiters.try_recv().ok())) {
                        let _ = waiter.send(Err(failure.clone()));
                    }
                    // A start that failed would fail again, so only a call makes it worth another try.
                    asked = tokio::select! {
                        waiter = waiters.recv() => waiter,
                        () = sleep(pauses.next().unwrap_or_default()), if attached => None,
                    };
                }
            }
        }
    }

    /// Runs a connection until it is lost. Returns a waiter that came too late for it.
    async fn serve(
        &self,
        (connection, mut pump): Opened,
        mut asked: Option<Waiter>,
        waiters: &mut mpsc::UnboundedReceiver<Waiter>,
    ) -> Option<Waiter> {
        let lost = &connection.api.lost;
        let read = async {
            loop {
                match pump.next_event().await {
                    Ok(item) => self.requests.receive(&connection, &item),
                    Err(cause) => break cause,
                }
            }
        };
        let hand_out = async {
            // Beside the reading, since a long listing must not delay the pongs.
            if let Err(error) = connection.agents.complete(&connection.api).await {
                tracing::warn!(%error, "cannot count the agents that Harness holds");
            }
            self.came_up(&connection);
            while !lost.is_cancelled() {
                if let Some(waiter) = asked.take() {
                    let _ = waiter.send(Ok(connection.clone()));
                }
                asked = lost.run_until_cancelled(waiters.recv()).await.flatten();
            }
        };
        let cause = tokio::select! {
            cause = read => cause,
            () = hand_out => "a call did not get through".into(),
        };
        // Before the streams end, so that whoever sees that waits for the next connection.
        lost.cancel();
        self.status.lock().state = HarnessState::Starting;
        self.requests.publish(RequestEvent::Reset);
        if connection.retired.load(Ordering::SeqCst) {
            tracing::info!("restarting Harness to free its idle agents");
        } else {
            tracing::warn!(cause, "lost the connection to Harness");
        }
        asked
    }

    fn came_up(&self, connection: &Arc<Connection>) {
        tracing::info!(at = %connection.link, "Harness is ready");
        *self.latest.lock() = Some(connection.clone());
        let mut status = self.status.lock();
        (status.state, status.version, status.error) = (HarnessState::Ready, connection.version.name(), None);
    }

    /// Returns whether the cause is news.
    fn went_down(&self, failure: &Failure) -> bool {
        let mut status = self.status.lock();
        status.state = HarnessState::Down;
        status.error.replace(failure.error.clone()).as_ref() != Some(&failure.error)
    }
}

fn stopped_failure() -> Failure {
    Failure::new(
        ErrorCode::HarnessStopped,
        "not connected",
        "Harness",
        "the bridge was stopped",
        "start it again",
    )
}
