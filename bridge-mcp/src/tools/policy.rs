//! Tools for tiers and presets.

use std::sync::Arc;

use bridge_core::{ErrorCode, Failure, SandboxMode, SessionId};
use bridge_tasks::promptly;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Bridge, NoArguments, Tool, sessions::expect_all_of};
use crate::registry::Effect::{Acts, Reads};

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new("policy_get", Reads, policy_get, "The sandbox tier of a session, or of new tasks."),
        Tool::new(
            "set_policy",
            Acts,
            set_policy,
            "Changes a session's sandbox tier. Ask the user before widening it.",
        ),
        Tool::new("preset_list", Reads, preset_list, "Harness's agent presets."),
        Tool::new("preset_get", Reads, preset_get, "The preset of a session, or of new tasks."),
        Tool::new("preset_set", Acts, preset_set, "Sets the preset of new tasks, or of a blank session."),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct MaybeSession {
    session_id: Option<SessionId>,
}

async fn policy_get(bridge: Arc<Bridge>, call: MaybeSession) -> Result<Value, Failure> {
    Ok(json!(bridge.tasks.policy(call.session_id).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SetPolicy {
    session_id: SessionId,
    mode: SandboxMode,
}

async fn set_policy(
    bridge: Arc<Bridge>,
    SetPolicy { session_id, mode }: SetPolicy,
) -> Result<Value, Failure> {
    bridge.tasks.set_policy(session_id.clone(), mode).await?;
    expect_all_of(&bridge, &session_id).await;
    Ok(json!({"ok": true, "sessionId": session_id, "sandboxMode": mode}))
}

async fn preset_list(bridge: Arc<Bridge>, _: NoArguments) -> Result<Value, Failure> {
    let presets = bridge.tasks.presets().await?;
    Ok(json!({"default": presets.default, "presets": presets.presets}))
}

async fn preset_get(bridge: Arc<Bridge>, call: MaybeSession) -> Result<Value, Failure> {
    let (preset, source) = match (call.session_id, bridge.tasks.own_preset()?) {
        (Some(session), _) => (promptly(bridge.harness.inspect(&session)).await?.preset, "session"),
        (None, Some((preset, source))) => (Some(preset), source),
        (None, None) => (Some(bridge.tasks.presets().await?.default), "harness"),
    };
    Ok(json!({"preset": preset, "source": source}))
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Scope {
    NewDefault,
    Session,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PresetSet {
    preset_id: String,
    scope: Option<Scope>,
    session_id: Option<SessionId>,
}

async fn preset_set(bridge: Arc<Bridge>, call: PresetSet) -> Result<Value, Failure> {
    let scope = if call.session_id.is_some() { Scope::Session } else { Scope::NewDefault };
    if call.scope.is_some_and(|given| given != scope) {
        let (why, fix) =
            ("the scope session needs a sessionId, and new-default takes none", "correct one of them");
        return Err(Failure::new(ErrorCode::InvalidArgument, "invalid argument", "scope", why, fix));
    }
    bridge.tasks.set_preset(call.preset_id.clone(), call.session_id.as_ref()).await?;
    Ok(json!({"ok": true, "scope": scope, "preset": call.preset_id}))
}
