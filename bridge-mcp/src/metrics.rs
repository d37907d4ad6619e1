//! Figures for operators, in Prometheus's text format.

use std::time::Duration;

use bridge_api::Status;
use bridge_core::harness::HarnessState;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::Bridge;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// How long the calls of each tool took.
pub(crate) struct CallTimes(Family<[(&'static str, &'static str); 1], Histogram>);

impl Default for CallTimes {
    fn default() -> Self {
        Self(Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 10.0, 7))))
    }
}

impl CallTimes {
    pub(crate) fn note(&self, tool: &'static str, took: Duration) {
        self.0.get_or_create(&[("tool", tool)]).observe(took.as_secs_f64());
    }
}

pub(crate) async fn render(bridge: &Bridge, calls: &CallTimes) -> String {
    let mut registry = Registry::with_prefix("dsh_bridge");
    registry.register("tool_call_seconds", "How long tool calls took, waits included", calls.0.clone());
    let tasks = Family::<_, Gauge>::default();
    for status in Status::ALL {
        let filter = bridge_tasks::TaskFilter { status: Some(status), ..Default::default() };
        let total = bridge.tasks.reader.list(filter, 0, 0).await.map_or(0, |listing| listing.total);
        tasks.get_or_create(&[("status", status.as_str())]).set(total as i64);
    }
    registry.register("tasks", "Stored tasks", tasks);
    for (name, help, value) in [
        (
            "pending_requests",
            "Approvals and questions that wait for an answer",
            bridge.tasks.answers.pending().len() as i64,
        ),
        (
            "harness_up",
            "Whether Harness is ready",
            (bridge.harness.status().state == HarnessState::Ready).into(),
        ),
        (
            "async_tasks",
            "Connections, runners and watchers that are alive",
            tokio::runtime::Handle::current().metrics().num_alive_tasks() as i64,
        ),
        ("uptime_seconds", "Time since the server started", bridge.started.elapsed().as_secs() as i64),
    ] {
        let gauge = Gauge::<i64>::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    }
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, &registry);
    text
}
