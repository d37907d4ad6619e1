//! `ui`: the link to Harness's Web UI. Whoever has it controls Harness, so no tool gives it out.

use std::process::ExitCode;

use bridge_api::{ErrorCode, Failure};
use bridge_core::harness::HarnessState;
use serde_json::json;

use crate::{
    client::Client,
    exit::CommandResult,
    output::Output,
    settings::{Config, SecretUrl},
};

pub async fn execute(config: &Config, output: Output) -> CommandResult {
    let harness = Client::starting(config).await?.settled_status().await?.harness;
    let link = match &config.settings.harness.url {
        _ if harness.state != HarnessState::Ready => None,
        Some(SecretUrl(url)) => Some(url.to_string()),
        None => bridge_harness::stored_link(&config.harness_state_dir()),
    };
    let link = link.ok_or_else(|| {
        let why = harness.error.as_deref().unwrap_or("it has just stopped");
        Failure::new(
            ErrorCode::HarnessDown,
            "no Web UI",
            "Harness is down",
            why,
            "see `hermes-dsh-bridge status`",
        )
    })?;
    output.show(&json!({"url": link}), |_| link.clone());
    Ok(ExitCode::SUCCESS)
}
