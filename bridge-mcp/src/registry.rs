//! The table of tools, as MCP serves it.

use std::{sync::Arc, time::Instant};

use bridge_api::{ErrorCode, Failure};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};

use crate::{arguments, call, metrics::CallTimes, reply, tool::Tool};

/// The tools, and the state that they work on.
pub(crate) struct Registry<S> {
    pub(crate) state: Arc<S>,
    pub(crate) tools: Vec<Tool<S>>,
    pub(crate) times: CallTimes,
}

impl<S> Registry<S> {
    fn find(&self, name: &str) -> Result<&Tool<S>, Failure> {
        self.tools.iter().find(|tool| tool.name == name).ok_or_else(|| {
            let nearest = arguments::nearest(name, self.tools.iter().map(|tool| tool.name));
            let fix = format!("the nearest is {}", nearest.unwrap_or_default());
            Failure::new(ErrorCode::UnknownTool, "unknown tool", name, "the bridge has no such tool", fix)
        })
    }

    async fn call(&self, name: &str, arguments: JsonObject) -> CallToolResult {
        let timed = async {
            let (tool, start) = (self.find(name)?, Instant::now());
            let reply = tool.call(self.state.clone(), arguments).await?;
            self.times.note(tool.name, start.elapsed());
            Ok(reply)
        };
        match timed.await {
            Ok(reply) => CallToolResult::success(vec![ContentBlock::text(reply)]),
            Err(failure) => malformed_call(&failure),
        }
    }
}

/// The result of a call that no handler saw. Only such a call has `isError` set.
pub(crate) fn malformed_call(failure: &Failure) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(reply::bounded(reply::of_failure(failure)))])
}

impl<S: Send + Sync + 'static> ServerHandler for Registry<S> {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("hermes-dsh-bridge", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.iter().map(|tool| tool.listing.clone()).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        Ok(call::serve(&context, self.call(&request.name, request.arguments.unwrap_or_default()))
            .await
            .into())
    }
}

#[cfg(test)]
mod tests {
    use bridge_api::tools::ToolRequest;
    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};
    use serde_json::{Value, json};

    use super::*;
    use crate::tool::Effect;

    #[derive(Serialize, Deserialize, JsonSchema)]
    struct Divide {
        by: u8,
    }

    impl ToolRequest for Divide {
        const NAME: &str = "divide";
        type Reply = Value;
    }

    async fn divide(state: Arc<u8>, Divide { by }: Divide) -> Result<Value, Failure> {
        match by {
            7 => Err(Failure::new(ErrorCode::Busy, "uneven", by, "it leaves a rest", "try 2")),
            _ => Ok(json!({"share": *state / by})),
        }
    }

    /// Whether `isError` is set, and the reply.
    async fn call(effect: Effect, name: &str, arguments: Value) -> (bool, Value) {
        let tools = vec![Tool::new(effect, divide, "")];
        let registry = Registry { state: Arc::new(12), times: CallTimes::default(), tools };
        let result = json!(registry.call(name, serde_json::from_value(arguments).unwrap()).await);
        (
            result["isError"] == true,
            serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap(),
        )
    }

    #[tokio::test]
    async fn only_a_malformed_call_is_an_error() {
        for (effect, name, arguments, is_error, code) in [
            (Effect::Acts, "divide", json!({"by": 7}), false, "busy"),
            (Effect::Acts, "divide", json!({"by": 0}), false, "internal"),
            (Effect::Acts, "divide", json!({"by": 2, "dry": true}), true, "unknown-argument"),
            (Effect::Acts, "divide", json!({"by": 256}), true, "invalid-argument"),
            (Effect::Reads, "divide", json!({}), true, "missing-argument"),
            (Effect::Reads, "divine", json!({}), true, "unknown-tool"),
        ] {
            let (flag, reply) = call(effect, name, arguments).await;
            assert_eq!((flag, &reply["code"]), (is_error, &json!(code)), "{reply}");
        }
    }

    #[tokio::test]
    async fn a_reading_tool_lists_what_it_ignored() {
        let reply = call(Effect::Reads, "divide", json!({"by": "2", "dry": true, "absent": null})).await;
        assert_eq!(reply, (false, json!({"share": 6, "ignored": ["dry"]})));
    }
}
