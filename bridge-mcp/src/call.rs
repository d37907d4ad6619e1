//! The call that a handler is serving: whether its client is still there, and what to tell it meanwhile.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use rmcp::{
    RoleServer,
    model::{CallToolResult, ContentBlock, ProgressNotificationParam},
    service::RequestContext,
};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use crate::server::seats;

/// Carries the command line's `PATH`. It opens folders to a task, so it counts only on the private socket.
pub const CALLER_PATH_HEADER: &str = "bridge-caller-path";
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
const NOT_WAITED: &str =
    "too many calls are waiting already; call again later, or watch many tasks with one task_wait";

/// Each blocked wait holds a clone.
static WAITS: std::sync::LazyLock<Arc<()>> = std::sync::LazyLock::new(Arc::default);

type Describe = Box<dyn Fn() -> String + Send>;

#[derive(Default)]
struct Call {
    hung_up: CancellationToken,
    caller_path: Option<String>,
    not_waited: AtomicBool,
    describe: Mutex<Option<Describe>>,
}

tokio::task_local! {
    static CALL: Arc<Call>;
}

/// Runs a handler, and meanwhile sends progress if the client has asked for it.
pub(crate) async fn serve(
    context: &RequestContext<RoleServer>,
    handler: impl Future<Output = CallToolResult>,
) -> CallToolResult {
    let header =
        context.extensions.get::<http::request::Parts>().and_then(|it| it.headers.get(CALLER_PATH_HEADER));
    let caller_path = header.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let call = Arc::new(Call { hung_up: context.ct.clone(), caller_path, ..Call::default() });
    let handler = CALL.scope(Arc::clone(&call), handler).map(|mut result| {
        if call.not_waited.load(Ordering::Relaxed)
            && let Some(ContentBlock::Text(block)) = result.content.first_mut()
            && let Ok(mut reply) = serde_json::from_str::<Map<_, _>>(&block.text)
        {
            reply.insert("notWaited".into(), NOT_WAITED.into());
            block.text = Value::from(reply).to_string();
        }
        result
    });
    let Some(token) = context.meta.get_progress_token() else { return handler.await };
    let report = async {
        for tick in 1_u32.. {
            tokio::time::sleep(PROGRESS_EVERY).await;
            let mut progress = ProgressNotificationParam::new(token.clone(), tick.into());
            progress.message = call.describe.lock().as_ref().map(|describe| describe());
            let _ = context.peer.notify_progress(progress).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        reply = handler => reply,
        never = report => never,
    }
}

/// The `PATH` of the command line that made this call.
pub(crate) fn caller_path() -> Option<String> {
    CALL.try_with(|call| call.caller_path.clone()).ok().flatten()
}

/// Ends after `limit`, or when nobody is left to wait for. `describe` gives the progress messages.
///
/// Waits get half of the connections. Past that this ends at once, and the reply says so.
pub(crate) async fn patience(limit: Duration, describe: impl Fn() -> String + Send + 'static) {
    // A timer would round up to the next millisecond.
    if limit.is_zero() {
        return;
    }
    let call = CALL.try_with(Arc::clone).unwrap_or_default();
    if Arc::strong_count(&WAITS) > seats::capacity() / 2 {
        return call.not_waited.store(true, Ordering::Relaxed);
    }
    let _counted = Arc::clone(&WAITS);
    *call.describe.lock() = Some(Box::new(describe));
    let _ = tokio::time::timeout(limit, call.hung_up.cancelled()).await;
}
