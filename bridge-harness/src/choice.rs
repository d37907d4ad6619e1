//! Which `dsh` a managed Harness is, and which home it runs on. Nothing else decides either.

use std::path::{Path, PathBuf};

use bridge_core::{ErrorCode, Failure};

use crate::{
    Launch, home, install,
    version::{self, MINIMUM_VERSION},
};

/// What a [`Launch`] comes to on this machine.
pub struct Choice {
    /// The `dsh` to run, or `None` if it has to be installed first.
    pub program: Option<PathBuf>,
    /// What the program says that it is.
    pub version: Option<String>,
    /// Its `$DSH_HOME`.
    pub home: PathBuf,
    /// The user's home, if that is an older Harness's and so is only read.
    pub old_home: Option<PathBuf>,
    /// Why the user's program or home is passed over, and how to change that.
    pub warning: Option<String>,
}

impl Launch {
    /// Runs the user's `dsh --version`, looks at their home, and changes nothing.
    pub async fn choose(&self) -> Result<Choice, Failure> {
        let (mut program, mut version) = (self.users_program(), None);
        let (mut warnings, mut is_too_old) = (Vec::new(), false);
        if let Some(found) = &program {
            version = version::ask(self, found).await?;
            is_too_old = version.as_deref().is_some_and(version::is_too_old);
            // A program that the user has named is tried even if it tells no version, as a wrapper may not.
            if is_too_old || (version.is_none() && self.command.is_none()) {
                warnings.push(self.pass_over(found, version.as_deref())?);
                program = None;
            }
        } else if let Some(command) = &self.command {
            let fix = "correct harness.command, or remove it to use the dsh on PATH";
            return Err(not_found(command, "no such executable", fix));
        } else if !self.has_private_installation() {
            return Err(not_found("dsh".as_ref(), "it is not on PATH", GET_HARNESS));
        }
        if program.is_none() {
            (program, version) = (install::installed(&self.state_dir), Some(install::RELEASE.into()));
        }

        let (mut home, mut old_home) = (self.home.clone(), None);
        if is_too_old || home::was_replaced(self) || home::is_old(&self.home) {
            (home, old_home) = (self.own_home(), Some(self.home.clone()));
            warnings.push(format!(
                "{} is left to an older Harness and only read, so the bridge's runs on {}; to go back, run \
                 {MINIMUM_VERSION} on it yourself, delete {} and restart the bridge",
                self.home.display(),
                home.display(),
                home::record_file(self).display(),
            ));
        }
        let warning = (!warnings.is_empty()).then(|| warnings.join(". "));
        Ok(Choice { program, version, home, old_home, warning })
    }

    /// Whether it is there or may be made. With `install` off, it never replaces a named program.
    fn has_private_installation(&self) -> bool {
        self.install || (self.command.is_none() && install::installed(&self.state_dir).is_some())
    }

    /// The warning that `program` is not used, or its refusal if nothing can replace it.
    fn pass_over(&self, program: &Path, version: Option<&str>) -> Result<String, Failure> {
        let (name, instead) = (program.display(), "so the bridge uses an installation of its own");
        match (version, self.has_private_installation()) {
            (Some(version), true) => Ok(format!(
                "{name} is version {version}, {instead}; upgrade it to {MINIMUM_VERSION} to have it used"
            )),
            (Some(version), false) => {
                Err(version::too_old(name, version, "upgrade it, or set harness.install to true"))
            }
            (None, true) => Ok(format!(
                "{name} tells no version of Harness, {instead}; if it is Harness, name it in harness.command"
            )),
            (None, false) => Err(not_found(program, "it tells no version of Harness", GET_HARNESS)),
        }
    }
}

const GET_HARNESS: &str = "install Harness, name it in harness.command, or set harness.install to true";

fn not_found(name: &Path, why: &str, fix: &str) -> Failure {
    Failure::new(ErrorCode::HarnessNotFound, "cannot find Harness", name.display(), why, fix)
}
