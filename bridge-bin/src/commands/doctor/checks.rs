//! Each link of the chain. A running server is asked; without one, what it would find is looked for.

use std::{fs, io, os::unix::fs::PermissionsExt, path::Path, process::Command, time::Duration};

use bridge_core::{Failure, SandboxMode};
use bridge_workdir::Sandbox;
use serde_json::Value;

use super::{Fault, Finding};
use crate::{
    commands::{
        serve::{http, wiring},
        setup,
    },
    env_file::{self, API_KEY, HERMES_TOKEN},
    output::plain,
    settings::Config,
    state::{StateDir, TOKEN},
};

fn failed(why: impl std::fmt::Display, fix: &str) -> Finding {
    Err(Fault::Failure(format!("{why}; {fix}")))
}

fn warned(why: impl std::fmt::Display, fix: &str) -> Finding {
    Err(Fault::Warning(format!("{why}; {fix}")))
}

fn prints(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

pub fn settings(config: &Config) -> Finding {
    wiring::jail(config)?;
    Ok(config.file.as_ref().map_or("no file, so the defaults".into(), |file| file.display().to_string()))
}

pub async fn port(config: &Config, running: bool) -> Finding {
    if running {
        let url = StateDir(config.state_dir()).record().and_then(|record| record.url);
        return Ok(format!("the server listens on {}", url.as_deref().unwrap_or("its private socket only")));
    }
    if !config.settings.http {
        return Ok("not used, since http is false".into());
    }
    http::bind(&config.settings).await?;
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

pub async fn harness(config: &Config, status: Option<&Value>) -> Finding {
    let version = match (status.map(|status| &status["harness"]), &config.settings.harness.url) {
        (Some(harness), _) if harness["state"] == "down" => {
            return Err(Fault::Failure(plain(&harness["error"])));
        }
        (Some(harness), _) if harness["state"] != "ready" => {
            return warned(format_args!("it is {}", plain(&harness["state"])), "try again soon");
        }
        (Some(harness), _) => plain(&harness["version"]),
        (None, Some(link)) => {
            let place = format!(
                "{}:{}",
                link.0.host_str().unwrap_or_default(),
                link.0.port_or_known_default().unwrap_or_default()
            );
            return match tokio::time::timeout(Duration::from_secs(3), tokio::net::TcpStream::connect(&place))
                .await
            {
                Ok(Ok(_)) => {
                    Ok(format!("something listens on {place}; the link is tried when the server starts"))
                }
                _ => failed(
                    format_args!("nothing answers on {place}"),
                    "start `dsh web` there, or remove harness.url",
                ),
            };
        }
        (None, None) => {
            let Some(program) = wiring::launch(config).locate()? else {
                return match prints(Command::new("python3").args(["-c", "import venv, ensurepip"])) {
                    Some(_) => Ok("will be installed at the first start".into()),
                    None => failed(
                        "no dsh, and no python3 with venv to install it",
                        "install python3 and python3-venv",
                    ),
                };
            };
            // A home of its own, so that asking leaves the user's untouched.
            let home = tempfile::tempdir().map_err(crate::failure::system("making a temporary folder"))?;
            match prints(Command::new(&program).arg("--version").env("DSH_HOME", home.path())) {
                Some(version) => version,
                None => {
                    return failed(
                        format_args!("`{} --version` fails", program.display()),
                        "reinstall it, or correct harness.command",
                    );
                }
            }
        }
    };
    // An attached 0.1.x does not tell which it is.
    if bridge_harness::is_tested(&version) || version.is_empty() || version == "0.1.x" {
        return Ok(format!("version {version}"));
    }
    warned(
        format_args!("version {version} is untested"),
        &format!("if tasks fail, use one of {}", bridge_harness::TESTED_VERSIONS.join(", ")),
    )
}

pub fn api_key(config: &Config, status: Option<&Value>) -> Finding {
    let fix =
        format!("run `hermes-dsh-bridge setup hermes` with {API_KEY} set, or enter it in Harness's Web UI");
    let credentials = fs::read_to_string(config.harness_home().join(".credentials.yaml")).unwrap_or_default();
    // The Web UI keeps each provider's key under `refs`, by the name of its variable.
    let credentials: Value = serde_saphyr::from_str(&credentials).unwrap_or_default();
    let mut entered = credentials["refs"].as_object().into_iter().flatten();
    let is_kept = env_file::get(&config.harness_env_file(), API_KEY).is_some()
        || entered.any(|(name, key)| name.ends_with("API_KEY") && !plain(key).is_empty());
    match status.and_then(|status| status["hasApiKey"].as_bool()) {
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

pub async fn sandbox() -> Finding {
    let root = Path::new("/");
    let ran =
        Sandbox::new(Vec::new()).run("true", root, SandboxMode::ReadOnly, Duration::from_secs(10)).await;
    ran.map_err(|error| -> Failure { error.about("cannot confine a command in", root) })?;
    Ok("bubblewrap works".into())
}

pub fn git() -> Finding {
    prints(Command::new("git").arg("--version"))
        .map_or_else(|| failed("git is not on PATH", "install it, for diffs, merges and worktrees"), Ok)
}

pub fn sessions(config: &Config, listing: Option<&Value>) -> Finding {
    let store = config.harness_home().join("sessions");
    match (fs::read_dir(&store), listing) {
        (Err(error), _) if error.kind() == io::ErrorKind::NotFound => {
            Ok(format!("none yet in {}", store.display()))
        }
        (Err(error), _) => failed(
            format_args!("cannot read {}: {error}", store.display()),
            "check it, and the setting harness.home",
        ),
        (_, Some(listing)) if listing["skipped"] != 0 => warned(
            format_args!("{} logs in {} cannot be read", listing["skipped"], store.display()),
            "upgrade the bridge if Harness is newer",
        ),
        _ => Ok(store.display().to_string()),
    }
}

pub fn hermes(config: &Config, running: bool) -> Finding {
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
    let listening = StateDir(config.state_dir()).record().filter(|_| running).and_then(|record| record.url);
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
        (_, Some(_)) if !running => failed(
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
