//! A real `dsh web` that the test owns.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use regex::Regex;
use rustix::process::Signal;
use uuid::Uuid;

use crate::process::{Server, read_log, show_log_on_panic};
use crate::{Remote, Scratch, install};

/// A running Harness, for attached mode and as the oracle. Ended on drop.
pub struct Dsh {
    // Declared first, so that it ends before its world is removed.
    server: Server,
    link: String,
    log: PathBuf,
    _scratch: Scratch,
}

impl Dsh {
    /// Starts the pinned Harness as it comes, on a free port. No bridge can attach to it.
    pub async fn start(scratch: &Scratch) -> Self {
        let mut command = scratch.command(install::harness());
        command.args(["web", "--no-open", "--port", "0"]);
        Self::start_with(scratch, command).await
    }

    /// Starts the pinned Harness with a patch on `port`: 0, or a [`free_port`](crate::free_port) to use again.
    pub async fn start_patched(scratch: &Scratch, patch: &Path, port: u16) -> Self {
        let mut command = scratch.command(install::harness());
        command.args(["web", "--patch"]).arg(patch).args(["--no-open", "--port", &port.to_string()]);
        Self::start_with(scratch, command).await
    }

    /// Starts a `dsh web` command made with [`Scratch::command`], for another version, patch or environment.
    pub async fn start_with(scratch: &Scratch, command: Command) -> Self {
        let log = scratch.root().join(format!("dsh-{}.log", Uuid::new_v4()));
        let mut server = Server::spawn(command, &log);
        let link = server.ready("dsh web to print its link", || last_link(&read_log(&log))).await;
        Self { server, link, log, _scratch: scratch.clone() }
    }

    /// The link that it printed: `http://127.0.0.1:PORT/?token=TOKEN`.
    pub fn link(&self) -> &str {
        &self.link
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        reqwest::Url::parse(&self.link).unwrap().port().unwrap()
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.server.pid()
    }

    /// A new client of it.
    pub async fn remote(&self) -> Remote {
        Remote::connect(&self.link).await
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn stop(&mut self) {
        self.server.stop(Signal::TERM).await;
    }

    /// Sends SIGKILL and waits for the exit.
    pub async fn kill9(&mut self) {
        self.server.stop(Signal::KILL).await;
    }
}

impl Drop for Dsh {
    fn drop(&mut self) {
        show_log_on_panic(&self.log);
    }
}

/// The newest launch link in a Harness's output. The space after it shows that it is whole.
pub(crate) fn last_link(output: &str) -> Option<String> {
    static LINK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(http://[^/\s]+/\?token=[\w-]+)\s").unwrap());
    LINK.captures_iter(output).last().map(|found| found[1].to_owned())
}
