//! Harness's version, and all that differs in 0.1.x.

use bridge_core::{SessionId, harness::Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    connection::{Api, Connection},
    follow, wire,
};

pub(crate) enum Version {
    /// 0.1.x, which does not tell its version.
    Early,
    Current(Option<String>),
}

impl Version {
    pub async fn detect(api: &Api) -> Result<Self> {
        #[derive(Deserialize)]
        struct Bundle {
            name: String,
            version: Option<String>,
        }
        match api.call::<Vec<Bundle>>("pluginManager/listBundles", &json!({})).await {
            Ok(bundles) => {
                let base = bundles.into_iter().find(|bundle| bundle.name == "@deepseek-ai/dsh-base");
                Ok(Self::Current(base.and_then(|bundle| bundle.version)))
            }
            Err(error) if wire::has_code(&error, wire::UNKNOWN_METHOD) => Ok(Self::Early),
            Err(bridge_core::HarnessError::Refused { .. }) => Ok(Self::Current(None)),
            Err(error) => Err(error),
        }
    }

    pub fn name(&self) -> Option<String> {
        match self {
            Self::Early => Some("0.1.x".into()),
            Self::Current(name) => name.clone(),
        }
    }

    pub fn lists_jobs(&self) -> bool {
        matches!(self, Self::Current(_))
    }
}

/// The arguments of `commands/execute`. 0.1.2, known by its log format, has another name for the third.
pub(crate) async fn command_args(connection: &Connection, session: &SessionId, line: &str) -> Result<Value> {
    let oldest =
        matches!(connection.version, Version::Early) && follow::log_format(connection, session).await? == 0;
    let attachments = if oldest { "images" } else { "submittedAttachments" };
    Ok(json!({"agentId": session, "line": line, attachments: []}))
}
