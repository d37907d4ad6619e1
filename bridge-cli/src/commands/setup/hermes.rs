//! `setup hermes`.

use std::path::PathBuf;

use bridge_api::{ErrorCode, Failure};
use serde_json::{Value, json};

use super::{
    edit::{Edit, Mode},
    own_command::{PLACE_VARIABLES, own_command, place_variables},
    yaml,
};
use crate::{
    client::Client,
    env_file::{API_KEY, HERMES_TOKEN},
    failure,
    settings::Config,
    state::StateDir,
};

const SKILL: &str = include_str!("../../../assets/SKILL.md");

/// How Hermes reaches the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Stdio,
    Http,
}

fn config_file(config: &Config) -> PathBuf {
    config.places.hermes_home.join("config.yaml")
}

/// Our entry in Hermes's settings; null if it has none.
pub fn entry(config: &Config) -> Result<Value, String> {
    let text = std::fs::read_to_string(config_file(config)).unwrap_or_default();
    Ok(yaml::parse(&text)?[yaml::SERVERS][yaml::SERVER].clone())
}

/// Where Hermes finds the server's port.
pub fn url(config: &Config) -> Result<String, Failure> {
    let settings = &config.settings;
    if !settings.http || settings.port == 0 {
        let fix = "set a fixed port in the settings, or leave out --http";
        return Err(Failure::new(
            ErrorCode::NoPort,
            "cannot connect over",
            "HTTP",
            "the settings name no port",
            fix,
        ));
    }
    let host = match settings.host.trim_matches(['[', ']']) {
        "0.0.0.0" => "127.0.0.1".to_owned(),
        "::" => "[::1]".to_owned(),
        host if host.contains(':') => format!("[{host}]"),
        host => host.to_owned(),
    };
    Ok(format!("http://{host}:{}{}", settings.port, bridge_mcp::PATH))
}

pub fn edits(config: &Config, transport: Transport, mode: Mode) -> Result<Vec<Edit>, Failure> {
    let (home, state) = (&config.places.hermes_home, StateDir(config.state_dir()));
    let mut edits = Vec::new();
    let mut connection = if transport == Transport::Http {
        let url = url(config)?;
        let token = match &config.settings.auth_token.0 {
            Some(token) => token.clone(),
            None if mode == Mode::Print => String::new(),
            None => state.create().and_then(|()| state.token())?,
        };
        edits.push(Edit::of_variables(home.join(".env"), &[(HERMES_TOKEN.into(), token)])?);
        json!({"url": url, "headers": {"Authorization": format!("Bearer ${{{HERMES_TOKEN}}}")}})
    } else {
        let command = own_command(config, "stdio")?;
        // Variables that the user has added stay. `--print` leaves them out, since they may be secret.
        let mut env = entry(config)
            .ok()
            .filter(|_| mode == Mode::Write)
            .and_then(|old| old["env"].as_object().cloned())
            .unwrap_or_default();
        env.retain(|name, _| !PLACE_VARIABLES.contains(&name.as_str()));
        env.extend(place_variables().map(|(name, value)| (name.into(), value.into())));
        json!({"command": command[0], "args": command[1..], "env": env})
    };
    let connection = connection.as_object_mut().map(std::mem::take).unwrap_or_default();

    let path = config_file(config);
    let refused = |why| {
        let fix = "correct it, or paste in by hand what `setup hermes --print` shows";
        Failure::new(ErrorCode::HermesConfig, "cannot edit", path.display(), why, fix)
    };
    let shown = yaml::with_entry("", &connection).map_err(refused)?;
    edits.push(Edit::new(path.clone(), shown, |old| {
        if mode == Mode::Print { Ok(old.into()) } else { yaml::with_entry(old, &connection).map_err(refused) }
    })?);

    let wait = own_command(config, "wait")?;
    let wait = shlex::try_join(wait.iter().map(String::as_str))
        .map_err(failure::system("quoting this program's path"))?;
    edits.push(Edit::of_whole_file(
        home.join("skills/dsh/SKILL.md"),
        SKILL.replace("hermes-dsh-bridge wait", &wait),
    )?);
    Ok(edits)
}

/// Starts the server and Harness, and returns the steps that only the user can take.
pub async fn try_out(config: &Config) -> Result<Vec<String>, Failure> {
    let status = Client::starting(config).await?.settled_status().await?;
    let mut remaining = Vec::new();
    remaining.extend(status.harness.error.map(|error| format!("get Harness running. {error}")));
    if status.has_api_key == Some(false) {
        remaining.push(format!("give Harness its API key. Run this command again with {API_KEY} set."));
    }
    if entry(config).is_ok_and(|entry| entry["enabled"] == false) {
        let file = config_file(config);
        remaining
            .push(format!("switch the entry on. Remove `enabled: false` under `dsh` in {}.", file.display()));
    }
    Ok(remaining)
}
