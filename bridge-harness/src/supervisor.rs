//! The one task that owns the process and the socket, and the handle through which calls reach them.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use bridge_core::{
    HarnessError,
    harness::{HarnessMode, HarnessState, HarnessStatus, RequestEvent, Result, Unavailable, Wording},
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
    api::Sent,
    connection::{Connection, Opened},
    requests::PendingRequests,
    source::Source,
};

/// How long a call waits for an attached Harness that was there before, and may be restarting.
const RESTART_LIMIT: Duration = Duration::from_secs(30);
/// A connection that lasts this long resets the backoff.
const STABLE: Duration = Duration::from_secs(10);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

/// A call that waits for a connection.
type Waiter = oneshot::Sender<std::result::Result<Arc<Connection>, Unavailable>>;

/// What the task and its handle both see.
struct State {
    status: Mutex<HarnessStatus>,
    /// The newest connection, lost or not.
    latest: Mutex<Option<Arc<Connection>>>,
    requests: PendingRequests,
    wording: Wording,
}

/// Stops the task when dropped.
pub(crate) struct Supervisor {
    state: Arc<State>,
    waiters: mpsc::UnboundedSender<Waiter>,
    stop: DropGuard,
    stopped: CancellationToken,
}

impl Supervisor {
    pub async fn start(mode: HarnessMode, mut source: impl Source + 'static, wording: Wording) -> Self {
        let status = HarnessStatus {
            state: HarnessState::Starting,
            version: None,
            mode,
            pid: source.find_running().await,
            error: None,
            warning: None,
        };
        let state = Arc::new(State {
            status: status.into(),
            latest: None.into(),
            requests: PendingRequests::default(),
            wording,
        });
        let (sender, waiters) = mpsc::unbounded_channel();
        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let supervisor = Self {
            state: state.clone(),
            waiters: sender,
            stop: stop.clone().drop_guard(),
            stopped: stopped.clone(),
        };
        tokio::spawn(async move {
            let _stopped = stopped.drop_guard();
            stop.run_until_cancelled(state.supervise(&mut source, waiters)).await;
            *state.latest.lock() = None;
            state.requests.close();
            source.end().await;
            drop(source);
            state.status.lock().pid = None;
            state.went_down(&Unavailable::Stopped);
        });
        supervisor
    }

    pub async fn stop(&self) {
        self.stop.token().cancel();
        self.stopped.cancelled().await;
    }

    pub fn status(&self) -> HarnessStatus {
        self.state.status.lock().clone()
    }

    pub fn requests(&self) -> &PendingRequests {
        &self.state.requests
    }

    pub fn current(&self) -> Option<Arc<Connection>> {
        self.state.latest.lock().clone().filter(|connection| !connection.api.lost.is_cancelled())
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
            let attempt = attempt.await.unwrap_or(Err(Unavailable::Stopped));
            let may_be_restarting = matches!(attempt, Err(Unavailable::Unreachable { .. }))
                && self.state.latest.lock().is_some()
                && since.elapsed() < RESTART_LIMIT;
            if !may_be_restarting {
                return Ok(attempt?);
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Makes a unary call, at most once.
    pub async fn call<T: DeserializeOwned>(&self, method: &str, args: &Value) -> Result<T> {
        let connection = self.connection().await?;
        if let Sent::Done(result) = connection.api.send(method, args).await {
            return result.map_err(|error| connection.version.explain(error));
        }
        let connection = self.connection().await?;
        connection.api.call(method, args).await.map_err(|error| connection.version.explain(error))
    }

    /// Runs a call that is safe to repeat, and runs it again if the connection turns out to have been dead.
    pub async fn call_with_retry<T, F>(&self, run: impl Fn(Arc<Connection>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let connection = self.connection().await?;
        match run(connection.clone()).await {
            Err(HarnessError::Disconnected(_)) => {}
            result => return result.map_err(|error| connection.version.explain(error)),
        }
        let connection = self.connection().await?;
        run(connection.clone()).await.map_err(|error| connection.version.explain(error))
    }
}

impl State {
    async fn supervise(&self, source: &mut dyn Source, mut waiters: mpsc::UnboundedReceiver<Waiter>) {
        let attached = self.status.lock().mode == HarnessMode::Attached;
        let mut pauses = BACKOFF.build();
        let mut waiting: Option<Waiter> = None;
        loop {
            match source.connect(&self.status).await {
                Ok(opened) => {
                    let (since, connection) = (Instant::now(), opened.connection.clone());
                    waiting = self.serve(opened, waiting, &mut waiters).await;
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
                Err(cause) => {
                    if let Some(text) = self.went_down(&cause) {
                        tracing::error!("{text}");
                    }
                    for waiter in waiting.into_iter().chain(std::iter::from_fn(|| waiters.try_recv().ok())) {
                        let _ = waiter.send(Err(cause.clone()));
                    }
                    // A start that failed would fail again, so only a call makes it worth another try.
                    waiting = tokio::select! {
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
        Opened { connection, mut pump }: Opened,
        mut waiting: Option<Waiter>,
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
            // This runs beside the reading, since a long listing must not delay the pongs.
            if let Err(error) = connection.agents.list_once(&connection.api).await {
                tracing::warn!(%error, "cannot count the agents that Harness holds");
            }
            self.came_up(&connection);
            while !lost.is_cancelled() {
                if let Some(waiter) = waiting.take() {
                    let _ = waiter.send(Ok(connection.clone()));
                }
                waiting = lost.run_until_cancelled(waiters.recv()).await.flatten();
            }
        };
        let cause = tokio::select! {
            cause = read => cause,
            () = hand_out => "a call did not get through".into(),
        };
        // This comes before the streams end, so that whoever sees them end waits for the next connection.
        lost.cancel();
        self.status.lock().state = HarnessState::Starting;
        self.requests.publish(RequestEvent::Reset);
        if connection.retired.load(Ordering::SeqCst) {
            tracing::info!("restarting Harness to free its idle agents");
        } else {
            tracing::warn!(cause, "lost the connection to Harness");
        }
        waiting
    }

    fn came_up(&self, connection: &Arc<Connection>) {
        tracing::info!(at = %connection.link, "Harness is ready");
        *self.latest.lock() = Some(connection.clone());
        let mut status = self.status.lock();
        (status.state, status.version, status.error) = (HarnessState::Ready, connection.version.name(), None);
    }

    /// Returns the text of the cause, unless the status had it already.
    fn went_down(&self, cause: &Unavailable) -> Option<String> {
        let text = (self.wording.unavailable)(cause);
        let mut status = self.status.lock();
        status.state = HarnessState::Down;
        let previous = status.error.replace(text.clone());
        (previous.as_ref() != Some(&text)).then_some(text)
    }
}
