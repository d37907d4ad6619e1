//! Selecting a session's model without changing the user's default.
//!
//! `session/selectModel` also saves the choice as the default. The companion plugin has a call that does
//! not. Without the plugin, the default is read first and put back afterwards.

use std::{sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use bridge_core::{HarnessError, harness::Result};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::{supervisor::Handle, wire};

const NAMESPACE: &str = "agent-default-model";

/// Held for writing while the default may not be the user's.
pub(crate) type Lock = Arc<RwLock<()>>;

/// Waits until the default is the user's, and keeps it so.
pub(crate) async fn settled(lock: &Lock) -> RwLockReadGuard<'_, ()> {
    lock.read().await
}

pub(crate) async fn select(harness: &Handle, lock: &Lock, args: Value) -> Result<()> {
    match harness.call::<IgnoredAny>("bridge.selectModel", &args).await {
        Err(error) if wire::has_code(&error, wire::UNKNOWN_METHOD) => {}
        result => return result.map(drop),
    }
    let (harness, unsettled) = (harness.clone(), lock.clone().write_owned().await);
    // A task of its own, so that a caller who gives up cannot stop it half way.
    let task = tokio::spawn(async move {
        let _unsettled = unsettled;
        let own = users_own(&harness).await?;
        let selected = harness.call::<IgnoredAny>("session/selectModel", &args).await.map(drop);
        if matches!(selected, Ok(()) | Err(HarnessError::Disconnected(_))) {
            (|| restore(&harness, &own))
                .retry(ConstantBuilder::new().with_delay(Duration::from_millis(200)))
                .when(|error| matches!(error, HarnessError::Disconnected(_)))
                .await
                .inspect_err(|error| tracing::error!(%error, "Harness's default model may have changed"))?;
        }
        selected
    });
    task.await.map_err(|error| HarnessError::Disconnected(error.to_string()))?
}

/// Harness saves the choice after it has replied, but makes its edits in order, so this one comes last.
async fn restore(harness: &Handle, own: &Map<String, Value>) -> Result<()> {
    match harness.call::<IgnoredAny>("settings/replace", &json!({"ns": NAMESPACE, "section": own})).await {
        // A default that a patch pins refuses this write, as it did the first.
        Err(HarnessError::Refused { .. }) if users_own(harness).await? == *own => Ok(()),
        result => result.map(drop),
    }
}

/// What the user has set, which is empty if they use Harness's choice.
async fn users_own(harness: &Handle) -> Result<Map<String, Value>> {
    #[derive(Deserialize)]
    struct Settings {
        namespaces: Vec<Namespace>,
    }
    #[derive(Deserialize)]
    struct Namespace {
        ns: String,
        user: Option<Map<String, Value>>,
    }
    let Settings { namespaces } = harness.call("settings/describe", &json!({})).await?;
    Ok(namespaces.into_iter().find(|it| it.ns == NAMESPACE).and_then(|it| it.user).unwrap_or_default())
}
