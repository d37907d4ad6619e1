//! The companion plugin: its files, its calls, and what can be done without it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use bridge_core::{Failure, HarnessError, SessionId, harness::Result};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use crate::{agents, connection::Connection, follow, state_dir, wire};

pub(crate) const SOURCE: &str = include_str!("companion.mjs");
/// How many sessions are read in search of a model request.
const SESSIONS_TRIED: usize = 5;

/// The names of each preset's tools. Locked while they are fetched, so that two callers make one session.
pub(crate) type ToolNames = tokio::sync::Mutex<HashMap<String, Vec<String>>>;

/// Writes the plugin and the patch that loads it, and returns the patch.
pub(crate) fn write_patch(dir: &Path) -> std::result::Result<PathBuf, Failure> {
    let dir = state_dir::create(dir)?;
    let (patch, plugin) = (dir.join("patch.yml"), dir.join("companion.mjs"));
    state_dir::write(&plugin, SOURCE.as_bytes())?;
    // JSON is YAML, and quotes any path. The plugin loads the controller that is held back here.
    let entries = json!([
        {"id": "workspace-controller", "disabled": true},
        // It runs `git add` unconfined around each turn, and so whatever the agent has put in `.git/config`.
        {"id": "workspace-changes", "disabled": true},
        {"insert": [{"id": "bridge-companion", "name": plugin.to_string_lossy()}]},
    ]);
    state_dir::write_json(&patch, &entries)?;
    Ok(patch)
}

/// The failure that says how to get the plugin, whose files it writes.
pub(crate) fn needed(dir: &Path, what: &str, value: impl std::fmt::Display, or: &str) -> HarnessError {
    let failure = write_patch(dir).map(|patch| {
        let fix = format!("{or}start Harness as `dsh web --patch {}`", patch.display());
        Failure::new("plugin-needed", what, value, "this Harness lacks the bridge's plugin for that", fix)
    });
    HarnessError::Unavailable(failure.unwrap_or_else(|failure| failure))
}

/// `None` if Harness has no plugin, and no session of that preset that has called the model.
pub(crate) async fn tool_names(it: &Connection, dir: &Path, preset: &str) -> Result<Option<Vec<String>>> {
    let mut known = it.tool_names.lock().await;
    if let Some(names) = known.get(preset) {
        return Ok(Some(names.clone()));
    }
    let ask = async |session: &str| -> Result<Option<Vec<String>>> {
        it.api.call("bridge.toolNames", &json!({"request": {"sessionId": session}})).await
    };
    let names = match ask("").await {
        Err(error) if wire::has_code(&error, wire::UNKNOWN_METHOD) => return last_offered(it, preset).await,
        Err(error) => return Err(error),
        Ok(_) => ask(blank_session(it, dir, preset).await?.as_str()).await?,
    };
    known.extend(names.clone().map(|names| (preset.to_owned(), names)));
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

/// The tools that the model was last offered in a session of that preset.
async fn last_offered(it: &Connection, preset: &str) -> Result<Option<Vec<String>>> {
    let mut rows = agents::list(&it.api).await?;
    rows.sort_by(|a, b| b.updated_at.total_cmp(&a.updated_at));
    let used = rows.into_iter().filter(|row| !row.blank && row.origin.is_none()).filter_map(|row| {
        let projections = row.projections.filter(|it| it.values.agent_preset.as_deref() == Some(preset))?;
        Some((row.session_id, projections.as_of_seq))
    });
    for (session, through) in used.take(SESSIONS_TRIED) {
        if let Some(names) = follow::offered_tools(it, &session, through).await? {
            return Ok(Some(names));
        }
    }
    Ok(None)
}

/// Returns the workspace's id, or `None` if this Harness needs the plugin for that.
pub(crate) async fn attach(it: &Connection, session: &SessionId, path: &str) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Opened {
        workspace: Workspace,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Workspace {
        workspace_id: String,
    }
    match it.api.call("bridge.attach", &json!({"request": {"sessionId": session, "path": path}})).await {
        Err(error) if wire::has_code(&error, wire::UNKNOWN_METHOD) => {}
        result => return result,
    }
    if !it.version.reopens_sessions() {
        return Ok(None);
    }
    let Opened { workspace } = it.api.call("workspace/create", &json!({"request": {"path": path}})).await?;
    let request = json!({"workspaceId": workspace.workspace_id, "sessionId": session});
    it.api.call::<IgnoredAny>("session/create", &json!({"request": request})).await?;
    Ok(Some(workspace.workspace_id))
}
