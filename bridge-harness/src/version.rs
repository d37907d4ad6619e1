//! Harness's version: finding it out, and judging it.

use std::{fmt::Display, path::Path, process::Stdio, sync::OnceLock, time::Duration};

use bridge_core::{ErrorCode, Failure, HarnessError, harness::Result};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::time::timeout;

use crate::{Launch, connection::Api, process::Tree, wire};

/// The oldest release of Harness that is run, and the one that this crate is tested against. Its release
/// candidates count. Later releases are tried.
pub const MINIMUM_VERSION: &str = "0.2.1";
const ASK_LIMIT: Duration = Duration::from_secs(30);

/// Whether a version, as Harness spells it, is of the release that this crate is tested against.
pub fn is_tested(version: &str) -> bool {
    release(version) == MINIMUM_VERSION
}

pub(crate) fn is_too_old(version: &str) -> bool {
    let numbers =
        |version| Vec::from_iter(release(version).split('.').map_while(|it| it.parse::<u32>().ok()));
    numbers(version) < numbers(MINIMUM_VERSION)
}

/// 0.2.1-rc.2 is a 0.2.1, and 0.2.10 is not.
fn release(version: &str) -> &str {
    version.split(['-', '+']).next().unwrap_or(version)
}

/// The refusal of the Harness at `place`, a program or a link.
pub(crate) fn too_old(place: impl Display, version: &str, fix: impl Display) -> Failure {
    let why = format_args!("it is version {version}, and the bridge needs {MINIMUM_VERSION} or later");
    Failure::new(ErrorCode::HarnessTooOld, "cannot use Harness", place, why, fix)
}

fn untested_step() -> String {
    format!("this version is untested, so try {MINIMUM_VERSION}")
}

/// What a connected Harness is.
pub(crate) struct Version {
    told: Option<String>,
    printed: OnceLock<String>,
}

impl Version {
    pub async fn detect(api: &Api) -> Result<Self> {
        #[derive(Deserialize)]
        struct Bundle {
            name: String,
            version: Option<String>,
        }
        let told = match api.call::<Vec<Bundle>>("pluginManager/listBundles", &json!({})).await {
            Ok(bundles) => {
                let base = bundles.into_iter().find(|bundle| bundle.name == "@deepseek-ai/dsh-base");
                base.and_then(|bundle| bundle.version)
            }
            // The user may have switched the plugin manager off, but only 0.1.x lacks this call too.
            Err(HarnessError::Refused { .. }) => {
                let reply = api.call::<IgnoredAny>("permissionPresets/catalog", &json!({})).await;
                reply.is_err_and(|error| wire::has_code(&error, wire::UNKNOWN_METHOD)).then(|| "0.1.x".into())
            }
            Err(error) => return Err(error),
        };
        Ok(Self { told, printed: OnceLock::new() })
    }

    /// Takes the name that the program printed.
    pub fn launched_as(&self, printed: Option<&str>) {
        if let Some(name) = printed {
            self.printed.get_or_init(|| name.into());
        }
    }

    pub fn name(&self) -> Option<String> {
        self.printed.get().or(self.told.as_ref()).cloned()
    }

    /// Names an untested version in an error that it may be the cause of.
    pub fn explain(&self, mut error: HarnessError) -> HarnessError {
        if let Some(name) = self.name().filter(|name| !is_tested(name))
            && let HarnessError::Refused { message, .. } | HarnessError::Disconnected(message) = &mut error
        {
            // In front, since long messages are cut.
            *message = format!("[Harness {name}: {}] {message}", untested_step());
        }
        error
    }
}

/// What `program --version` prints, if that is a version of Harness.
pub(crate) async fn ask(launch: &Launch, program: &Path) -> std::result::Result<Option<String>, Failure> {
    // A wheel tells its version only if it has a home, and an unknown program must not get the user's.
    let no_folder = |error| {
        let fix = "set TMPDIR to a folder that can be written";
        Failure::new(
            ErrorCode::NoTempFolder,
            "cannot make a temporary folder for",
            program.display(),
            error,
            fix,
        )
    };
    let home = tempfile::tempdir().map_err(no_folder)?;
    let mut tree = Tree::of(home.path()).map_err(no_folder)?;
    let mut dsh = launch.dsh(program, home.path());
    dsh.arg("--version").stdout(Stdio::piped()).stderr(Stdio::null());
    let Ok(child) = tree.spawn(&mut dsh) else { return Ok(None) };
    Ok(match timeout(ASK_LIMIT, child.wait_with_output()).await {
        Ok(Ok(output)) if output.status.success() => printed_in(&String::from_utf8_lossy(&output.stdout)),
        _ => None,
    })
}

/// Harness prints its version on a line of its own. A number among other words is another program's.
fn printed_in(output: &str) -> Option<String> {
    let mut lines = output.lines().map(|line| line.trim().trim_start_matches("dsh ").trim_start_matches('v'));
    let is_version = |line: &&str| {
        line.contains('.') && release(line).split('.').all(|number| number.parse::<u32>().is_ok())
    };
    lines.rfind(is_version).map(Into::into)
}

/// The failure of a start, which names the version that the program printed.
pub(crate) fn start_failure(program: &Path, printed: Option<&str>, why: impl Display, fix: &str) -> Failure {
    let fix = match printed {
        Some(name) if !is_tested(name) => format!("{fix}; {}", untested_step()),
        _ => fix.to_owned(),
    };
    let version = printed.map(|name| format!(", version {name}")).unwrap_or_default();
    let value = format!("{}{version}", program.display());
    Failure::new(ErrorCode::HarnessStartFailed, "Harness did not start", value, why, fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_a_line_of_its_own_and_is_judged_by_its_release() {
        assert_eq!(printed_in("using node 22.1\ndsh v0.1.2-rc.1\r\n").as_deref(), Some("0.1.2-rc.1"));
        assert_eq!(printed_in("Some other shell, version 0.25.10 \n"), None);
        assert_eq!(["0.2.1-rc.2", "0.2.1", "0.2.10"].map(is_tested), [true, true, false]);
        assert_eq!(["0.1.x", "0.1.15", "0.2.0"].map(is_too_old), [true; 3]);
        assert_eq!(["0.2.1-rc.1", "0.2.10", "0.10.0", "1.0"].map(is_too_old), [false; 4]);
    }
}
