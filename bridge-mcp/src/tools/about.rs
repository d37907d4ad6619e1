//! Tools about the bridge itself.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bridge_api::{
    Failure,
    tools::{ConfigGet, Echo, SandboxPolicy, ServerStatus, StatusGet},
};
use bridge_core::harness::HarnessState;
use serde_json::Value;

use crate::{
    Bridge,
    tool::{Effect::Reads, Tool},
};

/// The status must answer even if Harness hangs.
const DEFAULTS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn tools() -> Vec<Tool<Bridge>> {
    vec![
        Tool::new(Reads, echo, "Gives text back, to check the connection."),
        Tool::new(Reads, status_get, "Whether Harness is ready, the defaults, and the load."),
        Tool::new(Reads, config_get, "The bridge's settings, with secrets hidden."),
    ]
}

async fn echo(_: Arc<Bridge>, request: Echo) -> Result<Echo, Failure> {
    Ok(request)
}

async fn status_get(bridge: Arc<Bridge>, _: StatusGet) -> Result<ServerStatus, Failure> {
    let harness = bridge.harness.status();
    let (mut models, mut presets) = (None, None);
    if harness.state == HarnessState::Ready {
        let defaults = async { tokio::join!(bridge.harness.models(), bridge.harness.presets()) };
        if let Ok(found) = tokio::time::timeout(DEFAULTS_TIMEOUT, defaults).await {
            (models, presets) = (found.0.ok(), found.1.ok());
        }
    }
    // Harness lists only the models of providers that have a key.
    let providers: Option<BTreeSet<_>> =
        models.as_ref().map(|models| models.available.iter().map(|id| id.provider.clone()).collect());
    let own_preset = bridge.tasks.policies.own_preset().await?.map(|(preset, _)| preset);
    let (load, settings) = (bridge.tasks.reader.load(), &bridge.tasks.settings);
    let choose = |models| {
        bridge_tasks::choose_model(models, settings.provider.as_deref(), settings.model.as_deref()).ok()
    };
    let (provider, model) = match models.as_ref().and_then(choose) {
        Some(chosen) => (Some(chosen.provider), Some(chosen.model)),
        None => (settings.provider.clone(), settings.model.clone()),
    };
    Ok(ServerStatus {
        version: env!("CARGO_PKG_VERSION").into(),
        uptime_sec: bridge.started.elapsed().as_secs(),
        provider,
        model,
        preset: own_preset.or(presets.map(|presets| presets.default)),
        has_api_key: providers.as_ref().map(|providers| !providers.is_empty()),
        providers,
        agents_live: load.agents_live,
        queue_active: load.queue_active,
        unapplied_worktrees: bridge.tasks.reader.unapplied_worktrees().await?,
        sandbox_policy: SandboxPolicy {
            default_mode: settings.default_sandbox,
            bridge: settings.approvals,
            pending_approvals: bridge.tasks.answers.pending().len(),
        },
        harness: harness.into(),
    })
}

async fn config_get(bridge: Arc<Bridge>, _: ConfigGet) -> Result<Value, Failure> {
    Ok(bridge.shown_settings.clone())
}
