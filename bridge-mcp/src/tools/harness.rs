//! Tools that ask or change Harness itself: the agent's tools, and how its Web UI shows a session.

use std::{path::PathBuf, sync::Arc};

use bridge_core::{ErrorCode, Failure, SessionId};
use bridge_tasks::promptly;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Bridge, Tool, sessions::expect_all_of};
use crate::registry::Effect::{Acts, Reads};

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "harness_list_tools",
            Reads,
            list_tools,
            "The names of the tools that Harness's agent has.",
        ),
        Tool::new("rename_session", Acts, rename_session, "Sets a session's title."),
        Tool::new(
            "attach_session",
            Acts,
            attach_session,
            "Files a session under its folder's workspace in Harness's Web UI.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct ListTools {
    /// Default: that of new tasks.
    preset: Option<String>,
}

async fn list_tools(bridge: Arc<Bridge>, call: ListTools) -> Result<Value, Failure> {
    let presets = bridge.tasks.presets().await?;
    let preset = bridge_tasks::choose_preset(&presets, call.preset.as_deref())?;
    Ok(json!({"tools": promptly(bridge.harness.tool_names(preset)).await?, "preset": preset}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Rename {
    session_id: SessionId,
    title: String,
}

async fn rename_session(bridge: Arc<Bridge>, Rename { session_id, title }: Rename) -> Result<Value, Failure> {
    let title = promptly(bridge.harness.rename(&session_id, &title)).await?;
    expect_all_of(&bridge, &session_id).await;
    Ok(json!({"ok": true, "sessionId": session_id, "title": title}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Attach {
    session_id: SessionId,
    /// Default, and the only one that Harness takes: the session's folder.
    path: Option<PathBuf>,
}

async fn attach_session(bridge: Arc<Bridge>, Attach { session_id, path }: Attach) -> Result<Value, Failure> {
    let folders = bridge.tasks.folders();
    let cwd = promptly(bridge.harness.inspect(&session_id)).await?.cwd;
    let folder =
        (folders.task_folder(Some(path.as_ref().unwrap_or(&cwd)))).map_err(bridge_tasks::jail_failure)?;
    // Harness would refuse too, but only after it had made the workspace.
    if folder != folders.resolve(&cwd) {
        let why = format_args!("a session joins only the workspace of its own folder, {}", cwd.display());
        return Err(Failure::new(
            ErrorCode::WrongFolder,
            "cannot attach to",
            folder.display(),
            why,
            "leave path out",
        ));
    }
    let workspace = promptly(bridge.harness.attach(&session_id, &folder)).await?;
    Ok(json!({"sessionId": session_id, "workspaceId": workspace, "workspacePath": folder, "attached": true}))
}
