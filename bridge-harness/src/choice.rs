//! Which `dsh` a managed Harness is, and which home it runs on. Nothing else decides either.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use bridge_core::harness::{Instance, Unavailable, Warning};
use tokio::time::timeout;

use crate::{
    Launch,
    blocking::blocking,
    home,
    process::Tree,
    venv,
    version::{self, MINIMUM_VERSION},
};

const VERSION_LIMIT: Duration = Duration::from_secs(30);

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
    /// Why the user's program or home is passed over.
    pub warnings: Vec<Warning>,
}

impl Launch {
    /// Runs the user's `dsh --version`, looks at their home, and changes nothing.
    pub async fn choose(&self) -> Result<Choice, Unavailable> {
        let program = self.blocking(Self::users_program).await;
        let version = match &program {
            Some(program) => self.ask_version(program).await?,
            None => None,
        };
        self.blocking(|launch| launch.choose_with(program, version)).await
    }

    /// The choice, given the user's program and the version that it printed. Blocks.
    fn choose_with(
        &self,
        mut program: Option<PathBuf>,
        mut version: Option<String>,
    ) -> Result<Choice, Unavailable> {
        let is_too_old = version.as_deref().is_some_and(version::is_too_old);
        let mut warnings = Vec::new();
        if let Some(found) = &program {
            // A program that the user has named is tried even if it tells no version, as a wrapper may not.
            if is_too_old || (version.is_none() && self.command.is_none()) {
                warnings.push(self.pass_over(found.clone(), version.clone())?);
                program = None;
            }
        } else if let Some(command) = &self.command {
            return Err(Unavailable::NoSuchProgram(command.clone()));
        } else if !self.has_private_installation() {
            return Err(Unavailable::NotOnPath);
        }
        if program.is_none() {
            program = venv::installed(&self.state_dir);
            version = Some(venv::RELEASE.into());
        }

        let mut choice = Choice { program, version, home: self.home.clone(), old_home: None, warnings };
        if is_too_old || home::was_replaced(self) || home::is_old(&self.home) {
            choice.home = self.own_home();
            choice.old_home = Some(self.home.clone());
            choice.warnings.push(Warning::OldHome {
                old_home: self.home.clone(),
                home: self.own_home(),
                marker: home::marker_file(self),
                needed: MINIMUM_VERSION,
            });
        }
        Ok(choice)
    }

    /// Whether it is there or may be made. With `install` off, it never replaces a named program.
    fn has_private_installation(&self) -> bool {
        self.install || (self.command.is_none() && venv::installed(&self.state_dir).is_some())
    }

    /// The warning that `program` is not used, or its refusal if nothing can replace it.
    fn pass_over(&self, program: PathBuf, version: Option<String>) -> Result<Warning, Unavailable> {
        let is_replaceable = self.has_private_installation();
        match version {
            Some(version) if is_replaceable => {
                Ok(Warning::TooOld { program, version, needed: MINIMUM_VERSION })
            }
            Some(version) => Err(version::too_old(Instance::Found(program), version)),
            None if is_replaceable => Ok(Warning::NotHarness(program)),
            None => Err(Unavailable::NotHarness(program)),
        }
    }

    /// What `program --version` prints, if that is a version of Harness.
    async fn ask_version(&self, program: &Path) -> Result<Option<String>, Unavailable> {
        // A wheel tells its version only if it has a home, and an unknown program must not get the user's.
        let prepared = blocking(|| {
            let home = tempfile::tempdir()?;
            Tree::new(home.path()).map(|tree| (home, tree))
        });
        let (home, mut tree) = prepared.await.map_err(|error| Unavailable::NoTempFolder {
            program: program.to_owned(),
            cause: error.to_string(),
        })?;
        let mut dsh = self.dsh(program, home.path());
        dsh.arg("--version").stdout(Stdio::piped()).stderr(Stdio::null());
        let ran = timeout(VERSION_LIMIT, async { tree.spawn(&mut dsh)?.wait_with_output().await }).await;
        // Dropping these walks `/proc` and removes a folder.
        blocking(move || drop((tree, home))).await;
        Ok(match ran {
            Ok(Ok(output)) if output.status.success() => {
                version::printed_in(&String::from_utf8_lossy(&output.stdout))
            }
            _ => None,
        })
    }
}
