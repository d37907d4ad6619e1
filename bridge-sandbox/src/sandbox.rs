//! One task's sandbox, as its owner uses it.

use std::{
    fs, io,
    os::unix::{fs::symlink, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use bridge_core::SandboxMode;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{
    channel::Channel,
    check::Check,
    error::{Error, Result},
    helper::{self, NO_SANDBOX, Role},
    layout::{self, Layout, SESSIONS},
    protocol::{Findings, KeeperRequest},
};

/// A keeper can be killed, or be leaving, just as it is called.
const TRIES: usize = 3;

/// A handle on a sandbox. Its processes do not depend on it. Every call blocks.
#[derive(Clone, Debug)]
pub struct Sandbox {
    pub(crate) layout: Layout,
    pub(crate) program: PathBuf,
}

impl Sandbox {
    /// The name that it was made under.
    pub fn name(&self) -> &str {
        &self.layout.name
    }

    /// Makes a tier ready, or says why this machine cannot.
    pub fn start(&self, tier: SandboxMode) -> Result<()> {
        self.call(&KeeperRequest::Start { tier }).map(|((), _)| ())
    }

    /// From now on, all that this session and its sub-agents do happens in this sandbox.
    pub fn bind(&self, session: &str) -> Result<()> {
        let sessions = self.layout.root.join(SESSIONS);
        let target = Path::new("..")
            .join(self.layout.policy().strip_prefix(&self.layout.root).unwrap_or(Path::new("")));
        let link = tempfile::Builder::new().make_in(&sessions, |place| symlink(&target, place))?;
        link.persist(sessions.join(layout::file_name_for(session.as_bytes()))).map_err(io::Error::from)?;
        Ok(())
    }

    /// Starts a shell command as the agent's own would run.
    pub fn start_check(&self, command: &str, folder: &Path, tier: SandboxMode) -> Result<Check> {
        let ((), keeper) = self.call(&KeeperRequest::Begin { tier })?;
        let ((), init) = self.call(&KeeperRequest::Attach { tier })?;
        Check::start(keeper, init, command, folder)
    }

    /// Runs `work`, which gets a way to start programs at a tier: a command to which it adds the program and its
    /// arguments, for a given folder. All of that is one call to the keeper.
    pub fn with_commands<T>(
        &self,
        tier: SandboxMode,
        work: impl FnOnce(&dyn Fn(&Path) -> Command) -> T,
    ) -> Result<T> {
        self.start(tier)?;
        let ((), mut keeper) = self.call(&KeeperRequest::Begin { tier })?;
        let value = work(&|folder| {
            let mut command = helper::command(&self.program, Role::Enter);
            command.arg(&self.layout.root).args([self.name(), tier.as_str()]).arg(folder).arg("{}");
            command
        });
        keeper.call::<IgnoredAny>(&KeeperRequest::Settle).map(|_| value)
    }

    /// What the task did here. With `stop`, every process is ended first.
    pub fn finish(&self, stop: bool) -> Result<Findings> {
        if !self.is_live() {
            return Ok(Findings::default());
        }
        self.call(&KeeperRequest::Finish { stop }).map(|(findings, _)| findings)
    }

    /// Lets the sandbox go, now or when the last of its commands ends.
    pub fn release(&self) -> Result<()> {
        if self.is_live() {
            self.call::<IgnoredAny>(&KeeperRequest::Release)?;
        }
        Ok(())
    }

    /// Ends all its processes, and returns whether a command was among them. Unless it has been released,
    /// its files stay, and it starts again when it is next used.
    pub fn stop(&self) -> Result<bool> {
        if !self.is_live() {
            return Ok(false);
        }
        let (any_ran, mut keeper) = self.call(&KeeperRequest::Stop)?;
        // The connection ends with the keeper.
        let _ = keeper.receive::<IgnoredAny>();
        Ok(any_ran)
    }

    /// Removes it for good. A session that is still bound to it can then use no tool.
    pub fn forget(&self) -> Result<()> {
        let _ = fs::remove_file(self.layout.held());
        self.stop()?;
        match fs::remove_file(self.layout.policy()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn is_live(&self) -> bool {
        self.layout.live().exists() && self.layout.policy().exists()
    }

    /// Returns the reply, and the connection.
    fn call<T: DeserializeOwned>(&self, request: &KeeperRequest) -> Result<(T, Channel)> {
        let attempt = || {
            let mut keeper = self.layout.connect().or_else(|_| {
                self.start_keeper()?;
                Ok::<_, Error>(self.layout.connect()?)
            })?;
            Ok((keeper.call(request)?, keeper))
        };
        for _ in 1..TRIES {
            match attempt() {
                Err(Error::Io(_)) => {}
                outcome => return outcome,
            }
        }
        attempt()
    }

    fn start_keeper(&self) -> Result<()> {
        let mut command = helper::command(&self.program, Role::Keeper);
        command.arg(&self.layout.root).arg(&self.layout.name);
        let mut keeper = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let errors = keeper.stderr.take().map(io::read_to_string).transpose()?.unwrap_or_default();
        if !errors.is_empty() {
            let (why, is_unavailable) =
                (errors.trim().to_owned(), keeper.wait()?.code() == Some(NO_SANDBOX.into()));
            return Err(if is_unavailable { Error::Unavailable(why) } else { Error::Io(why) });
        }
        let sandbox = self.clone();
        thread::Builder::new().spawn(move || {
            // A killed keeper has not swept the git folders. The next one does that first.
            if keeper.wait().is_ok_and(|status| status.signal().is_some()) && !sandbox.layout.held().exists()
            {
                let _ = sandbox.release();
            }
        })?;
        Ok(())
    }
}
