//! Tools for tiers and presets.

use std::sync::Arc;

use bridge_api::{
    ErrorCode, Failure, Policy,
    tools::{
        PolicyGet, PresetGet, PresetGetReply, PresetList, PresetListReply, PresetScope, PresetSet,
        PresetSetReply, SetPolicy, SetPolicyReply,
    },
};
use bridge_tasks::with_harness_timeout;

use super::history;
use crate::{
    Bridge,
    tool::{
        Effect::{Acts, Reads},
        Tool,
    },
};

pub(super) fn tools() -> Vec<Tool<Bridge>> {
    vec![
        Tool::new(Reads, policy_get, "The sandbox tier of a session, or of new tasks."),
        Tool::new(Acts, set_policy, "Changes a session's sandbox tier. Ask the user before widening it."),
        Tool::new(Reads, preset_list, "Harness's agent presets."),
        Tool::new(Reads, preset_get, "The preset of a session, or of new tasks."),
        Tool::new(Acts, preset_set, "Sets the preset of new tasks, or of a blank session."),
    ]
}

async fn policy_get(bridge: Arc<Bridge>, request: PolicyGet) -> Result<Policy, Failure> {
    bridge.tasks.policies.policy(request.session_id).await
}

async fn set_policy(bridge: Arc<Bridge>, request: SetPolicy) -> Result<SetPolicyReply, Failure> {
    let SetPolicy { session_id, mode } = request;
    bridge.tasks.policies.set_policy(session_id.clone(), mode).await?;
    history::expect_latest_events(&bridge, &session_id).await;
    Ok(SetPolicyReply { ok: true, session_id, sandbox_mode: mode })
}

async fn preset_list(bridge: Arc<Bridge>, _: PresetList) -> Result<PresetListReply, Failure> {
    let presets = bridge.tasks.policies.presets().await?;
    Ok(PresetListReply { default: presets.default, presets: presets.presets })
}

async fn preset_get(bridge: Arc<Bridge>, request: PresetGet) -> Result<PresetGetReply, Failure> {
    let (preset, source) = if let Some(session) = request.session_id {
        (with_harness_timeout(bridge.harness.inspect(&session)).await?.preset, "session")
    } else if let Some((preset, source)) = bridge.tasks.policies.own_preset().await? {
        (Some(preset), source)
    } else {
        (Some(bridge.tasks.policies.presets().await?.default), "harness")
    };
    Ok(PresetGetReply { preset, source: source.into() })
}

async fn preset_set(bridge: Arc<Bridge>, request: PresetSet) -> Result<PresetSetReply, Failure> {
    let scope = if request.session_id.is_some() { PresetScope::Session } else { PresetScope::NewDefault };
    if request.scope.is_some_and(|given| given != scope) {
        let why = "the scope session needs a sessionId, and new-default takes none";
        return Err(Failure::new(
            ErrorCode::InvalidArgument,
            "invalid argument",
            "scope",
            why,
            "correct one of them",
        ));
    }
    bridge.tasks.policies.set_preset(request.preset_id.clone(), request.session_id.as_ref()).await?;
    Ok(PresetSetReply { ok: true, scope, preset: request.preset_id })
}
