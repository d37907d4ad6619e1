//! `setup`: connecting Hermes, and keeping the server running.

mod carry_over;
mod edit;
pub(super) mod hermes;
mod systemd;
mod yaml;

use std::path::Path;

use bridge_core::{ErrorCode, Failure, SandboxMode};
use serde_json::{Value, json};

use self::{carry_over::CarryOver, edit::Edit};
use super::{
    Outcome, exit_code,
    serve::{sandbox_settings, wiring},
};
use crate::{
    env_file::{self, API_KEY},
    output::{Output, items, plain},
    settings::Config,
};

/// These decide where things are, and neither Hermes nor systemd passes them all on.
const PLACE_VARIABLES: [&str; 4] = ["DSH_HOME", "HERMES_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"];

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

pub async fn execute(Args { target, print }: Args, config: &Config, output: Output) -> Outcome {
    let (mut edits, carry_over) = match target {
        Target::Hermes { http } => (hermes::edits(config, http, print)?, CarryOver::find(config).await),
        Target::Systemd => (vec![systemd::unit(config)?], None),
        Target::Patch => return patch(config, print, output),
    };
    let mut for_harness = vec![keep_variables(config, carry_over.as_ref())?];
    if let Some(carry_over) = &carry_over {
        for_harness.extend(carry_over.edits()?);
    }
    let needs_restart = for_harness.iter().any(Edit::changes);
    edits.extend(for_harness);
    if print {
        let files: Vec<_> = edits
            .iter()
            .map(|edit| json!({"path": edit.path.to_string_lossy(), "text": edit.shown}))
            .collect();
        output.show(&json!({"files": files}), |plan| {
            let file = |file: &Value| format!("# {}\n{}", plain(&file["path"]), plain(&file["text"]));
            items(&plan["files"]).iter().map(file).collect::<Vec<_>>().join("\n")
        });
        return Ok(exit_code(true));
    }

    let files: Vec<_> = edits
        .iter()
        .map(|edit| json!({"path": edit.path.to_string_lossy(), "changed": edit.changes()}))
        .collect();
    wiring::launch(config).plugin().write()?;
    edits.iter().try_for_each(Edit::apply)?;
    let remaining = match target {
        Target::Hermes { http } => hermes::try_out(config, http, needs_restart).await?,
        _ => vec![systemd::ENABLE.to_owned()],
    };
    if let Some(carry_over) = carry_over {
        carry_over.verify(config).await?;
    }
    if config.settings.default_sandbox() != SandboxMode::DangerFullAccess {
        sandbox_settings::probe(config).await?;
    }
    output.show(&json!({"files": files, "remaining": remaining}), |done| {
        let file = |file: &Value| {
            format!(
                "{} {}",
                if file["changed"] == true { "wrote    " } else { "unchanged" },
                plain(&file["path"])
            )
        };
        let mut lines: Vec<_> = items(&done["files"]).iter().map(file).collect();
        lines.extend(remaining.iter().map(|step| format!("\nStill to do: {step}")));
        lines.extend(
            remaining
                .is_empty()
                .then(|| "\nReady. Start Hermes and ask it to delegate a coding task.".into()),
        );
        lines.join("\n")
    });
    Ok(exit_code(true))
}

/// `setup patch`.
fn patch(config: &Config, print: bool, output: Output) -> Outcome {
    let plugin = wiring::launch(config).plugin();
    if !print {
        plugin.write()?;
    }
    let (file, command) = (plugin.patch_file(), plugin.start_command());
    output.show(&json!({"patch": file.to_string_lossy(), "command": command}), |_| {
        format!("Start Harness as `{command}`, and set harness.url to the link that it prints.")
    });
    Ok(exit_code(true))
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

/// The command line that runs this binary with these settings, from any folder.
fn own_command(config: &Config, subcommand: &str) -> Result<Vec<String>, Failure> {
    let text = |path: &Path| {
        let refused = || {
            Failure::new(
                ErrorCode::InvalidPath,
                "cannot use",
                path.display(),
                "its name is not UTF-8",
                "move it",
            )
        };
        path.to_str().map(str::to_owned).ok_or_else(refused)
    };
    let mut words = vec![text(&config.places.program)?, subcommand.into()];
    if let Some(file) = &config.file {
        words.extend(["--config".into(), text(file)?]);
    }
    Ok(words)
}

fn place_variables() -> impl Iterator<Item = (&'static str, String)> {
    let value = |name| std::path::absolute(std::env::var_os(name)?).ok()?.into_os_string().into_string().ok();
    PLACE_VARIABLES.into_iter().filter_map(move |name| {
        Some((name, std::env::var(name).ok().filter(|given| given.starts_with('~')).or_else(|| value(name))?))
    })
}
