//! `setup`: connecting Hermes, and keeping the server running.

mod carry_over;
mod edit;
pub(super) mod hermes;
mod own_command;
mod systemd;
mod yaml;

use std::process::ExitCode;

use bridge_api::Failure;
use bridge_core::SandboxMode;
use serde_json::json;

use self::{
    carry_over::CarryOver,
    edit::{Edit, Mode},
    hermes::Transport,
};
use crate::{
    commands::stop,
    env_file::{self, API_KEY},
    exit::CommandResult,
    output::Output,
    settings::{self, Config},
};

/// How Harness reaches its model, and the user's choice about its telemetry.
const KEPT_PREFIXES: [&str; 2] = ["DEEPSEEK_", "DSH_TELEMETRY_"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    target: Target,
    /// Show what would be written, and change nothing
    #[arg(long, global = true)]
    print: bool,
}

#[derive(clap::Subcommand)]
enum Target {
    /// Register the bridge with Hermes, install its skill, and keep Harness's API key; safe to repeat
    Hermes {
        /// Connect over HTTP with a token. By default Hermes uses `stdio`, which starts the server itself
        #[arg(long)]
        http: bool,
    },
    /// Write a systemd user unit that starts the server at login
    Systemd,
    /// Write the patch that a Harness needs before the bridge can attach to it
    Patch,
}

pub async fn execute(Args { target, print }: Args, config: &Config, output: Output) -> CommandResult {
    let mode = if print { Mode::Print } else { Mode::Write };
    let (mut edits, carry_over) = match target {
        Target::Hermes { http } => {
            let transport = if http { Transport::Http } else { Transport::Stdio };
            (hermes::edits(config, transport, mode)?, CarryOver::find(config).await)
        }
        Target::Systemd => (vec![systemd::unit(config)?], None),
        Target::Patch => return patch(config, mode, output),
    };
    let mut for_harness = vec![keep_variables(config, carry_over.as_ref())?];
    if let Some(carry_over) = &carry_over {
        for_harness.extend(carry_over.edits()?);
    }
    let needs_restart = for_harness.iter().any(Edit::changes);
    edits.extend(for_harness);
    if mode == Mode::Print {
        show_plan(&edits, output);
        return Ok(ExitCode::SUCCESS);
    }

    config.launch().plugin().write()?;
    edits.iter().try_for_each(Edit::apply)?;
    let remaining = match target {
        Target::Hermes { http } => {
            if needs_restart {
                stop::end_server(config).await?;
            }
            let mut remaining = hermes::try_out(config).await?;
            if http && !systemd::is_enabled(config) {
                remaining.push(format!(
                    "start the server after each reboot. Run `hermes-dsh-bridge setup systemd`, then {}",
                    systemd::ENABLE
                ));
            }
            remaining
        }
        _ => vec![systemd::ENABLE.to_owned()],
    };
    if let Some(carry_over) = carry_over {
        carry_over.verify(config).await?;
    }
    if config.settings.default_sandbox() != SandboxMode::DangerFullAccess {
        settings::sandbox::probe(config).await?;
    }
    show_result(&edits, &remaining, output);
    Ok(ExitCode::SUCCESS)
}

fn show_plan(edits: &[Edit], output: Output) {
    let file = |edit: &Edit| json!({"path": edit.path.to_string_lossy(), "text": edit.shown});
    output.show(&json!({"files": Vec::from_iter(edits.iter().map(file))}), |_| {
        edits.iter().map(|edit| format!("# {}\n{}\n", edit.path.display(), edit.shown)).collect()
    });
}

/// `remaining` has the steps that only the user can take.
fn show_result(edits: &[Edit], remaining: &[String], output: Output) {
    let file = |edit: &Edit| json!({"path": edit.path.to_string_lossy(), "changed": edit.changes()});
    output.show(&json!({"files": Vec::from_iter(edits.iter().map(file)), "remaining": remaining}), |_| {
        let mut text = String::new();
        for edit in edits {
            let verb = if edit.changes() { "wrote" } else { "unchanged" };
            text += &format!("{verb:9} {}\n", edit.path.display());
        }
        text.extend(remaining.iter().map(|step| format!("\nStill to do: {step}\n")));
        if remaining.is_empty() {
            text += "\nReady. Start Hermes and ask it to delegate a coding task.";
        }
        text
    });
}

/// `setup patch`.
fn patch(config: &Config, mode: Mode, output: Output) -> CommandResult {
    let plugin = config.launch().plugin();
    if mode == Mode::Write {
        plugin.write()?;
    }
    let (file, command) = (plugin.patch_file(), plugin.start_command());
    output.show(&json!({"patch": file.to_string_lossy(), "command": command}), |_| {
        format!("Start Harness as `{command}`, and set harness.url to the link that it prints.")
    });
    Ok(ExitCode::SUCCESS)
}

/// A server that Hermes or systemd starts gets none of this shell's variables, so a file keeps those
/// of Harness, and the `PATH` on which tasks find their tools.
fn keep_variables(config: &Config, carry_over: Option<&CarryOver>) -> Result<Edit, Failure> {
    let path = config.harness_env_file();
    let in_shell = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut variables: Vec<_> = in_shell
        .filter(|(name, value)| KEPT_PREFIXES.iter().any(|kept| name.starts_with(kept)) && !value.is_empty())
        .collect();
    let has_key = variables.iter().any(|(name, _)| name == API_KEY)
        || env_file::get(&path, API_KEY).is_some()
        || carry_over.is_some_and(CarryOver::has_api_key);
    if !has_key {
        variables.extend(
            env_file::get(&config.places.hermes_home.join(".env"), API_KEY).map(|key| (API_KEY.into(), key)),
        );
    }
    if config.settings.harness.url.is_some() {
        variables.clear();
    }
    variables.extend(std::env::var("PATH").ok().map(|path| ("PATH".into(), path)));
    Edit::of_variables(path, &variables)
}
