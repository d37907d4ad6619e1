//! The call that a handler is serving: whether its client is still there, and what to tell it meanwhile.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rmcp::{RoleServer, model::ProgressNotificationParam, service::RequestContext};
use tokio_util::sync::CancellationToken;

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

type Describe = Box<dyn Fn() -> String + Send>;

#[derive(Default)]
struct Call {
    hung_up: CancellationToken,
    describe: Mutex<Option<Describe>>,
}

tokio::task_local! {
    static CALL: Arc<Call>;
}

/// Runs a handler, and meanwhile sends progress if the client has asked for it.
pub(crate) async fn serve<T>(context: &RequestContext<RoleServer>, handler: impl Future<Output = T>) -> T {
    let call = Arc::new(Call { hung_up: context.ct.clone(), ..Call::default() });
    let handler = CALL.scope(Arc::clone(&call), handler);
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

/// Ends after `limit`, or when nobody is left to wait for. `describe` gives the progress messages.
pub(crate) async fn patience(limit: Duration, describe: impl Fn() -> String + Send + 'static) {
    // A timer would round up to the next millisecond.
    if limit.is_zero() {
        return;
    }
    let call = CALL.try_with(Arc::clone).unwrap_or_default();
    *call.describe.lock() = Some(Box::new(describe));
    let _ = tokio::time::timeout(limit, call.hung_up.cancelled()).await;
}
