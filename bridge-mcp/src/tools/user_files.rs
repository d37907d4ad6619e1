//! Work on paths that a caller names, any of which may lie on a mount that hangs.

use std::sync::Arc;

use bridge_fs_jail::Jail;
use bridge_tasks::blocking;
use tokio::sync::Semaphore;

use crate::Bridge;

/// A call on a hung mount keeps its thread, and such calls must not take all those that tasks and the store need.
static THREADS: Semaphore = Semaphore::const_new(128);

/// Runs `work` on a blocking thread.
pub(super) async fn in_jail<T: Send + 'static>(
    bridge: &Arc<Bridge>,
    work: impl FnOnce(&Jail) -> T + Send + 'static,
) -> T {
    let (bridge, permit) = (Arc::clone(bridge), THREADS.acquire().await);
    blocking(move || {
        let _permit = permit;
        work(&bridge.tasks.jail)
    })
    .await
}
