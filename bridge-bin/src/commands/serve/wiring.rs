//! Turns the settings into the parts of the server.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use bridge_core::{ErrorCode, Failure, Harness};
use bridge_harness::{Connect, Launch};
use bridge_mcp::Bridge;
use bridge_sandbox::Sandboxes;
use bridge_sessions::History;
use bridge_tasks::Tasks;

use crate::{
    env_file,
    settings::{Config, Link},
    state::StateDir,
};

/// A shorter secret could be part of an unrelated value by chance.
const MIN_EMBEDDED_SECRET: usize = 16;

pub fn launch(config: &Config) -> Launch {
    let harness = &config.settings.harness;
    Launch {
        command: harness.command.clone(),
        home: config.harness_home().into(),
        args: harness.args.clone(),
        install: harness.install,
        state_dir: config.harness_state_dir(),
        env: env_file::read(&config.harness_env_file())
            .into_iter()
            .filter(|(name, _)| std::env::var_os(name).is_none_or(|inherited| inherited.is_empty()))
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
        plugin: config.plugin(),
        ..Launch::default()
    }
}

pub fn connect(config: &Config, hidden_env: &[String]) -> Connect {
    let mut launch = launch(config);
    launch.env.retain(|(name, _)| !hidden_env.iter().any(|hidden| name == hidden.as_str()));
    if let Some(Link(url)) = &config.settings.harness.url {
        return Connect::Attached {
            link: url.to_string(),
            state_dir: launch.state_dir,
            plugin: launch.plugin,
        };
    }
    Connect::Managed(Launch { hidden_env: hidden_env.to_vec(), ..launch })
}

/// The variables that hold a secret of the bridge. Neither Harness nor a command inherits them.
pub fn hidden_env(config: &Config, token: Option<&str>) -> Vec<String> {
    let settings = &config.settings;
    // A token that is not in use now opens the port after the next change of settings.
    let stored = StateDir(config.state_dir()).stored_token().ok();
    let link = settings
        .harness
        .url
        .as_ref()
        .and_then(|Link(url)| url.query_pairs().find(|(name, _)| name == "token"));
    let tokens = [
        token,
        settings.auth_token.0.as_deref(),
        stored.as_deref(),
        link.as_ref().map(|(_, token)| &**token),
    ];
    let hooks = settings.webhooks.iter().map(|hook| hook.secret.0.as_str());
    let secrets: Vec<_> =
        hooks.chain(tokens.into_iter().flatten()).filter(|secret| !secret.is_empty()).collect();
    let holds = |value: &str, secret: &str| {
        value == secret || (secret.len() >= MIN_EMBEDDED_SECRET && value.contains(secret))
    };
    let holders = std::env::vars_os()
        .chain(launch(config).env)
        .filter(|(_, value)| secrets.iter().any(|secret| holds(&value.to_string_lossy(), secret)));
    holders.filter_map(|(name, _)| name.into_string().ok()).chain([env_file::HERMES_TOKEN.into()]).collect()
}

/// Both homes that Harness may run on, so that the history neither waits for that choice nor depends on it.
pub fn session_roots(config: &Config) -> Vec<PathBuf> {
    let launch = launch(config);
    vec![launch.home.join("sessions"), launch.own_home().join("sessions")]
}

pub fn bridge(
    config: &Config,
    sandboxes: Arc<Sandboxes>,
    harness: Arc<dyn Harness>,
) -> Result<Bridge, Failure> {
    let settings = &config.settings;
    let queue = bridge_tasks::Settings {
        state_dir: sandboxes.jail().folders().resolve(config.state_dir()),
        check_timeout: Duration::from_millis(settings.check_timeout_ms.get()),
        webhooks: settings.webhooks.iter().map(Into::into).collect(),
        default_sandbox: settings.default_sandbox(),
        max_sandbox: settings.max_sandbox,
        provider: settings.provider.clone(),
        model: settings.model.clone(),
        preset: settings.preset.clone(),
        max_agents: settings.max_agents.get(),
        max_queue: settings.max_queue.get(),
        max_idle_agents: settings.harness.max_idle_agents.get(),
        task_timeout: Duration::from_millis(settings.task_timeout_ms.get()),
        task_ttl: Duration::from_millis(settings.task_ttl_ms.get()),
        approvals: settings.approvals_bridge,
        approval_timeout: Duration::from_millis(settings.approval_timeout_ms.get()),
        question_timeout: Duration::from_millis(settings.question_timeout_ms.get()),
    };
    let history = Arc::new(History::of_roots(session_roots(config), config.state_dir().join("index")));
    let warming = Arc::clone(&history);
    std::thread::spawn(move || warming.warm_up());
    Ok(Bridge {
        tasks: Tasks::open(queue, sandboxes, harness.clone(), history.clone())?,
        history,
        harness,
        may_write_files: settings.enable_fs_write,
        started: Instant::now(),
        wait: Duration::from_millis(settings.wait_ms),
        shown_settings: shown_settings(config)?,
    })
}

/// The settings with every default filled in.
fn shown_settings(config: &Config) -> Result<serde_json::Value, Failure> {
    let mut settings = config.settings.clone();
    settings.default_sandbox = Some(settings.default_sandbox());
    settings.state_dir = Some(config.state_dir().into());
    settings.harness.home = Some(config.harness_home().into());
    serde_json::to_value(settings).map_err(|error| {
        Failure::new(
            ErrorCode::InvalidSettings,
            "invalid setting",
            "a folder",
            error,
            "choose one with a UTF-8 name",
        )
    })
}
