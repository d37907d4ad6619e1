//! Turns the settings into the parts of the server.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bridge_api::Failure;
use bridge_cli::settings::{Config, SecretUrl};
use bridge_core::Harness;
use bridge_harness::{Connect, Launch};
use bridge_mcp::Bridge;
use bridge_sandbox::Sandboxes;
use bridge_sessions::History;
use bridge_tasks::Tasks;

pub fn connect(config: &Config, hidden_env: &[String]) -> Connect {
    let mut launch = config.launch();
    launch.env.retain(|(name, _)| !hidden_env.iter().any(|hidden| name == hidden.as_str()));
    if let Some(SecretUrl(url)) = &config.settings.harness.url {
        return Connect::Attached {
            link: url.to_string(),
            state_dir: launch.state_dir,
            plugin: launch.plugin,
        };
    }
    Connect::Managed(Launch { hidden_env: hidden_env.to_vec(), ..launch })
}

pub async fn bridge(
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
        max_reused_tokens: settings.max_reused_tokens,
        prices: settings.prices.clone(),
        max_agents: settings.max_agents.get(),
        max_queue: settings.max_queue.get(),
        max_idle_agents: settings.harness.max_idle_agents.get(),
        task_timeout: Duration::from_millis(settings.task_timeout_ms.get()),
        task_ttl: Duration::from_millis(settings.task_ttl_ms.get()),
        approvals: settings.approvals_bridge,
        approval_timeout: Duration::from_millis(settings.approval_timeout_ms.get()),
        question_timeout: Duration::from_millis(settings.question_timeout_ms.get()),
    };
    let history = Arc::new(History::of_roots(config.session_roots(), config.state_dir().join("index")));
    let warming = Arc::clone(&history);
    std::thread::spawn(move || warming.warm_up());
    Ok(Bridge {
        tasks: Tasks::open(queue, sandboxes, harness.clone(), history.clone()).await?,
        history,
        harness,
        may_write_files: settings.enable_fs_write,
        started: Instant::now(),
        default_wait: Duration::from_millis(settings.wait_ms),
        shown_settings: config.shown_settings()?,
    })
}
