//! `ui`: the link to Harness's Web UI. Whoever has it controls Harness, so no tool gives it out.

use std::{fs, io, time::Duration};

use bridge_core::Failure;
use serde::Deserialize;
use serde_json::json;

use super::{Outcome, exit_code};
use crate::{
    client::Client,
    failure,
    output::{self, Output, plain},
    settings::{Config, Link},
};

const POLL: Duration = Duration::from_millis(50);

#[derive(Deserialize)]
struct Managed {
    link: String,
}

pub async fn execute(config: &Config, output: Output) -> Outcome {
    until_ready(&Client::starting(config).await?).await?;
    let link = if let Some(Link(url)) = &config.settings.harness.url {
        url.to_string()
    } else {
        let record = config.state_dir().join("harness/process.json");
        let read = || io::Result::Ok(serde_json::from_slice::<Managed>(&fs::read(&record)?)?);
        read().map_err(failure::file("cannot read Harness's link", &record))?.link
    };
    output.show(&json!({"url": link}), |_| link.clone());
    Ok(exit_code(true))
}

async fn until_ready(client: &Client<'_>) -> Result<(), Failure> {
    let mut told = false;
    loop {
        let harness = client.call("status_get", json!({})).await?["harness"].take();
        match harness["state"].as_str() {
            Some("ready") => return Ok(()),
            Some("down") => {
                let (why, fix) = (plain(&harness["error"]), "see `hermes-dsh-bridge status`");
                return Err(Failure::new("harness-down", "no Web UI", "Harness is down", why, fix));
            }
            Some("installing") if !told => {
                output::note(super::INSTALLING);
                told = true;
            }
            _ => tokio::time::sleep(POLL).await,
        }
    }
}
