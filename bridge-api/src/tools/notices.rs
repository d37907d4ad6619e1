//! What the server may add to the reply of any tool.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// Fields about the call itself, which stand beside those of the tool's own reply.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Notices {
    /// The arguments that a reading tool does not have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
    /// Why the call returned at once although it was asked to wait.
    pub not_waited: Option<String>,
}
