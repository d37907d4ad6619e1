//! Harness's errors and warnings as callers are told of them: with the next step in this product's terms.

use std::fmt::Display;

use bridge_core::{
    ErrorCode, HarnessError,
    harness::{Instance, Unavailable, Warning, Wording},
};

use crate::Failure;

/// Makes Harness's status and log lines name the bridge's settings.
pub const HARNESS_WORDING: Wording =
    Wording { unavailable: |cause| Failure::from(cause.clone()).error, warning: warning_text };

const OR_MANAGED: &str = "or remove harness.url to let the bridge start its own";
const GET_HARNESS: &str = "install Harness, name it in harness.command, or set harness.install to true";

impl From<HarnessError> for Failure {
    fn from(error: HarnessError) -> Self {
        match error {
            HarnessError::Unavailable(cause) => cause.into(),
            HarnessError::Disconnected(cause) => Self::new(
                ErrorCode::HarnessDisconnected,
                "lost the connection",
                "Harness",
                cause,
                "try again",
            ),
            HarnessError::SessionNotFound(id) => Self::new(
                ErrorCode::SessionNotFound,
                "unknown session",
                id,
                "Harness has no such session",
                "check the id, or leave sessionId out",
            ),
            HarnessError::SessionInOtherHome(id, home) => Self::new(
                ErrorCode::SessionReadOnly,
                "the session can be read but not continued",
                id,
                format_args!("it is in {}, and the bridge's Harness runs on another home", home.display()),
                "read it with session_log, and start a task without sessionId",
            ),
            HarnessError::SessionHeld(id) => Self::new(
                ErrorCode::SessionHeld,
                "session in use",
                id,
                "another dsh process has it loaded",
                "stop that dsh, or attach the bridge to it with harness.url",
            ),
            HarnessError::SessionNotBlank(id) => Self::new(
                ErrorCode::SessionNotBlank,
                "cannot change the preset of",
                id,
                "it has already had a turn",
                "start a task with that preset instead",
            ),
            HarnessError::InvalidTitle(why) => {
                Self::new(ErrorCode::InvalidArgument, "invalid argument", "title", why, "give a few words")
            }
            HarnessError::Refused { call, code, message } => Self::new(
                ErrorCode::HarnessRefused,
                "Harness refused",
                call,
                format_args!("{code}: {message}"),
                "see Harness's log",
            ),
            other => {
                Self::new(ErrorCode::HarnessRefused, "cannot use", "Harness", other, "see Harness's log")
            }
        }
    }
}

