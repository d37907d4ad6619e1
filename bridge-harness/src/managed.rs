//! Starting, adopting and restarting a Harness of our own.

use std::{
    collections::BTreeMap,
    env,
    fmt::Display,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    net::{SocketAddr, TcpListener},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use bridge_core::{
    Failure,
    harness::{HarnessState, HarnessStatus},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    process::Child,
    time::{sleep, timeout},
};

use crate::{
    Choice, Launch,
    connection::{Connection, OpenError, Opened},
    home, install,
    link::{self, Link},
    plugin::{self, Plugin},
    process::{Identity, POLL, Tree},
    state_dir::{self, unwritable},
    supervisor::Source,
    version,
};

const START_LIMIT: Duration = Duration::from_secs(90);
/// How long a Harness that runs may fail to answer before it is replaced.
const REJOIN_LIMIT: Duration = Duration::from_secs(30);
/// How often a Harness that has just started may refuse its own link.
const LOGIN_TRIES: usize = 25;
const ADDRESS: &str = "address.json";
const RECORD: &str = "process.json";
/// The name of a managed Harness's log, in [`Launch::state_dir`].
pub const LOG: &str = "dsh.log";

pub(crate) struct Managed {
    launch: Launch,
    tree: Option<Tree>,
    /// The Harness that we use, once it has answered.
    running: Option<Record>,
    /// Kept to be reaped. An adopted Harness is not our child.
    child: Option<Child>,
}

/// What the next bridge needs to adopt Harness.
#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    process: Identity,
    owner: String,
    settings: String,
    link: String,
    version: Option<String>,
    warning: Option<String>,
}

/// Ends a managed Harness that outlived a killed owner, and all that it started. Returns its pid, if it ran.
///
/// No [`Dsh`](crate::Dsh) may be using the state folder.
pub async fn end_leftover(launch: &Launch) -> Option<u32> {
    let mut managed = Managed::new(launch.clone());
    let pid = managed.first_pid();
    managed.end().await;
    pid
}

/// The link of the Harness that is managed from `state_dir`, by this process or another.
pub fn stored_link(state_dir: &Path) -> Option<String> {
    state_dir::read_json::<Record>(&state_dir.join(RECORD)).map(|record| record.link)
}

#[async_trait]
impl Source for Managed {
    fn first_pid(&self) -> Option<u32> {
        Some(self.tree.as_ref()?.root()?.pid)
    }

    async fn connect(&mut self, status: &Mutex<HarnessStatus>) -> Result<Opened, Failure> {
        status.lock().state = HarnessState::Starting;
        self.launch.state_dir = state_dir::create(&self.launch.state_dir)?;
        if self.tree.is_none() {
            self.adopt()?;
        }
        if let Some(Record { process, link, version, warning, .. }) = &self.running {
            status.lock().pid = Some(process.pid);
            if let Ok(link) = Link::parse(link)
                && let Ok(Ok(opened)) =
                    timeout(REJOIN_LIMIT, rejoin(*process, &link, &self.launch.plugin())).await
            {
                opened.0.version.launched_as(version.as_deref());
                status.lock().warning.clone_from(warning);
                return Ok(opened);
            }
            tracing::warn!(pid = process.pid, "Harness has died or does not answer; starting another");
        }
        self.end().await;
        status.lock().pid = None;
        let started = self.start(status).await;
        if started.is_err() {
            self.end().await;
            status.lock().pid = None;
        }
        started
    }

    async fn end(&mut self) {
        if let Some(tree) = &mut self.tree {
            tree.end().await;
        }
        (self.running, self.child) = (None, None);
        let _ = fs::remove_file(self.file(RECORD));
    }
}

impl Managed {
    pub fn new(launch: Launch) -> Self {
        let mut managed = Self { launch, tree: None, running: None, child: None };
        // With no folder there is nothing to adopt, and the first attempt reports any other fault.
        let _ = managed.adopt();
        managed
    }

    fn file(&self, name: &str) -> PathBuf {
        self.launch.state_dir.join(name)
    }

    /// Takes over what an earlier bridge left, to be used if it was launched as we would launch it.
    fn adopt(&mut self) -> Result<(), Failure> {
        let dir = &self.launch.state_dir;
        let mut tree = dir.canonicalize().and_then(|dir| Tree::of(&dir)).map_err(unwritable(dir))?;
        let record = state_dir::read_json::<Record>(&self.file(RECORD));
        if let Some(record) = record.filter(|it| it.owner == tree.owner() && it.process.is_alive()) {
            tree.set_root(record.process);
            if self.settings() == record.settings {
                tracing::info!(pid = record.process.pid, "found Harness still running");
                self.running = Some(record);
            } else {
                tracing::info!(pid = record.process.pid, "ending a Harness that has other settings");
            }
        }
        self.tree = Some(tree);
        Ok(())
    }

