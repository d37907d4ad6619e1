//! The variables that hold a secret of the bridge. Neither Harness nor a command inherits them.

use bridge_cli::{
    env_file::HERMES_TOKEN,
    settings::{Config, SecretUrl},
    state::StateDir,
};

/// A shorter secret could be part of an unrelated value by chance.
const MIN_EMBEDDED_SECRET: usize = 16;

/// Their names. Call it once the token has been made.
pub fn names(config: &Config) -> Vec<String> {
    let secrets = secrets(config);
    let holds_secret = |value: &str| {
        let is_in = |secret: &String| {
            value == secret || (secret.len() >= MIN_EMBEDDED_SECRET && value.contains(secret))
        };
        secrets.iter().any(is_in)
    };
    let holders = std::env::vars_os()
        .chain(config.launch().env)
        .filter(|(_, value)| holds_secret(&value.to_string_lossy()));
    holders.filter_map(|(name, _)| name.into_string().ok()).chain([HERMES_TOKEN.into()]).collect()
}

fn secrets(config: &Config) -> Vec<String> {
    let settings = &config.settings;
    let mut secrets: Vec<_> = settings.webhooks.iter().map(|hook| hook.secret.0.clone()).collect();
    secrets.extend(settings.auth_token.0.clone());
    // Even if the stored token is not in use now, it opens the port after the next change of settings.
    secrets.extend(StateDir(config.state_dir()).stored_token().ok());
    if let Some(SecretUrl(url)) = &settings.harness.url {
        secrets.extend(url.query_pairs().find(|(name, _)| name == "token").map(|(_, token)| token.into()));
    }
    secrets.retain(|secret| !secret.is_empty());
    secrets
}
