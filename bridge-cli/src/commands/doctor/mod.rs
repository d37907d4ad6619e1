//! `doctor`: checks the whole chain, and starts nothing.

mod checks;
mod finding;

use bridge_api::{
    Failure,
    tools::{Paging, SessionList, StatusGet},
};
use serde::Serialize;

use self::{
    checks::Server,
    finding::{Fault, Finding},
};
use crate::{
    client::Client,
    exit::{self, CommandResult},
    layout::plain,
    output::Output,
    settings::Config,
};

#[derive(Serialize)]
struct Diagnosis {
    ok: bool,
    checks: Vec<CheckRow>,
}

#[derive(Serialize)]
struct CheckRow {
    check: &'static str,
    result: CheckResult,
    detail: String,
}

#[derive(PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum CheckResult {
    Ok,
    Warning,
    Failed,
}

pub async fn execute(config: Result<Config, Failure>, output: Output) -> CommandResult {
    let findings = match config {
        Ok(config) => examine(&config).await,
        Err(failure) => vec![("settings", Err(failure.into()))],
    };
    let row = |(check, finding)| match finding {
        Ok(detail) => CheckRow { check, result: CheckResult::Ok, detail },
        Err(Fault::Warning(detail)) => CheckRow { check, result: CheckResult::Warning, detail },
        Err(Fault::Failure(detail)) => CheckRow { check, result: CheckResult::Failed, detail },
    };
    let checks: Vec<_> = findings.into_iter().map(row).collect();
    let ok = checks.iter().all(|row| row.result != CheckResult::Failed);
    output.show(&Diagnosis { ok, checks }, |diagnosis| {
        let line = |row: &CheckRow| format!("{:<8} {:<9} {}\n", plain(&row.result), row.check, row.detail);
        diagnosis.checks.iter().map(line).collect()
    });
    Ok(exit::success_if(ok))
}

async fn examine(config: &Config) -> Vec<(&'static str, Finding)> {
    let client = Client::of_running(config).await;
    let (mut status, mut listing) = (None, None);
    if let Some(client) = &client {
        status = client.call(StatusGet {}).await.ok();
        let paging = Paging { offset: None, limit: Some(1) };
        listing = client.call(SessionList { paging, ..SessionList::default() }).await.ok();
    }
    let launch = config.launch();
    let (harness, home) = match (&status, &config.settings.harness.url) {
        (Some(status), _) => (checks::running_harness(&status.harness), launch.last_home()),
        (None, Some(link)) => (checks::attached_harness(config, link).await, launch.home),
        (None, None) => {
            let choice = launch.choose().await.map_err(Failure::from);
            let home = choice.as_ref().map_or(launch.last_home(), |choice| choice.home.clone());
            (checks::chosen_harness(choice), home)
        }
    };
    let server = if client.is_some() { Server::Running } else { Server::Stopped };
    vec![
        ("settings", checks::settings(config)),
        ("port", checks::port(config, server).await),
        ("token", checks::token(config)),
        ("harness", harness),
        ("api-key", checks::api_key(config, &home, status.as_ref())),
        ("sandbox", checks::sandbox(config).await),
        ("git", checks::git()),
        ("worktrees", checks::worktrees(status.as_ref())),
        ("sessions", checks::sessions(config, listing.as_ref())),
        ("hermes", checks::hermes(config, server)),
    ]
}
