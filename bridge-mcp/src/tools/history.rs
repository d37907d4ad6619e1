//! What the tools that read or change a session's log have in common.

use std::{sync::Arc, time::Duration};

use bridge_api::LocalTime;
use bridge_core::{SessionId, harness::HarnessState};
use bridge_sessions::History;
use bridge_tasks::blocking;
use jiff::Timestamp;

use crate::Bridge;

/// The tools that read logs must answer even if Harness hangs.
const INSPECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs `work` on a blocking thread: it reads files, and may wait for the index to be built.
pub(super) async fn read<T: Send + 'static>(
    bridge: &Bridge,
    work: impl FnOnce(&History) -> T + Send + 'static,
) -> T {
    let history = Arc::clone(&bridge.history);
    blocking(move || work(&history)).await
}

/// Harness writes its logs late. This makes the next read wait for all that a live session holds by now.
pub(super) async fn expect_latest_events(bridge: &Bridge, id: &SessionId) {
    if bridge.harness.status().state == HarnessState::Ready
        && bridge.harness.is_loaded(id)
        && let Ok(Ok(live)) = tokio::time::timeout(INSPECT_TIMEOUT, bridge.harness.inspect(id)).await
    {
        bridge.history.expect(id.clone(), live.last_seq);
    }
}

pub(super) fn local_time(unix_ms: i64) -> LocalTime {
    LocalTime(Timestamp::from_millisecond(unix_ms).unwrap_or_default())
}

/// For a count that a reply leaves out when it is zero.
pub(super) fn unless_zero<T: Default + PartialEq>(count: T) -> Option<T> {
    (count != T::default()).then_some(count)
}