impl From<Unavailable> for Failure {
    fn from(cause: Unavailable) -> Self {
        match cause {
            Unavailable::Stopped => Self::new(
                ErrorCode::HarnessStopped,
                "not connected",
                "Harness",
                "the bridge was stopped",
                "start it again",
            ),
            Unavailable::BadLink => Self::new(
                ErrorCode::HarnessBadLink,
                "not a link to Harness",
                "harness.url",
                "it must look like http://127.0.0.1:3080/?token=…",
                "paste the link that `dsh web` prints",
            ),
            Unavailable::LoginRefused(origin) => Self::new(
                ErrorCode::HarnessLogin,
                "cannot log in to Harness",
                origin,
                "it does not accept the link, whose token is new at each of its starts",
                "set harness.url to the link that the running `dsh web` printed",
            ),
            Unavailable::Unreachable { origin, start_command, cause } => {
                let fix = format!("start `{start_command}` there, {OR_MANAGED}");
                Self::new(ErrorCode::HarnessUnreachable, "cannot reach Harness", origin, cause, fix)
            }
            Unavailable::PluginMissing { origin, start_command } => {
                let fix = format!("stop it and start it as `{start_command}`, {OR_MANAGED}");
                Self::new(
                    ErrorCode::PluginNeeded,
                    "cannot use Harness",
                    origin,
                    "it lacks this bridge's plugin",
                    fix,
                )
            }
            Unavailable::CannotConfine { instance, fault, tested } => {
                let fix = format!("use Harness {tested}, or upgrade the bridge");
                Self::new(
                    ErrorCode::PluginNeeded,
                    "cannot confine the agents of Harness",
                    instance,
                    fault,
                    fix,
                )
            }
            Unavailable::TooOld { instance, version, needed } => {
                let why = format!("it is version {version}, and the bridge needs {needed} or later");
                let fix = match &instance {
                    Instance::Found(_) => "upgrade it, or set harness.install to true".to_owned(),
                    Instance::Started(_) => "upgrade it, or remove harness.command".to_owned(),
                    Instance::Attached { start_command, .. } => {
                        format!("upgrade it to {needed} and start it as `{start_command}`, {OR_MANAGED}")
                    }
                };
                Self::new(ErrorCode::HarnessTooOld, "cannot use Harness", instance, why, fix)
            }
            Unavailable::NoSuchProgram(program) => {
                let fix = "correct harness.command, or remove it to use the dsh on PATH";
                not_found(program.display(), "no such executable", fix)
            }
            Unavailable::NotOnPath => not_found("dsh", "it is not on PATH", GET_HARNESS),
            Unavailable::NotHarness(program) => {
                not_found(program.display(), "it tells no version of Harness", GET_HARNESS)
            }
            Unavailable::PythonMissing(package) => not_installed(
                ErrorCode::PythonMissing,
                &package,
                "python3 is not on PATH",
                "install Python 3.10 or later",
            ),
            Unavailable::VenvFailed { package, output } => {
                let fix = "install Python's venv module (Debian and Ubuntu: apt install python3-venv)";
                not_installed(
                    ErrorCode::VenvFailed,
                    &package,
                    &format!("python3 -m venv failed: {output}"),
                    fix,
                )
            }
            Unavailable::PipFailed { package, output } => {
                let fix =
                    "check the network, pip's index or proxy settings, and that Python is 3.10 or later";
                not_installed(ErrorCode::PipFailed, &package, &format!("pip failed: {output}"), fix)
            }
            Unavailable::StartFailed { program, version, try_version, cause, log } => {
                let mut value = program.display().to_string();
                if let Some(version) = version {
                    value += &format!(", version {version}");
                }
                let mut fix = format!(
                    "see {}, and check harness.command, harness.home and harness.args",
                    log.display()
                );
                if let Some(tested) = try_version {
                    fix += &format!("; this version is untested, so try {tested}");
                }
                Self::new(ErrorCode::HarnessStartFailed, "Harness did not start", value, cause, fix)
            }
            Unavailable::Unwritable { path, cause } => {
                let fix = "make it writable, or set stateDir to another folder";
                Self::new(ErrorCode::HarnessStateDir, "cannot write", path.display(), cause, fix)
            }
            Unavailable::NoTempFolder { program, cause } => Self::new(
                ErrorCode::NoTempFolder,
                "cannot make a temporary folder for",
                program.display(),
                cause,
                "set TMPDIR to a folder that can be written",
            ),
            other => Self::new(ErrorCode::HarnessDown, "cannot use", "Harness", other, "see Harness's log"),
        }
    }
}

fn not_found(program: impl Display, why: &str, fix: &str) -> Failure {
    Failure::new(ErrorCode::HarnessNotFound, "cannot find Harness", program, why, fix)
}

fn not_installed(code: ErrorCode, package: &str, why: &str, fix: &str) -> Failure {
    let fix = format!("{fix}, or install dsh yourself and name it in harness.command");
    Failure::new(code, "cannot install Harness", package, why, fix)
}

fn warning_text(warning: &Warning) -> String {
    const INSTEAD: &str = "so the bridge uses an installation of its own";
    match warning {
        Warning::TooOld { program, version, needed } => {
            format!(
                "{} is version {version}, {INSTEAD}; upgrade it to {needed} to have it used",
                program.display()
            )
        }
        Warning::NotHarness(program) => format!(
            "{} tells no version of Harness, {INSTEAD}; if it is Harness, name it in harness.command",
            program.display()
        ),
        Warning::OldHome { old_home, home, marker, needed } => format!(
            "{} is left to an older Harness and only read, so the bridge's runs on {}; to go back, run \
             {needed} on it yourself, delete {} and restart the bridge",
            old_home.display(),
            home.display(),
            marker.display(),
        ),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bridges_wording_names_its_settings() {
        let cause = Unavailable::StartFailed {
            program: "/bin/dsh".into(),
            version: Some("0.3.0".into()),
            try_version: Some("0.2.1"),
            cause: "it exited".into(),
            log: "/state/dsh.log".into(),
        };
        assert_eq!((Wording::default().unavailable)(&cause), "Harness at /bin/dsh did not start: it exited");
        let failure = Failure::from(HarnessError::from(cause.clone()));
        assert_eq!(failure.code, ErrorCode::HarnessStartFailed);
        assert_eq!(
            failure.error,
            "Harness did not start: /bin/dsh, version 0.3.0 (it exited; see /state/dsh.log, and check \
             harness.command, harness.home and harness.args; this version is untested, so try 0.2.1)"
        );
        assert_eq!((HARNESS_WORDING.unavailable)(&cause), failure.error);
    }
}
