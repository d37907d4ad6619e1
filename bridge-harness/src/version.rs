//! Harness's version, and all that differs in 0.1.x.

use std::{path::Path, process::Stdio, sync::OnceLock, time::Duration};

use bridge_core::{Failure, HarnessError, SessionId, harness::Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{process::Command, time::timeout};

use crate::{
    connection::{Api, Connection},
    follow,
    process::{self, Tree},
    wire,
};

/// The releases of Harness that this crate is tested against. Others are tried.
pub const TESTED_VERSIONS: [&str; 3] = ["0.2.1", "0.1.5", LOCKLESS];
/// The release that lets two processes write to one session.
const LOCKLESS: &str = "0.1.2";
const ASK_LIMIT: Duration = Duration::from_secs(30);
const WHEEL_STEP: &str = "a 0.1.x from PyPI needs a patch in harness.args: \
    add the one under \"Harness versions\" in docs/COMPATIBILITY.md, or use 0.2.1";

/// Whether a version, as Harness spells it, is of one of the [`TESTED_VERSIONS`].
pub fn is_tested(version: &str) -> bool {
    TESTED_VERSIONS.contains(&release(version))
}

/// 0.2.1-rc.2 is a 0.2.1, and 0.2.10 is not.
fn release(version: &str) -> &str {
    version.split(['-', '+']).next().unwrap_or(version)
}

fn untested_step() -> String {
    format!("this version is untested, so try one of {}", TESTED_VERSIONS.join(", "))
}

/// What a connected Harness is.
pub(crate) struct Version {
    /// 0.1.x, which does not tell its version over the API.
    early: bool,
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
        let (early, told) = match api.call::<Vec<Bundle>>("pluginManager/listBundles", &json!({})).await {
            Ok(bundles) => {
                let base = bundles.into_iter().find(|bundle| bundle.name == "@deepseek-ai/dsh-base");
                (false, base.and_then(|bundle| bundle.version))
            }
            Err(error) if wire::has_code(&error, wire::UNKNOWN_METHOD) => (true, Some("0.1.x".into())),
            Err(HarnessError::Refused { .. }) => (false, None),
            Err(error) => return Err(error),
        };
        Ok(Self { early, told, printed: OnceLock::new() })
    }

    /// Takes the name from the program. What it can do is still known from its answers.
    pub fn launched_as(&self, printed: &Printed) {
        if let Some(name) = &printed.0 {
            self.printed.get_or_init(|| name.clone());
        }
    }

    pub fn name(&self) -> Option<String> {
        self.printed.get().or(self.told.as_ref()).cloned()
    }

    pub fn lists_jobs(&self) -> bool {
        !self.early
    }

    /// Whether `session/create` with a started session's id gives that session, and not a new one.
    pub fn reopens_sessions(&self) -> bool {
        self.early
    }

    /// Names the version in an error that it may be the cause of.
    pub fn explain(&self, mut error: HarnessError) -> HarnessError {
        let Some(name) = self.name() else { return error };
        let (words, step) = match &mut error {
            HarnessError::Refused { call, message, .. }
                if self.early && matches!(call.as_str(), "session/create" | "agentPresets/list") =>
            {
                (message, format!("if it lacks presets, {WHEEL_STEP}"))
            }
            HarnessError::Refused { message, .. } | HarnessError::Disconnected(message)
                if !is_tested(&name) =>
            {
                (message, untested_step())
            }
            _ => return error,
        };
        // In front, since long messages are cut.
        *words = format!("[Harness {name}: {step}] {words}");
        error
    }
}

/// What `dsh --version` printed, if that was a version.
#[derive(Clone, Default, serde::Serialize, Deserialize)]
pub(crate) struct Printed(Option<String>);

impl Printed {
    /// A program that does not tell is tried all the same, if it [may use](Self::may_use) its home.
    pub async fn ask(tree: &mut Tree, mut dsh: Command) -> Self {
        dsh.arg("--version").stdout(Stdio::piped()).stderr(Stdio::null());
        let Ok(child) = tree.spawn(&mut dsh) else { return Self(None) };
        let output = timeout(ASK_LIMIT, child.wait_with_output()).await;
        tree.end().await;
        let output = output.ok().and_then(std::result::Result::ok).filter(|it| it.status.success());
        output.map_or(Self(None), |output| Self::within(&String::from_utf8_lossy(&output.stdout)))
    }

    fn within(output: &str) -> Self {
        let mut words = output.split_whitespace().map(|word| word.trim_start_matches('v'));
        let is_version = |word: &&str| {
            word.contains('.') && release(word).split('.').all(|number| number.parse::<u32>().is_ok())
        };
        Self(words.rfind(is_version).map(Into::into))
    }

    /// Refuses a start that could leave two writers on one session. An unknown version could.
    pub fn may_use(&self, home: &Path) -> std::result::Result<(), Failure> {
        let (name, other_step) = match &self.0 {
            Some(name) if release(name) != LOCKLESS => return Ok(()),
            Some(name) => (name.clone(), "use 0.2.1"),
            None => (format!("of unknown version, which may be {LOCKLESS},"), "make `dsh --version` work"),
        };
        let Some(pid) = process::harness_using(home) else { return Ok(()) };
        Err(Failure::new(
            "harness-home-in-use",
            &format!("Harness {name} cannot share its home"),
            home.display(),
            format_args!("another dsh (pid {pid}) is using it, and {LOCKLESS} does not lock sessions"),
            format!(
                "stop that dsh, attach to it with harness.url, set another harness.home, or {other_step}"
            ),
        ))
    }

    /// The failure of a start that wrote `log`. `fix` is the step if the version suggests no better one.
    pub fn start_failure(&self, program: &Path, why: &str, log: &str, fix: &str) -> Failure {
        let fix = match &self.0 {
            _ if log.contains("Cannot find package '@deepseek-ai/dsh-session-title-llm'") => {
                WHEEL_STEP.into()
            }
            Some(name) if !is_tested(name) => format!("{fix}; {}", untested_step()),
            _ => fix.to_owned(),
        };
        let version = self.0.as_ref().map(|name| format!(", version {name}")).unwrap_or_default();
        let value = format!("{}{version}", program.display());
        Failure::new("harness-start-failed", "Harness did not start", value, why, fix)
    }
}

/// The arguments of `commands/execute`. 0.1.2, known by its log format, has another name for the third.
pub(crate) async fn command_args(connection: &Connection, session: &SessionId, line: &str) -> Result<Value> {
    let oldest = connection.version.early && follow::log_format(connection, session).await? == 0;
    let attachments = if oldest { "images" } else { "submittedAttachments" };
    Ok(json!({"agentId": session, "line": line, attachments: []}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_found_among_other_words_and_judged_by_its_release() {
        assert_eq!(Printed::within("using node 22.1\ndsh v0.1.2-rc.1\r\n").0.as_deref(), Some("0.1.2-rc.1"));
        assert_eq!(Printed::within("error 2: no such option.").0, None);
        assert_eq!(["0.1.5-rc.1", "0.2.1", "0.2.10", "0.1.3"].map(is_tested), [true, true, false, false]);
    }
}
