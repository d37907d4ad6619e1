//! The table of tools, and the one path that every call takes.

use std::{panic::AssertUnwindSafe, sync::Arc};

use bridge_core::{ErrorCode, Failure};
use futures::{FutureExt, future::BoxFuture};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        self, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        JsonObject, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
        ToolAnnotations,
    },
    service::RequestContext,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    arguments, call,
    metrics::CallTimes,
    reply::{self, Reply},
    schema,
};

type Handler<S> = dyn Fn(Arc<S>, Value) -> serde_json::Result<BoxFuture<'static, Reply>> + Send + Sync;

/// What a call does to the world.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Nothing. An unknown argument is listed in `ignored`.
    Reads,
    /// Something, so an unknown argument is refused: it may have been meant as a restriction.
    Acts,
}

/// A tool whose handler works on an `S`.
pub(crate) struct Tool<S> {
    name: &'static str,
    pub(crate) listing: model::Tool,
    effect: Effect,
    handler: Box<Handler<S>>,
}

impl<S> Tool<S> {
    /// The doc comments on the fields of `A` are what the model reads about the arguments.
    pub(crate) fn new<A, R, F>(
        name: &'static str,
        effect: Effect,
        handler: impl Fn(Arc<S>, A) -> F + Send + Sync + 'static,
        description: &'static str,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        R: Into<Reply>,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        let mut listing = model::Tool::new(name, description, schema::of::<A>());
        listing.annotations = (effect == Effect::Reads).then(|| ToolAnnotations::new().read_only(true));
        let handler = move |state, arguments| {
            let outcome = handler(state, serde_json::from_value(arguments)?);
            Ok(outcome
                .map(|outcome| outcome.map_or_else(|failure| json!(failure).into(), Into::into))
                .boxed())
        };
        Self { name, listing, effect, handler: Box::new(handler) }
    }

    /// `Err` is a malformed call. A handler's own failure is an ordinary reply.
    async fn call(&self, state: Arc<S>, mut arguments: JsonObject) -> Result<Reply, Failure> {
        let (name, schema) = (&*self.listing.name, &*self.listing.input_schema);
        let ignored = match self.effect {
            Effect::Reads => arguments::remove_unknown(&mut arguments, schema),
            Effect::Acts => Vec::new(),
        };
        arguments::conform(&mut arguments, schema, "")?;
        let running = (self.handler)(state, arguments.into()).map_err(|error| {
            Failure::new(
                ErrorCode::InvalidArgument,
                "invalid arguments",
                name,
                error,
                "see the tool's schema",
            )
        })?;
        // Without a reply, Hermes would hang for its whole timeout.
        let reply = AssertUnwindSafe(running).catch_unwind().await;
        let reply = reply.unwrap_or_else(|_| json!(internal_error(name, "it panicked")).into());
        Ok(if ignored.is_empty() { reply } else { reply.with(json!({"ignored": ignored})) })
    }
}

fn internal_error(tool: &str, why: &str) -> Failure {
    Failure::new(ErrorCode::Internal, "tool failed", tool, why, "report this bug with the bridge's log")
}

/// The tools, and the state that they work on.
pub(crate) struct Registry<S> {
    pub(crate) state: Arc<S>,
    pub(crate) tools: Vec<Tool<S>>,
    pub(crate) times: CallTimes,
}

impl<S> Registry<S> {
    fn find(&self, name: &str) -> Result<&Tool<S>, Failure> {
        self.tools.iter().find(|tool| tool.listing.name == name).ok_or_else(|| {
            let nearest = arguments::nearest(name, self.tools.iter().map(|tool| &*tool.listing.name));
            let fix = format!("the nearest is {}", nearest.unwrap_or_default());
            Failure::new(ErrorCode::UnknownTool, "unknown tool", name, "the bridge has no such tool", fix)
        })
    }

    async fn call(&self, name: &str, arguments: JsonObject) -> CallToolResult {
        let content = |reply: Reply| vec![ContentBlock::text(reply::render(reply))];
        let timed = async {
            let (tool, start) = (self.find(name)?, std::time::Instant::now());
            tool.call(self.state.clone(), arguments)
                .await
                .inspect(|_| self.times.note(tool.name, start.elapsed()))
        };
        match timed.await {
            Ok(reply) => CallToolResult::success(content(reply)),
            Err(malformed) => CallToolResult::error(content(json!(malformed).into())),
        }
    }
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
    use super::*;

    #[derive(serde::Deserialize, JsonSchema)]
    struct Divide {
        by: u8,
    }

    async fn divide(state: Arc<u8>, Divide { by }: Divide) -> Result<Value, Failure> {
        match by {
            7 => Err(Failure::new(ErrorCode::Busy, "uneven", by, "it leaves a rest", "try 2")),
            _ => Ok(json!({"share": *state / by})),
        }
    }

    /// Whether `isError` is set, and the reply.
    async fn call(name: &str, arguments: Value) -> (bool, Value) {
        let tools =
            vec![Tool::new("read", Effect::Reads, divide, ""), Tool::new("act", Effect::Acts, divide, "")];
        let registry = Registry { state: Arc::new(12), times: CallTimes::default(), tools };
        let result = json!(registry.call(name, serde_json::from_value(arguments).unwrap()).await);
        (
            result["isError"] == true,
            serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap(),
        )
    }

    #[tokio::test]
    async fn only_a_malformed_call_is_an_error() {
        for (name, arguments, is_error, code) in [
            ("act", json!({"by": 7}), false, "busy"),
            ("act", json!({"by": 0}), false, "internal"),
            ("act", json!({"by": 2, "dry": true}), true, "unknown-argument"),
            ("act", json!({"by": 256}), true, "invalid-argument"),
            ("read", json!({}), true, "missing-argument"),
            ("reed", json!({}), true, "unknown-tool"),
        ] {
            let (flag, reply) = call(name, arguments).await;
            assert_eq!((flag, &reply["code"]), (is_error, &json!(code)), "{reply}");
        }
    }

    #[tokio::test]
    async fn a_reading_tool_lists_what_it_ignored() {
        let reply = call("read", json!({"by": "2", "dry": true, "absent": null})).await;
        assert_eq!(reply, (false, json!({"share": 6, "ignored": ["dry"]})));
    }
}
