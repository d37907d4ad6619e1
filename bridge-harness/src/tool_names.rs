//! The names of each preset's tools, which only a loaded session can tell.

use std::{collections::HashMap, path::Path};

use bridge_core::{SessionId, harness::Result};
use serde::Deserialize;
use serde_json::json;

use crate::{api::Api, blocking::blocking, state_dir};

/// The names of each preset's tools. Locked while they are fetched, so that two callers make one session.
#[derive(Default)]
pub(crate) struct ToolNames(tokio::sync::Mutex<HashMap<String, Vec<String>>>);

impl ToolNames {
    pub async fn get(&self, api: &Api, state_dir: &Path, preset: &str) -> Result<Vec<String>> {
        let mut known = self.0.lock().await;
        if let Some(names) = known.get(preset) {
            return Ok(names.clone());
        }
        let session = blank_session(api, state_dir, preset).await?;
        let names: Vec<String> =
            api.call("bridge.toolNames", &json!({"request": {"sessionId": session}})).await?;
        known.insert(preset.to_owned(), names.clone());
        Ok(names)
    }
}

/// Harness stores even a blank session, so the same one serves after every restart if it can.
async fn blank_session(api: &Api, dir: &Path, preset: &str) -> Result<SessionId> {
    let cwd = dir.join("cwd");
    let cwd = blocking(move || state_dir::create(&cwd)).await?;
    let create = async |request| api.call::<Created>("session/create", &json!({"request": request})).await;
    let anonymous = json!({"cwd": cwd.to_string_lossy(), "agentPreset": preset});
    let mut named = anonymous.clone();
    named["sessionId"] = format!("session-bridge-tools-{preset}").into();
    match create(named).await {
        Ok(created) => Ok(created.session_id),
        Err(_) => Ok(create(anonymous).await?.session_id),
    }
}

/// The reply of `session/create`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Created {
    pub session_id: SessionId,
}
