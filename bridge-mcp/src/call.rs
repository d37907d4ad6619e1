//! The call that a handler is serving: whether its client is still there, and what to tell it meanwhile.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rmcp::{RoleServer, model::ProgressNotificationParam, service::RequestContext};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{caller::Caller, slots};

/// Carries the command line's `PATH`. It opens folders to a task, so it counts only on the private socket.
pub const CALLER_PATH_HEADER: &str = "bridge-caller-path";
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
const NOT_WAITED: &str =
    "too many calls are waiting already; call again later, or watch many tasks with one task_wait";

/// Counts the calls that are blocked in a wait: each holds a permit.
static WAITS: Semaphore = Semaphore::const_new(Semaphore::MAX_PERMITS);

/// Gives the text of a progress message.
pub(crate) type DescribeProgress = Box<dyn Fn() -> String + Send>;

#[derive(Default)]
struct Call {
    hung_up: CancellationToken,
    caller: Option<Caller>,
    caller_path: Option<String>,
    not_waited: AtomicBool,
    describe_progress: Mutex<Option<DescribeProgress>>,
}

tokio::task_local! {
    static CALL: Arc<Call>;
}

/// Runs a handler, and meanwhile sends progress if the client has asked for it.
pub(crate) async fn serve<T>(context: &RequestContext<RoleServer>, handler: impl Future<Output = T>) -> T {
    let request = context.extensions.get::<http::request::Parts>();
    let header = request.and_then(|it| it.headers.get(CALLER_PATH_HEADER));
    let caller_path = header.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let call = Arc::new(Call {
        hung_up: context.ct.clone(),
        caller: request.and_then(|it| it.extensions.get().cloned()),
        caller_path,
        not_waited: AtomicBool::new(false),
        describe_progress: Mutex::new(None),
    });
    let handler = CALL.scope(Arc::clone(&call), handler);
    let Some(token) = context.meta.get_progress_token() else { return handler.await };
    let send_progress = async {
        for tick in 1_u32.. {
            tokio::time::sleep(PROGRESS_EVERY).await;
            let mut progress = ProgressNotificationParam::new(token.clone(), tick.into());
            progress.message = call.describe_progress.lock().as_ref().map(|describe| describe());
            let _ = context.peer.notify_progress(progress).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        reply = handler => reply,
        never = send_progress => never,
    }
}

/// The `PATH` of the command line that made this call.
pub(crate) fn caller_path() -> Option<String> {
    CALL.try_with(|call| call.caller_path.clone()).ok().flatten()
}

/// Whether the client has gone, or given the call up.
pub(crate) fn has_hung_up() -> bool {
    CALL.try_with(|call| call.hung_up.is_cancelled() || call.caller.as_ref().is_some_and(Caller::has_left))
        .unwrap_or(false)
}

/// Why this call did not wait, if it was meant to.
pub(crate) fn not_waited() -> Option<String> {
    let not_waited = CALL.try_with(|call| call.not_waited.load(Ordering::Relaxed)).unwrap_or(false);
    not_waited.then(|| NOT_WAITED.into())
}

/// Ends after `limit`, or when the client hangs up.
///
/// Waits get half of the connections. Past that this ends at once, and the reply says so.
pub(crate) async fn timeout_or_hang_up(limit: Duration, describe_progress: DescribeProgress) {
    // A timer would round up to the next millisecond.
    if limit.is_zero() {
        return;
    }
    let call = CALL.try_with(Arc::clone).unwrap_or_default();
    let waiting = Semaphore::MAX_PERMITS - WAITS.available_permits();
    if waiting >= slots::capacity() / 2 {
        call.not_waited.store(true, Ordering::Relaxed);
        return;
    }
    let _counted = WAITS.try_acquire();
    *call.describe_progress.lock() = Some(describe_progress);
    let _ = tokio::time::timeout(limit, call.hung_up.cancelled()).await;
}
