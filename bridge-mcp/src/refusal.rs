//! Why an HTTP request does not reach a tool.

use bridge_api::Failure;
use http::StatusCode;

/// A failure, and the HTTP status that it is sent with.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    pub(crate) failure: Failure,
}