    /// A digest of all that makes one launch differ from another, the provider's key included.
    fn settings(&self) -> String {
        let Launch { home, args, install, hidden_env, env: added, .. } = &self.launch;
        // A key counts the same whether it is inherited or added.
        let inherited = env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"DEEPSEEK_"));
        let variables: BTreeMap<_, _> = inherited.chain(added.iter().cloned()).collect();
        let built = |program: &Path| program.metadata().and_then(|file| file.modified()).ok();
        let programs =
            Vec::from_iter(self.launch.candidates().map(|it| (it.canonicalize().ok(), built(&it))));
        let patch = self.launch.plugin().patch();
        let home = std::path::absolute(home).ok();
        let mut hasher = DefaultHasher::new();
        (programs, install, home, args, hidden_env, variables, patch).hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    }

    async fn start(&mut self, status: &Mutex<HarnessStatus>) -> Result<Opened, Failure> {
        let (launch, log) = (&self.launch, self.file(LOG));
        let tree = match &mut self.tree {
            Some(tree) => tree,
            none => none.insert(Tree::of(&launch.state_dir).map_err(unwritable(&launch.state_dir))?),
        };
        let Choice { program, version, home, old_home, warning } = launch.choose().await?;
        if let Some(warning) = &warning {
            tracing::warn!("{warning}");
        }
        status.lock().warning.clone_from(&warning);
        let program = match program {
            Some(program) => program,
            None => {
                status.lock().state = HarnessState::Installing;
                let program = install::install(launch, tree).await?;
                status.lock().state = HarnessState::Starting;
                program
            }
        };
        if old_home.is_some() {
            home::record_replacement(launch)?;
        }
        let read_log = || String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
        let failed = |why: &dyn Display| {
            let fix =
                format!("see {}, and check harness.command, harness.home and harness.args", log.display());
            version::start_failure(&program, version.as_deref(), why, &fix)
        };
        let last_words = |how: String| failed(&format_args!("{how}: {}", link::last_words(&read_log())));

        let mut command = command(launch, &program, &home, &log)?;
        std::path::absolute(&home).map_err(|_| failed(&"no home folder is set"))?;
        let child = tree.spawn(&mut command).map_err(|error| failed(&error))?;
        let owner = tree.owner().to_owned();
        let child = self.child.insert(child);
        let process = child.id().and_then(Identity::of);
        // From its first moment, since the bridge refuses connections from Harness's descendants.
        status.lock().pid = child.id();

        let ready = async {
            let Some(process) = process else { return std::future::pending().await };
            let mut refusals = 0;
            while refusals < LOGIN_TRIES {
                if let Some(link) = Link::printed_in(&read_log()) {
                    match rejoin(process, &link, &launch.plugin()).await {
                        Ok(opened) => return Ok((process, link, opened)),
                        Err(OpenError::Denied) => refusals += usize::from(process.is_alive()),
                        // It has exited, which the other branch below reports.
                        Err(OpenError::Unreachable(_)) => {}
                        Err(OpenError::TooOld(name)) => {
                            let fix = "upgrade it, or remove harness.command";
                            return Err(version::too_old(program.display(), &name, fix));
                        }
                        Err(OpenError::PluginFaulty(fault)) => {
                            return Err(plugin::cannot_confine(program.display(), &fault));
                        }
                        Err(OpenError::PluginMissing) => {
                            return Err(failed(&"it did not load the bridge's plugin"));
                        }
                    }
                }
                sleep(POLL).await;
            }
            Err(failed(&"it refused the login by the link that it printed"))
        };
        let (process, link, opened) = tokio::select! {
            ready = timeout(START_LIMIT, ready) => {
                ready.map_err(|_| last_words(format!("it was not ready in {} s", START_LIMIT.as_secs())))??
            }
            exit = child.wait() => {
                return Err(last_words(exit.map_or("it exited".into(), |exit| format!("it ended with {exit}"))));
            }
        };
        opened.0.version.launched_as(version.as_deref());
        let record = Record {
            process,
            owner,
            settings: self.settings(),
            link: link.reveal().into(),
            version,
            warning,
        };
        state_dir::write_json(&self.file(RECORD), &record)?;
        state_dir::write_json(&self.file(ADDRESS), &link.address())?;
        self.running = Some(record);
        opened.0.agents.none_yet();
        Ok(opened)
    }
}

/// Connects for as long as the process lives and does not turn us away.
async fn rejoin(process: Identity, link: &Link, plugin: &Plugin) -> Result<Opened, OpenError> {
    while process.is_alive() {
        match Connection::open(link, None, plugin).await {
            Err(OpenError::Unreachable(cause)) => tracing::debug!(cause, "Harness does not answer yet"),
            answered => return answered,
        }
        sleep(5 * POLL).await;
    }
    Err(OpenError::Unreachable("it has exited".into()))
}

/// The port of the last start if it is free, since a browser's login holds for one port; else 0, for any.
fn port(dir: &Path) -> u16 {
    let last = state_dir::read_json::<SocketAddr>(&dir.join(ADDRESS));
    last.filter(|address| TcpListener::bind(address).is_ok()).map_or(0, |address| address.port())
}

/// Writes the files that Harness starts with, and gives its command line.
fn command(
    launch: &Launch,
    program: &Path,
    home: &Path,
    log: &Path,
) -> Result<tokio::process::Command, Failure> {
    let dir = &launch.state_dir;
    let patch = launch.plugin().write()?;

    // A file, because a pipe would break when the bridge is killed.
    let _ = fs::rename(log, log.with_extension("log.1"));
    let output =
        File::options().append(true).create_new(true).mode(0o600).open(log).map_err(unwritable(log))?;

    let mut command = launch.dsh(program, home);
    command.args(["--profile", "web", "--patch"]).arg(patch).args(&launch.args).arg("--no-open");
    if !launch.args.iter().any(|arg| arg == "--port" || arg.starts_with("--port=")) {
        command.args(["--port", &port(dir).to_string()]);
    }
    command.current_dir(state_dir::create(&dir.join("cwd"))?);
    command.stdout(output.try_clone().map_err(unwritable(log))?).stderr(output);
    Ok(command)
}
