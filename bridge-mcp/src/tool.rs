//! One tool: its listing, and the path from a call's arguments to the text of its reply.

use std::{panic::AssertUnwindSafe, sync::Arc};

use bridge_api::{
    ErrorCode, Failure,
    tools::{Notices, ToolRequest},
};
use futures::{FutureExt, future::BoxFuture};
use rmcp::model::{self, JsonObject, ToolAnnotations};
use serde_json::Value;

use crate::{
    arguments, call,
    page::{self, Paged},
    reply::{self, NoticePlace},
    schema,
};

/// A handler at work. It gives the JSON of its reply.
type Running = BoxFuture<'static, Result<String, Failure>>;
type Handler<S> = dyn Fn(Arc<S>, Value) -> serde_json::Result<Running> + Send + Sync;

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
    pub(crate) name: &'static str,
    pub(crate) listing: model::Tool,
    effect: Effect,
    notice_place: NoticePlace,
    handler: Box<Handler<S>>,
}

impl<S> Tool<S> {
    /// The handler's request type gives the tool its name and its schema.
    pub(crate) fn new<R, F>(effect: Effect, handler: fn(Arc<S>, R) -> F, description: &'static str) -> Self
    where
        S: 'static,
        R: ToolRequest + 'static,
        F: Future<Output = Result<R::Reply, Failure>> + Send + 'static,
    {
        Self::with_serializer(effect, handler, description, |reply| reply::to_json(&reply))
    }

    /// A reading tool whose reply is a page of a list. Rows that do not fit are left for the next page.
    pub(crate) fn paged<R, F>(handler: fn(Arc<S>, R) -> F, description: &'static str) -> Self
    where
        S: 'static,
        R: ToolRequest<Reply: Paged> + 'static,
        F: Future<Output = Result<R::Reply, Failure>> + Send + 'static,
    {
        let tool = Self::with_serializer(Effect::Reads, handler, description, page::to_json);
        Self { notice_place: NoticePlace::BeforeRows, ..tool }
    }

    /// For a tool whose arguments another one describes.
    pub(crate) fn without_argument_descriptions(mut self) -> Self {
        let arguments = Arc::make_mut(&mut self.listing.input_schema)
            .get_mut("properties")
            .and_then(Value::as_object_mut);
        for argument in
            arguments.into_iter().flat_map(|all| all.values_mut()).filter_map(Value::as_object_mut)
        {
            argument.shift_remove("description");
        }
        self
    }

    fn with_serializer<R, F>(
        effect: Effect,
        handler: fn(Arc<S>, R) -> F,
        description: &'static str,
        to_json: fn(R::Reply) -> serde_json::Result<String>,
    ) -> Self
    where
        S: 'static,
        R: ToolRequest + 'static,
        F: Future<Output = Result<R::Reply, Failure>> + Send + 'static,
    {
        let mut listing = model::Tool::new(R::NAME, description, schema::of::<R>());
        listing.annotations = (effect == Effect::Reads).then(|| ToolAnnotations::new().read_only(true));
        let handler = move |state, arguments| {
            let reply = handler(state, serde_json::from_value(arguments)?);
            Ok(async move { to_json(reply.await?).map_err(|error| internal_error(R::NAME, error)) }.boxed())
        };
        Self { name: R::NAME, listing, effect, notice_place: NoticePlace::End, handler: Box::new(handler) }
    }

    /// The text of the reply. `Err` is a malformed call; a handler's own failure is an ordinary reply.
    pub(crate) async fn call(&self, state: Arc<S>, mut arguments: JsonObject) -> Result<String, Failure> {
        let schema = &*self.listing.input_schema;
        let ignored = match self.effect {
            Effect::Reads => arguments::remove_unknown(&mut arguments, schema),
            Effect::Acts => Vec::new(),
        };
        arguments::conform(&mut arguments, schema, "")?;
        let running = (self.handler)(state, arguments.into()).map_err(|error| {
            let fix = "see the tool's schema";
            Failure::new(ErrorCode::InvalidArgument, "invalid arguments", self.name, error, fix)
        })?;
        // Without a reply, Hermes would hang for its whole timeout.
        let result = AssertUnwindSafe(running).catch_unwind().await;
        let (json, place) = match result.unwrap_or_else(|_| Err(internal_error(self.name, "it panicked"))) {
            Ok(json) => (json, self.notice_place),
            Err(failure) => (reply::of_failure(&failure), NoticePlace::End),
        };
        let notices = Notices { ignored, not_waited: call::not_waited() };
        Ok(reply::bounded(reply::with_notices(json, &notices, place)))
    }
}

fn internal_error(tool: &str, why: impl std::fmt::Display) -> Failure {
    Failure::new(ErrorCode::Internal, "tool failed", tool, why, "report this bug with the bridge's log")
}
