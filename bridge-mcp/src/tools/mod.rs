//! The tools, one module for each group.

mod about;
mod approvals;
mod changes;
mod files;
mod harness;
mod history;
mod policy;
mod scope;
mod session_log;
mod session_search;
mod session_stats;
mod sessions;
mod tasks;
mod user_files;
mod waiting;

use serde_json::Value;

use crate::{Bridge, tool::Tool};

/// What `tools/list` gives when every tool is offered.
pub fn listing() -> Value {
    all(true).into_iter().map(|tool| serde_json::json!(tool.listing)).collect()
}

/// Every tool, in the order in which they are listed.
pub(crate) fn all(may_write_files: bool) -> Vec<Tool<Bridge>> {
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
