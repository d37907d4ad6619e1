//! Turns the settings and the server's environment into what every task's sandbox is made from.

use std::path::PathBuf;

use bridge_api::Failure;
use bridge_core::SandboxMode;
use bridge_sandbox::{JailRules, Sandboxes};
use bridge_tasks::sandbox_failure;

use super::config::Config;
use crate::env_file;

/// `harness.env` is for Harness's own secrets too, and a model's key can have any name with one of these.
const SECRET_WORDS: [&str; 4] = ["KEY", "TOKEN", "SECRET", "PASSWORD"];
const HARNESS_PREFIXES: [&str; 2] = ["DSH_", "DEEPSEEK_"];
/// Harness unpacks native code and downloads its runtimes into these, under the home folder.
const HARNESS_CACHES: [&str; 2] = [".cache/pkg", ".cache/deepseek-harness"];

fn settings(config: &Config, hidden_env: &[String], port: Option<u16>) -> bridge_sandbox::Settings {
    let (places, agent) = (&config.places, &config.settings.agent);
    let mut secret: Vec<PathBuf> = [config.harness_home(), config.state_dir()].map(Into::into).into();
    secret.extend([&places.dsh_home, &places.hermes_home, &places.settings_dir].map(Clone::clone));
    secret.extend(config.file.clone());
    let mut installed = bridge_harness::installation_dirs(&config.launch());
    installed.extend(HARNESS_CACHES.map(|cache| places.home.join(cache)));

    let is_passed_on = |(name, _): &(String, String)| !hidden_env.contains(name);
    let is_for_commands = |(name, _): &(String, String)| {
        let name = name.to_uppercase();
        !HARNESS_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            && !SECRET_WORDS.iter().any(|word| name.contains(word))
    };
    let inherited = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    bridge_sandbox::Settings {
        program: config.plugin().program.into(),
        jail: JailRules {
            home: places.home.clone(),
            roots: config.settings.workspace_roots.clone(),
            secret,
            installed,
            sensitive_globs: config.settings.deny_globs.clone(),
        },
        worktrees: bridge_workdir::Workdirs::new(config.state_dir()).worktrees(),
        env: inherited.filter(is_passed_on).collect(),
        command_env: env_file::read(&config.harness_env_file())
            .into_iter()
            .filter(is_passed_on)
            .filter(is_for_commands)
            .collect(),
        read: agent.read.clone(),
        write: agent.write.clone(),
        sockets: agent.sockets.clone(),
        hosts: agent.hosts.clone(),
        may_grant_any_host: config.settings.max_sandbox == SandboxMode::DangerFullAccess,
        closed_port: port,
    }
}

/// The sandboxes of the state folder. Refuses settings that name a path which cannot be used.
///
/// `hidden_env` names the variables that hold a secret of the bridge, and `port` is the server's.
pub fn open(config: &Config, hidden_env: &[String], port: Option<u16>) -> Result<Sandboxes, Failure> {
    let settings = settings(config, hidden_env, port);
    let jail = settings.jail.build().map_err(bridge_tasks::jail_failure)?;
    Sandboxes::new(config.plugin().sandboxes.into(), settings, jail).map_err(sandbox_failure)
}

/// Whether this machine can make a task's sandbox.
pub(crate) async fn probe(config: &Config) -> Result<(), Failure> {
    let settings = settings(config, &[], None);
    bridge_tasks::blocking(move || Sandboxes::probe(settings)).await.map_err(sandbox_failure)
}
