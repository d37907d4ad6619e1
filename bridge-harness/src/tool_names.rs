//! The names of each preset's tools, which only a loaded session can tell.

use std::{collections::HashMap, path::Path};

use bridge_core::{HarnessError, SessionId, harness::Result};
use serde::Deserialize;
use serde_json::json;

use crate::{connection::Connection, state_dir};

const TOOL_NAMES: &str = "bridge.toolNames";

/// The names of each preset's tools. Locked while they are fetched, so that two callers make one session.
pub(crate) type ToolNames = tokio::sync::Mutex<HashMap<String, Vec<String>>>;

pub(crate) async fn tool_names(it: &Connection, dir: &Path, preset: &str) -> Result<Vec<String>> {
    let mut known = it.tool_names.lock().await;
    if let Some(names) = known.get(preset) {
        return Ok(names.clone());
    }
    let session = blank_session(it, dir, preset).await?;
    let names: Vec<String> = it.api.call(TOOL_NAMES, &json!({"request": {"sessionId": session}})).await?;
    known.insert(preset.to_owned(), names.clone());
    Ok(names)
}

/// Harness stores even a blank session, so the same one serves after every restart if it can.
async fn blank_session(it: &Connection, dir: &Path, preset: &str) -> Result<SessionId> {
    let cwd = state_dir::create(&dir.join("cwd")).map_err(HarnessError::Unavailable)?;
    let create = async |request| it.api.call::<Created>("session/create", &json!({"request": request})).await;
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
