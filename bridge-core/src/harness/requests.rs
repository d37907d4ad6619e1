//! The approvals and questions that agents wait for.

use async_trait::async_trait;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use super::Result;
use crate::SessionId;

/// Announces approvals and questions, and takes their answers.
#[async_trait]
pub trait Requests: Send + Sync {
    /// The approvals and questions of all sessions. The stream lasts over reconnects and restarts, and
    /// first gives those that are pending.
    fn requests(&self) -> BoxStream<'static, RequestEvent>;

    /// Answers a request. Success means only that Harness took the answer: another client may have been
    /// first, which the session's events tell.
    async fn answer(&self, request_id: &str, answer: &Answer) -> Result<()>;
}

/// A change in what agents wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RequestEvent {
    /// An agent waits for an answer. After a reconnect, a request that is still pending is opened again
    /// under the same id.
    Opened(Request),
    /// The request with this id was answered by another client, or its turn was cancelled.
    Closed(String),
    /// The connection was lost. Requests that are not opened again after this are gone.
    Reset,
}

/// Something that blocks an agent until it is answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The id to answer. It is not the id of the `approval/asked` event.
    pub id: String,
    /// The session that asks.
    pub session: SessionId,
    /// What it asks.
    pub ask: Ask,
}

/// What a [`Request`] asks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ask {
    /// Permission to run one tool call.
    Approval {
        /// The tool.
        tool_name: String,
        /// Joins it to the call in the session's events.
        call_id: Option<String>,
        /// The agent's reason, in Harness's words.
        reason: Option<String>,
    },
    /// Answers from the user.
    Questions(Vec<Question>),
}

/// One question of the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    /// What its answer must name.
    pub id: String,
    /// Its text.
    pub question: String,
    /// A short heading.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// Longer material that it is about, such as a plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The choices offered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<Choice>,
    /// Whether several may be chosen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub multi_select: bool,
}

/// A choice that a [`Question`] offers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// What an answer selects.
    pub label: String,
    /// What it means.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Run this one call.
    AllowOnce,
    /// Do not run it.
    Reject,
    /// Replies to the questions.
    Replies(Vec<Reply>),
    /// No reply to the questions will come; the agent is told this reason.
    Decline(String),
}

/// The reply to one [`Question`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline, description = "")]
pub struct Reply {
    /// The question's id.
    pub id: String,
    /// Labels of the chosen options.
    #[serde(default)]
    pub selected: Vec<String>,
    /// Free text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custom: Option<String>,
}
