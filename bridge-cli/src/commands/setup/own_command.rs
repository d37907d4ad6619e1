//! How Hermes or systemd starts this binary so that it finds the same settings and folders.

use std::path::Path;

use bridge_api::{ErrorCode, Failure};

use crate::settings::Config;

/// These decide where things are, and neither Hermes nor systemd passes them all on.
pub const PLACE_VARIABLES: [&str; 4] = ["DSH_HOME", "HERMES_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"];

/// The command line that runs this binary with these settings, from any folder.
pub fn own_command(config: &Config, subcommand: &str) -> Result<Vec<String>, Failure> {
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

/// Those of [`PLACE_VARIABLES`] that are set, with values that hold in any folder.
pub fn place_variables() -> impl Iterator<Item = (&'static str, String)> {
    PLACE_VARIABLES.into_iter().filter_map(|name| {
        let given = std::env::var(name).ok()?;
        if given.starts_with('~') {
            return Some((name, given));
        }
        Some((name, std::path::absolute(given).ok()?.to_str()?.to_owned()))
    })
}
