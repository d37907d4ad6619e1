//! `status`: how the server is doing, if one runs.

use serde_json::{Value, json};

use super::{Outcome, exit_code};
use crate::{
    client::Client,
    output::{self, Output, plain},
    settings::Config,
    state::StateDir,
};

pub async fn execute(config: &Config, output: Output) -> Outcome {
    let Some(client) = Client::of_running(config).await else {
        output.show(&json!({"running": false}), |_| "No server is running.".into());
        return Ok(exit_code(false));
    };
    let mut status = client.call("status_get", json!({})).await?;
    status["running"] = true.into();
    if let Some(record) = StateDir(config.state_dir()).record() {
        status["pid"] = record.pid.into();
        if let Some(url) = record.url {
            status["url"] = url.into();
        }
    }
    output.show(&status, describe);
    Ok(exit_code(true))
}

fn describe(status: &Value) -> String {
    let joined = |of: &Value, names: &[&str], separator| {
        names.iter().filter_map(|name| of.get(name)).map(plain).collect::<Vec<_>>().join(separator)
    };
    let (version, harness) = (plain(&status["version"]), &status["harness"]);
    output::fields(&[
        (
            "server",
            format!("running for {} s, version {version}, pid {}", status["uptimeSec"], status["pid"]),
        ),
        ("url", plain(&status["url"])),
        ("harness", joined(harness, &["state", "mode", "version"], ", ")),
        ("error", plain(&harness["error"])),
        ("warning", plain(&harness["warning"])),
        ("model", joined(status, &["provider", "model"], "/")),
        ("preset", plain(&status["preset"])),
        ("sandbox", plain(&status["sandboxPolicy"]["defaultMode"])),
        ("load", format!("{} unfinished tasks, {} agents", status["queueActive"], status["agentsLive"])),
    ])
}
