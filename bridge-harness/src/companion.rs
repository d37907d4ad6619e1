//! The bridge's plugin: its files, the check that Harness has it, and its list of tools.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use bridge_core::{Failure, HarnessError, SessionId, harness::Result};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use crate::{
    connection::{Api, Connection},
    state_dir, wire,
};

pub(crate) const SOURCE: &str = include_str!("companion.mjs");
const TOOL_NAMES: &str = "bridge.toolNames";

/// The names of each preset's tools. Locked while they are fetched, so that two callers make one session.
pub(crate) type ToolNames = tokio::sync::Mutex<HashMap<String, Vec<String>>>;

/// Where [`write_patch`] puts the patch.
pub fn patch_file(state_dir: &Path) -> PathBuf {
    state_dir.join("patch.yml")
}

/// The shell command that starts a Harness which can be attached to.
pub fn start_command(state_dir: &Path) -> String {
    let patch = patch_file(state_dir).display().to_string();
    format!("dsh web --patch {}", shlex::try_quote(&patch).unwrap_or_default())
}

/// Writes the plugin and the patch that loads it into the state folder, and returns the patch.
pub fn write_patch(state_dir: &Path) -> std::result::Result<PathBuf, Failure> {
    let dir = state_dir::create(state_dir)?;
    for (file, content) in [(plugin_file(&dir), SOURCE), (patch_file(&dir), &patch(&dir))] {
        // A running Harness has loaded these, and each attempt to attach comes here.
        if !fs::read(&file).is_ok_and(|old| old == content.as_bytes()) {
            state_dir::write(&file, content.as_bytes())?;
        }
    }
    Ok(patch_file(&dir))
}

fn plugin_file(state_dir: &Path) -> PathBuf {
    state_dir.join("companion.mjs")
}

/// The text of the patch. JSON is YAML, and quotes any path.
pub(crate) fn patch(state_dir: &Path) -> String {
    // A patch outranks the user's settings, so a plain `enabled: false` would override their choice. Harness
    // evaluates this instead, on the entry as their settings and patches have left it.
    let unless_enabled =
        json!({"__jsExpr": "ctx[Symbol.for('cordis.entry')].options.config?.enabled !== true"});
    let entries = json!([
        // The plugin loads the controller that is held back here.
        {"id": "workspace-controller", "disabled": true},
        // It runs `git add` unconfined around each turn, and so whatever the agent has put in `.git/config`.
        {"id": "workspace-changes", "disabled": true},
        // By default it sends the session's raw log along with each request to the model.
        {"id": "session-log-deepseek", "disabled": unless_enabled},
        {"insert": [{"id": "bridge-companion", "name": plugin_file(state_dir).to_string_lossy()}]},
    ]);
    entries.to_string()
}

/// Whether Harness runs the plugin. Each login asks, and no connection is made without it.
pub(crate) async fn is_loaded(api: &Api) -> Result<bool> {
    match api.call::<IgnoredAny>(TOOL_NAMES, &json!({"request": {"sessionId": ""}})).await {
        Err(error) if wire::has_code(&error, wire::UNKNOWN_METHOD) => Ok(false),
        reply => reply.map(|_| true),
    }
}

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
