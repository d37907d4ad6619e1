//! Drives the built `hermes-dsh-bridge` binary from outside.

mod builder;
mod mcp;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::Signal;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

pub use self::builder::BridgeBuilder;
use crate::Scratch;
use crate::dsh::last_link;
use crate::process::{Server, end_if_in_world, read_log, show_log_on_panic};
use crate::wait::poll;

/// A bridge in a [`Scratch`] world. Dropping it ends the server and the Harness that it manages.
pub struct Bridge {
    setup: BridgeBuilder,
    config: PathBuf,
    log: PathBuf,
    http: reqwest::Client,
    server: Option<Server>,
}

/// What `server.json` holds once the server listens.
#[derive(Deserialize)]
struct Listening {
    pid: u32,
    url: String,
}

/// What `harness/process.json` holds once a managed Harness is started.
#[derive(Deserialize)]
struct Managed {
    pid: u32,
}

impl Bridge {
    /// Starts from a free port, a state folder in `scratch`, and the pinned Harness in managed mode.
    ///
    /// In a test, `binary` is `env!("CARGO_BIN_EXE_hermes-dsh-bridge")`.
    pub fn builder(binary: impl Into<PathBuf>, scratch: &Scratch) -> BridgeBuilder {
        BridgeBuilder::new(binary.into(), scratch)
    }

    fn new(setup: BridgeBuilder) -> Self {
        // A folder of its own, because the bridge protects the folder of its settings from tasks.
        let folder = setup.scratch.root().join(format!("bridge-{}", Uuid::new_v4()));
        let (config, log) = (folder.join("config.yaml"), folder.join("serve.log"));
        fs::create_dir(folder).unwrap();
        fs::write(&config, format!("{:#}\n", setup.settings)).unwrap();
        Self {
            setup,
            config,
            log,
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
            server: None,
        }
    }

    /// The binary with `args`, then `--config FILE`, in the server's environment.
    pub fn cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> tokio::process::Command {
        let mut command = tokio::process::Command::from(self.command(args));
        command.kill_on_drop(true);
        command
    }

    fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = self.setup.scratch.command(&self.setup.binary);
        command.env_clear().envs(&self.setup.env).args(args).arg("--config").arg(&self.config);
        command
    }

    /// Stops the server if it runs, then starts it on the same state and waits until it listens.
    pub async fn restart(&mut self) {
        if self.server.is_some() {
            self.stop().await;
        }
        let mut server = Server::spawn(self.command(["serve"]), &self.log);
        let pid = server.pid();
        server.ready("the bridge to listen", || self.listening().filter(|found| found.pid == pid)).await;
        self.server = Some(server);
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn stop(&mut self) -> ExitStatus {
        self.end_with(Signal::TERM).await
    }

    /// Sends SIGINT, as Ctrl-C does, and waits for the exit.
    pub async fn interrupt(&mut self) -> ExitStatus {
        self.end_with(Signal::INT).await
    }

    /// Sends SIGKILL and waits for the exit. A managed Harness lives on.
    pub async fn kill9(&mut self) {
        self.end_with(Signal::KILL).await;
    }

    async fn end_with(&mut self, signal: Signal) -> ExitStatus {
        self.server.take().expect("the bridge was started").stop(signal).await
    }

    /// The MCP endpoint. With port 0 it changes at each start.
    pub fn url(&self) -> String {
        self.listening().expect("the bridge is listening").url
    }

    /// The server's process id.
    pub fn pid(&self) -> u32 {
        self.listening().expect("the bridge is listening").pid
    }

    /// The bearer token.
    pub fn token(&self) -> String {
        let token = fs::read_to_string(self.state_dir().join("token"));
        token.expect("the bridge has written its token").trim().to_owned()
    }

    /// All that `serve` has printed, over every start.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    /// The program that the server and the commands run.
    pub fn binary(&self) -> &Path {
        &self.setup.binary
    }

    /// The settings file.
    pub fn config_path(&self) -> &Path {
        &self.config
    }

    /// The state folder.
    pub fn state_dir(&self) -> &Path {
        Path::new(self.setup.settings["stateDir"].as_str().expect("the settings name a stateDir"))
    }

    /// The process id that the bridge has stored for its managed Harness.
    pub fn harness_pid(&self) -> Option<u32> {
        self.read_state("harness/process.json").map(|Managed { pid }| pid)
    }

    /// The newest link that a managed Harness has printed. Waits for the first.
    pub async fn harness_link(&self) -> String {
        poll("the managed Harness's link", || {
            let files =
                fs::read_dir(self.state_dir().join("harness")).ok()?.flatten().map(|entry| entry.path());
            let logs = files.filter(|path| path.extension().is_some_and(|extension| extension == "log"));
            last_link(&read_log(
                &logs.max_by_key(|log| log.metadata().and_then(|meta| meta.modified()).ok())?,
            ))
        })
        .await
    }

    fn listening(&self) -> Option<Listening> {
        self.read_state("server.json")
    }

    fn read_state<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.state_dir().join(name)).ok()?).ok()
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        show_log_on_panic(&self.log);
        self.server = None;
        let world = self.setup.scratch.root();
        // A command may have started a detached server.
        if let Some(detached) = self.listening() {
            end_if_in_world(detached.pid, world);
        }
        if let Some(pid) = self.harness_pid() {
            end_if_in_world(pid, world);
        }
    }
}
