//! Each link of the chain. A running server is asked; without one, what it would find is looked for.

use std::{fs, io, os::unix::fs::PermissionsExt, path::Path, process::Command, time::Duration};

use bridge_api::{
    Failure,
    tools::{HarnessStatus, ServerStatus, SessionPage},
};
use bridge_core::harness::HarnessState;
use bridge_harness::Choice;
use serde_json::Value;

use super::finding::{Fault, Finding, failed, warned};
use crate::{
    commands::setup,
    commands::task_text,
    env_file::{self, API_KEY, HERMES_TOKEN},
    home_files,
    layout::plain,
    port,
    settings::{self, Config, SecretUrl},
    state::{StateDir, TOKEN},
};

/// Whether a server runs on the state folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Running,
    Stopped,
}

fn stdout_of(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

pub fn settings(config: &Config) -> Finding {
    settings::sandbox::open(config, &[], None)?;
    Ok(config.file.as_ref().map_or("no file, so the defaults".into(), |file| file.display().to_string()))
}

pub async fn port(config: &Config, server: Server) -> Finding {
    if server == Server::Running {
        let url = StateDir(config.state_dir()).record().and_then(|record| record.url);
        return Ok(format!("the server listens on {}", url.as_deref().unwrap_or("its private socket only")));
    }
    if !config.settings.http {
        return Ok("not used, since http is false".into());
    }
    port::bind(&config.settings).await?;
    Ok(format!("{} is free; no server runs", config.settings.port))
}

fn stored_token(config: &Config) -> io::Result<String> {
    config.settings.auth_token.0.clone().map_or_else(|| StateDir(config.state_dir()).stored_token(), Ok)
}

pub fn token(config: &Config) -> Finding {
    let holder = config
        .file
        .clone()
        .filter(|_| config.settings.auth_token.0.is_some())
        .unwrap_or_else(|| config.state_dir().join(TOKEN));
    match stored_token(config).and_then(|_| holder.metadata()) {
        Ok(file) if file.permissions().mode() & 0o077 != 0 => {
            failed(format_args!("other users can read {}", holder.display()), "run `chmod 600` on it")
        }
        Ok(_) => Ok(format!("in {}", holder.display())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Ok("will be made when it is first needed".into())
        }
        Err(error) => {
            failed(format_args!("cannot read {}: {error}", holder.display()), "delete it to get a new one")
        }
    }
}

/// What a running server says of its Harness.
pub fn running_harness(harness: &HarnessStatus) -> Finding {
    match harness.state {
        HarnessState::Ready => version(&plain(&harness.version), harness.warning.as_deref()),
        HarnessState::Down => Err(Fault::Failure(plain(&harness.error))),
        state => warned(format_args!("it is {}", plain(&state)), "try again soon"),
    }
}

pub async fn attached_harness(config: &Config, SecretUrl(url): &SecretUrl) -> Finding {
    let place =
        format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    let command = config.launch().plugin().start_command();
    let start = format!("`{command}`, whose file `hermes-dsh-bridge setup patch` writes");
    match tokio::time::timeout(Duration::from_secs(3), tokio::net::TcpStream::connect(&place)).await {
        Ok(Ok(_)) => Ok(format!(
            "something listens on {place}; it must be {start}, and is tried when the server starts"
        )),
        _ => failed(
            format_args!("nothing answers on {place}"),
            &format!("start {start}, or remove harness.url"),
        ),
    }
}

/// The Harness that a server would start.
pub fn chosen_harness(choice: Result<Choice, Failure>) -> Finding {
    let choice = choice?;
    let warning = bridge_api::HARNESS_WORDING.warnings(&choice.warnings);
    let can_install = || stdout_of(Command::new("python3").args(["-c", "import venv, ensurepip"])).is_some();
    match (&choice.program, &choice.version) {
        (Some(_), Some(name)) => version(name, warning.as_deref()),
        (Some(program), None) => failed(
            format_args!("`{} --version` tells no version", program.display()),
            "reinstall it, or correct harness.command",
        ),
        (None, _) if !can_install() => failed(
            "no usable dsh, and no python3 with venv to install it",
            "install python3 and python3-venv",
        ),
        (None, _) => match &warning {
            Some(warning) => warned("will be installed at the first start", warning),
            None => Ok("will be installed at the first start".into()),
        },
    }
}

fn version(name: &str, warning: Option<&str>) -> Finding {
    match warning {
        Some(warning) => warned(format_args!("version {name}"), warning),
        None if name.is_empty() || bridge_harness::is_tested(name) => Ok(format!("version {name}")),
        None => warned(
            format_args!("version {name} is untested"),
            &format!("if tasks fail, use {}", bridge_harness::MINIMUM_VERSION),
        ),
    }
}

/// `home` is the one that Harness runs on.
pub fn api_key(config: &Config, home: &Path, status: Option<&ServerStatus>) -> Finding {
    let fix =
        format!("run `hermes-dsh-bridge setup hermes` with {API_KEY} set, or enter it in Harness's Web UI");
    let is_kept = env_file::get(&config.harness_env_file(), API_KEY).is_some()
        || home_files::keys(home).keys().any(|name| name.ends_with("API_KEY"));
    match status.and_then(|status| status.has_api_key) {
        Some(true) => Ok("Harness has one".into()),
        Some(false) => failed("the running Harness has none", &fix),
        None if config.settings.harness.url.is_some() => Ok("left to the attached Harness".into()),
        None if is_kept => Ok("one is stored".into()),
        None if std::env::var_os(API_KEY).is_some_and(|key| !key.is_empty()) => {
            warned("it is set only in this shell, so a server that Hermes starts will lack it", &fix)
        }
        None => failed("none is set or stored", &fix),
    }
}

pub async fn sandbox(config: &Config) -> Finding {
    settings::sandbox::probe(config).await?;
    Ok("a command runs in one".into())
}

pub fn worktrees(status: Option<&ServerStatus>) -> Finding {
    const FORGOTTEN_HOURS: u64 = 24;
    let Some(status) = status else { return Ok("not looked at, since no server is running".into()) };
    match &status.unapplied_worktrees {
        None => Ok("none waits".into()),
        Some(waiting) if waiting.oldest_hours < FORGOTTEN_HOURS => Ok(task_text::unapplied(waiting)),
        Some(waiting) => warned(
            task_text::unapplied(waiting),
            "each keeps its room on the disk until task_apply or task_undo",
        ),
    }
}

pub fn git() -> Finding {
    stdout_of(Command::new("git").arg("--version"))
        .map_or_else(|| failed("git is not on PATH", "install it, for diffs, merges and worktrees"), Ok)
}

pub fn sessions(config: &Config, listing: Option<&SessionPage>) -> Finding {
    let mut stores = Vec::new();
    for store in config.session_roots() {
        match fs::read_dir(&store) {
            Ok(_) => stores.push(store.display().to_string()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                let fix = "check it, and the setting harness.home";
                return failed(format_args!("cannot read {}: {error}", store.display()), fix);
            }
        }
    }
    let stores = stores.join(" and ");
    match listing {
        _ if stores.is_empty() => Ok("none yet".into()),
        Some(listing) if listing.skipped != 0 => warned(
            format_args!("{} logs in {stores} cannot be read", listing.skipped),
            "upgrade the bridge if Harness is newer",
        ),
        _ => Ok(stores),
    }
}

pub fn hermes(config: &Config, server: Server) -> Finding {
    const SETUP: &str = "run `hermes-dsh-bridge setup hermes`";
    let home = &config.places.hermes_home;
    if !home.exists() {
        return warned(format_args!("{} does not exist", home.display()), &format!("to use Hermes, {SETUP}"));
    }
    let entry = match setup::hermes::entry(config) {
        Ok(entry) => entry,
        Err(why) => return failed(format_args!("in {}/config.yaml, {why}", home.display()), "correct it"),
    };
    // `serve --port` may have overruled the settings.
    let listening = StateDir(config.state_dir())
        .record()
        .filter(|_| server == Server::Running)
        .and_then(|record| record.url);
    let addresses = [listening, setup::hermes::url(config).ok()];
    let numeric = |url: &str| url.trim_end_matches('/').replace("localhost", "127.0.0.1");
    let again = format!("{SETUP} with --http");
    match (entry["command"].as_str(), entry["url"].as_str()) {
        _ if entry["enabled"] == false => {
            failed("its entry dsh is switched off", "remove `enabled: false` from it")
        }
        (_, Some(url)) if !addresses.iter().flatten().any(|address| numeric(address) == numeric(url)) => {
            failed("its entry has another address than the server", &again)
        }
        (_, Some(_)) if !stored_token(config).is_ok_and(|token| sends_token(&entry, home, &token)) => {
            failed("it has the wrong token", &again)
        }
        (_, Some(_)) if server == Server::Stopped => failed(
            "it connects over HTTP, and no server runs",
            "start one, or run `hermes-dsh-bridge setup systemd`",
        ),
        (_, Some(url)) => Ok(format!("connects to {url}")),
        (Some(command), _) if which::which(command).is_err() => {
            failed(format_args!("its entry runs {command}, which is gone"), SETUP)
        }
        (Some(_), _) => Ok("connects over stdio".into()),
        (None, None) => failed("it has no entry dsh", SETUP),
    }
}

fn sends_token(entry: &Value, home: &Path, token: &str) -> bool {
    let kept = env_file::get(&home.join(".env"), HERMES_TOKEN).unwrap_or_default();
    plain(&entry["headers"]["Authorization"]).replace(&format!("${{{HERMES_TOKEN}}}"), &kept)
        == format!("Bearer {token}")
}
