//! Tools about the bridge itself.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bridge_core::{Failure, harness::HarnessState};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Bridge, NoArguments, Tool};
use crate::registry::Effect::Reads;

/// A Harness that hangs must not take the status with it.
const DEFAULTS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new("echo", Reads, echo, "Gives text back, to check the connection."),
        Tool::new(
            "status_get",
            Reads,
            status_get,
            "Whether Harness is ready (and if not, why), the default model and preset, and the load.",
        ),
        Tool::new("config_get", Reads, config_get, "The bridge's settings, with secrets hidden."),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Echo {
    text: String,
}

async fn echo(_: Arc<Bridge>, call: Echo) -> Result<Value, Failure> {
    Ok(json!({"text": call.text}))
}

async fn status_get(bridge: Arc<Bridge>, _: NoArguments) -> Result<Value, Failure> {
    let harness = bridge.harness.status();
    let (mut models, mut presets) = (None, None);
    if harness.state == HarnessState::Ready {
        let defaults = async { tokio::join!(bridge.harness.models(), bridge.harness.presets()) };
        if let Ok(found) = tokio::time::timeout(DEFAULTS_TIMEOUT, defaults).await {
            (models, presets) = (found.0.ok(), found.1.ok());
        }
    }
    // Harness lists only the models of providers that have a key.
    let providers =
        models.as_ref().map(|models| BTreeSet::from_iter(models.available.iter().map(|id| &id.provider)));
    let has_api_key = providers.as_ref().map(|providers| !providers.is_empty());
    let (load, settings) = (bridge.tasks.load(), bridge.tasks.settings());
    let choose = |models| {
        bridge_tasks::choose_model(models, settings.provider.as_deref(), settings.model.as_deref()).ok()
    };
    let (provider, model) = models.as_ref().and_then(choose).map(|id| (id.provider, id.model)).unzip();
    Ok(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "uptimeSec": bridge.started.elapsed().as_secs(),
        "provider": provider.or(settings.provider.clone()),
        "model": model.or(settings.model.clone()),
        "preset": bridge.tasks.own_preset()?.map(|(preset, _)| preset).or(presets.map(|presets| presets.default)),
        "hasApiKey": has_api_key,
        "providers": providers,
        "agentsLive": load.agents_live,
        "queueActive": load.queue_active,
        "sandboxPolicy": {
            "defaultMode": settings.default_sandbox,
            "bridge": settings.approvals,
            "pendingApprovals": bridge.tasks.pending().len(),
        },
        "harness": harness,
    }))
}

async fn config_get(bridge: Arc<Bridge>, _: NoArguments) -> Result<Value, Failure> {
    Ok(bridge.shown_settings.clone())
}
