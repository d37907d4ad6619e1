//! Tools that ask or change Harness itself: the agent's tools, and how its Web UI shows a session.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use bridge_api::{
    ErrorCode, Failure,
    tools::{AgentTools, AttachReply, AttachSession, HarnessListTools, RenameReply, RenameSession},
};
use bridge_fs_jail::Folders;
use bridge_tasks::{jail_failure, with_harness_timeout};

use super::{history, user_files::in_jail};
use crate::{
    Bridge,
    tool::{
        Effect::{Acts, Reads},
        Tool,
    },
};

pub(super) fn tools() -> Vec<Tool<Bridge>> {
    vec![
        Tool::new(Reads, harness_list_tools, "The names of the tools that Harness's agent has."),
        Tool::new(Acts, rename_session, "Sets a session's title."),
        Tool::new(Acts, attach_session, "Files a session under its folder's workspace in Harness's Web UI."),
    ]
}

async fn harness_list_tools(bridge: Arc<Bridge>, request: HarnessListTools) -> Result<AgentTools, Failure> {
    let presets = bridge.tasks.policies.presets().await?;
    let preset = bridge_tasks::choose_preset(&presets, request.preset.as_deref())?;
    Ok(AgentTools {
        tools: with_harness_timeout(bridge.harness.tool_names(preset)).await?,
        preset: preset.into(),
    })
}

async fn rename_session(bridge: Arc<Bridge>, request: RenameSession) -> Result<RenameReply, Failure> {
    let title = with_harness_timeout(bridge.harness.rename(&request.session_id, &request.title)).await?;
    history::expect_latest_events(&bridge, &request.session_id).await;
    Ok(RenameReply { ok: true, session_id: request.session_id, title })
}

async fn attach_session(bridge: Arc<Bridge>, request: AttachSession) -> Result<AttachReply, Failure> {
    let AttachSession { session_id, path } = request;
    let cwd = with_harness_timeout(bridge.harness.inspect(&session_id)).await?.cwd;
    let workspace_path =
        in_jail(&bridge, move |jail| workspace_folder(jail.folders(), &cwd, path.as_deref())).await?;
    let workspace_id = with_harness_timeout(bridge.harness.attach(&session_id, &workspace_path)).await?;
    Ok(AttachReply { session_id, workspace_id, workspace_path, attached: true })
}

/// The real path of `wanted`, which must be the session's own folder, `cwd`.
fn workspace_folder(folders: &Folders, cwd: &Path, wanted: Option<&Path>) -> Result<PathBuf, Failure> {
    let folder = folders.task_folder(Some(wanted.unwrap_or(cwd))).map_err(jail_failure)?;
    // Harness would refuse too, but only after it had made the workspace.
    if folder != folders.resolve(cwd) {
        let why = format_args!("a session joins only the workspace of its own folder, {}", cwd.display());
        return Err(Failure::new(
            ErrorCode::WrongFolder,
            "cannot attach to",
            folder.display(),
            why,
            "leave path out",
        ));
    }
    Ok(folder)
}
