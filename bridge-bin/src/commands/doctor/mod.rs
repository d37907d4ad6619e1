//! `doctor`: checks the whole chain, and starts nothing.

mod checks;

use bridge_core::Failure;
use serde_json::{Value, json};

use super::{Outcome, exit_code, serve::wiring};
use crate::{
    client::Client,
    output::{Output, items, plain},
    settings::Config,
};

/// What is in order, or the fault with its fix.
type Finding = Result<String, Fault>;

enum Fault {
    /// Tasks can run, but something will disappoint.
    Warning(String),
    Failure(String),
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure.error)
    }
}

pub async fn execute(config: Result<Config, Failure>, output: Output) -> Outcome {
    let findings = match &config {
        Ok(config) => examine(config).await,
        Err(failure) => vec![("settings", Err(failure.clone().into()))],
    };
    let row = |(name, finding): (&str, Finding)| match finding {
        Ok(detail) => json!({"check": name, "result": "ok", "detail": detail}),
        Err(Fault::Warning(detail)) => json!({"check": name, "result": "warning", "detail": detail}),
        Err(Fault::Failure(detail)) => json!({"check": name, "result": "failed", "detail": detail}),
    };
    let checks: Vec<_> = findings.into_iter().map(row).collect();
    let ok = checks.iter().all(|check| check["result"] != "failed");
    output.show(&json!({"ok": ok, "checks": checks}), |report| {
        let line = |check: &Value| {
            format!(
                "{:<8} {:<9} {}",
                plain(&check["result"]),
                plain(&check["check"]),
                plain(&check["detail"])
            )
        };
        items(&report["checks"]).iter().map(line).collect::<Vec<_>>().join("\n")
    });
    Ok(exit_code(ok))
}

async fn examine(config: &Config) -> Vec<(&'static str, Finding)> {
    let client = Client::of_running(config).await;
    let ask = async |tool| client.as_ref()?.call(tool, json!({"limit": 1})).await.ok();
    let (status, listing) = (ask("status_get").await, ask("session_list").await);
    let launch = wiring::launch(config);
    let (harness, home) = match (&status, &config.settings.harness.url) {
        (Some(status), _) => (checks::running_harness(&status["harness"]), launch.last_home()),
        (None, Some(link)) => (checks::attached_harness(config, link).await, launch.home),
        (None, None) => {
            let choice = launch.choose().await;
            let home = choice.as_ref().map_or(launch.last_home(), |choice| choice.home.clone());
            (checks::chosen_harness(choice), home)
        }
    };
    vec![
        ("settings", checks::settings(config)),
        ("port", checks::port(config, client.is_some()).await),
        ("token", checks::token(config)),
        ("harness", harness),
        ("api-key", checks::api_key(config, &home, status.as_ref())),
        ("sandbox", checks::sandbox(config).await),
        ("git", checks::git()),
        ("sessions", checks::sessions(config, listing.as_ref())),
        ("hermes", checks::hermes(config, client.is_some())),
    ]
}
