//! The tools, one module for each group.

mod about;
mod approvals;
mod changes;
mod files;
mod harness;
mod policy;
mod session_log;
mod sessions;
mod tasks;
mod waiting;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bridge_core::Harness;
use bridge_sessions::History;
use bridge_tasks::{Tasks, blocking};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub use tasks::lift_result;
pub use waiting::MAX_WAIT;

type Tool = crate::registry::Tool<Bridge>;

/// What the tools work on.
pub struct Bridge {
    /// The task queue.
    pub tasks: Tasks,
    /// The Harness that runs the tasks.
    pub harness: Arc<dyn Harness>,
    /// Harness's sessions on disk.
    pub history: Arc<History>,
    /// Whether `fs_write` is offered.
    pub may_write_files: bool,
    /// When the server started.
    pub started: Instant,
    /// How long `agent_run` blocks if the call does not say.
    pub wait: Duration,
    /// The reply of `config_get`, with the secrets already hidden.
    pub shown_settings: Value,
}

#[derive(Deserialize, JsonSchema)]
struct NoArguments {}

/// What `tools/list` gives when every tool is offered.
pub fn listing() -> Value {
    all(true).into_iter().map(|tool| serde_json::json!(tool.listing)).collect()
}

/// Every tool, in the order in which they are listed.
pub(crate) fn all(may_write_files: bool) -> Vec<Tool> {
    [
        tasks::tools(),
        changes::tools(),
        approvals::tools(),
        policy::tools(),
        sessions::tools(),
        files::tools(may_write_files),
        harness::tools(),
        about::tools(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_plain(schema: &Value) {
        assert!(schema["type"].is_string(), "one type is needed: {schema}");
        for keyword in schema.as_object().unwrap().keys() {
            let plain = "type description properties required items enum default minimum maximum";
            assert!(plain.split(' ').any(|plain| plain == keyword), "{keyword} in {schema}");
        }
        let properties = schema["properties"].as_object().into_iter().flat_map(|fields| fields.values());
        properties.chain(schema.get("items")).for_each(assert_plain);
    }

    #[test]
    fn every_schema_is_plain() {
        all(true).iter().for_each(|tool| assert_plain(&tool.listing.schema_as_json_value()));
    }

    #[test]
    fn listing() {
        assert!(serde_json::json!({"tools": super::listing()}).to_string().len() <= 16_000);
        insta::assert_snapshot!(serde_json::to_string_pretty(&super::listing()).unwrap());
    }
}
