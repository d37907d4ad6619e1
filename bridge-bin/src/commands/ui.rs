//! `ui`: the link to Harness's Web UI. Whoever has it controls Harness, so no tool gives it out.

use bridge_core::{ErrorCode, Failure};
use serde_json::json;

use super::{Outcome, exit_code};
use crate::{
    client::Client,
    output::Output,
    settings::{Config, Link},
};

pub async fn execute(config: &Config, output: Output) -> Outcome {
    let harness = Client::starting(config).await?.settled_status().await?["harness"].take();
    let link = match &config.settings.harness.url {
        _ if harness["state"] != "ready" => None,
        Some(Link(url)) => Some(url.to_string()),
        None => bridge_harness::stored_link(&config.harness_state_dir()),
    };
    let link = link.ok_or_else(|| {
        let why = harness["error"].as_str().unwrap_or("it has just stopped");
        Failure::new(
            ErrorCode::HarnessDown,
            "no Web UI",
            "Harness is down",
            why,
            "see `hermes-dsh-bridge status`",
        )
    })?;
    output.show(&json!({"url": link}), |_| link.clone());
    Ok(exit_code(true))
}
