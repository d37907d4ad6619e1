//! The async work that goes on apart from any caller.

use bridge_api::{ErrorCode, Failure};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[derive(Clone, Default)]
pub struct Workers {
    stopping: CancellationToken,
    running: TaskTracker,
}

impl Workers {
    /// Runs `work` until it ends or the bridge stops. It must be safe to drop at any await, as after a kill.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.running.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Runs `work` to its end, even if the caller hangs up or the bridge is told to stop.
    pub async fn run_to_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        let failed = |error| {
            Failure::new(ErrorCode::Internal, "call failed", "in the bridge", error, "report this bug")
        };
        self.running.spawn(work).await.map_err(failed)?
    }

    /// Waits for `work`, or gives `None` once the bridge stops.
    pub async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.stopping.run_until_cancelled(work).await
    }

    /// Stops all that may be stopped, and waits for the rest.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.running.close();
        self.running.wait().await;
    }
}
