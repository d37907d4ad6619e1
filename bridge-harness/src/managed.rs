//! Starting, adopting and restarting a Harness of our own.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use bridge_core::harness::{HarnessState, HarnessStatus, Instance, Unavailable, Wording};
use parking_lot::Mutex;
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};

use crate::{
    Choice, Launch,
    api::OpenError,
    connection::{Connection, Opened},
    home, install,
    login_url::LoginUrl,
    output,
    plugin::{self, Plugin},
    process::{Identity, POLL, Tree},
    record::{self, Record},
    source::Source,
    state_dir::{self, unwritable},
    version::{self, MINIMUM_VERSION},
};

const START_LIMIT: Duration = Duration::from_secs(90);
/// How long a Harness that runs may fail to answer before it is replaced.
const REJOIN_LIMIT: Duration = Duration::from_secs(30);
/// How often a Harness that has just started may refuse its own link.
const LOGIN_TRIES: usize = 25;
const ADDRESS_FILE: &str = "address.json";
/// The name of a managed Harness's log, in [`Launch::state_dir`].
pub const LOG_FILE: &str = "dsh.log";

pub(crate) struct Managed {
    launch: Launch,
    wording: Wording,
    tree: Option<Tree>,
    /// The Harness that we use, once it has answered.
    running: Option<Record>,
    /// Kept to be reaped. An adopted Harness is not our child.
    child: Option<Child>,
}

/// Ends a managed Harness that outlived a killed owner, and all that it started. Returns its pid, if it ran.
///
/// No [`Dsh`](crate::Dsh) may be using the state folder.
pub async fn end_leftover(launch: &Launch) -> Option<u32> {
    let mut managed = Managed::new(launch.clone(), Wording::default());
    let pid = managed.find_running().await;
    managed.end().await;
    pid
}

#[async_trait]
impl Source for Managed {
    async fn find_running(&mut self) -> Option<u32> {
        // With no folder there is nothing to adopt, and the first attempt reports any other fault.
        self.adopt().await.ok()?;
        Some(self.tree.as_ref()?.root()?.pid)
    }

    async fn connect(&mut self, status: &Mutex<HarnessStatus>) -> Result<Opened, Unavailable> {
        status.lock().state = HarnessState::Starting;
        self.launch.state_dir = self.launch.blocking(|launch| state_dir::create(&launch.state_dir)).await?;
        if self.tree.is_none() {
            self.adopt().await?;
        }
        if let Some(Record { process, link, version, warning, .. }) = &self.running {
            status.lock().pid = Some(process.pid);
            if let Ok(link) = LoginUrl::parse(link)
                && let Ok(Ok(opened)) =
                    timeout(REJOIN_LIMIT, connect_while_alive(*process, &link, &self.launch.plugin())).await
            {
                opened.connection.version.set_printed(version.as_deref());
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
        let _ = tokio::fs::remove_file(self.launch.state_dir.join(record::FILE)).await;
    }
}

impl Managed {
    pub fn new(launch: Launch, wording: Wording) -> Self {
        Self { launch, wording, tree: None, running: None, child: None }
    }

    /// Takes over what an earlier owner left, to be used if it was launched as we would launch it.
    async fn adopt(&mut self) -> Result<(), Unavailable> {
        let (tree, record, settings) = self
            .launch
            .blocking(|launch| {
                (new_tree(launch), Record::read(&launch.state_dir), record::settings_digest(launch))
            })
            .await;
        let mut tree = tree?;
        if let Some(record) = record.filter(|it| it.owner == tree.owner() && it.process.is_alive()) {
            tree.set_root(record.process);
            if settings == record.settings {
                tracing::info!(pid = record.process.pid, "found Harness still running");
                self.running = Some(record);
            } else {
                tracing::info!(pid = record.process.pid, "ending a Harness that has other settings");
            }
        }
        self.tree = Some(tree);
        Ok(())
    }

    async fn start(&mut self, status: &Mutex<HarnessStatus>) -> Result<Opened, Unavailable> {
        let launch = &self.launch;
        let tree = match &mut self.tree {
            Some(tree) => tree,
            empty => empty.insert(launch.blocking(new_tree).await?),
        };
        let Choice { program, version, home, old_home, warnings } = launch.choose().await?;
        let warning = self.wording.warnings(&warnings);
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
            launch.blocking(home::record_replacement).await?;
        }

        let attempt = StartAttempt { program, version, log: launch.state_dir.join(LOG_FILE) };
        let (program, dsh_home) = (attempt.program.clone(), home.clone());
        let mut command = launch.blocking(move |launch| command(launch, &program, &dsh_home)).await?;
        std::path::absolute(&home).map_err(|_| attempt.failed("no home folder is set"))?;
        let child = self.child.insert(tree.spawn(&mut command).map_err(|error| attempt.failed(error))?);
        // The pid is known from the first moment, so that a server can refuse Harness's descendants.
        status.lock().pid = child.id();

        let (process, opened) = attempt.wait_until_ready(child, &launch.plugin()).await?;
        opened.connection.version.set_printed(attempt.version.as_deref());
        opened.connection.agents.skip_listing();
        let (owner, link) = (tree.owner().to_owned(), opened.connection.link.clone());
        let store = move |launch: &Launch| {
            let record = Record {
                process,
                owner,
                settings: record::settings_digest(launch),
                link: link.reveal().into(),
                version: attempt.version,
                warning,
            };
            state_dir::write_json(&launch.state_dir.join(record::FILE), &record)?;
            state_dir::write_json(&launch.state_dir.join(ADDRESS_FILE), &link.address())?;
            Ok::<_, Unavailable>(record)
        };
        self.running = Some(launch.blocking(store).await?);
        Ok(opened)
    }
}

/// One start of a program, with what its errors name.
struct StartAttempt {
    program: PathBuf,
    version: Option<String>,
    log: PathBuf,
}

impl StartAttempt {
    async fn wait_until_ready(
        &self,
        child: &mut Child,
        plugin: &Plugin,
    ) -> Result<(Identity, Opened), Unavailable> {
        let process = child.id().and_then(Identity::of);
        let log_in = async {
            // A child that has exited already is reported by the wait below.
            let Some(process) = process else { return std::future::pending().await };
            Ok((process, self.log_in(process, plugin).await?))
        };
        let ending = tokio::select! {
            logged_in = timeout(START_LIMIT, log_in) => match logged_in {
                Ok(result) => return result,
                Err(_) => format!("it was not ready in {} s", START_LIMIT.as_secs()),
            },
            exit = child.wait() => exit.map_or("it exited".into(), |exit| format!("it ended with {exit}")),
        };
        Err(self.failed(format!("{ending}: {}", output::tail(&self.read_log().await))))
    }

    /// Logs in by the link that the program prints, once it has done so.
    async fn log_in(&self, process: Identity, plugin: &Plugin) -> Result<Opened, Unavailable> {
        let instance = || Instance::Started(self.program.clone());
        let mut refusals = 0;
        while refusals < LOGIN_TRIES {
            if let Some(link) = LoginUrl::printed_in(&self.read_log().await) {
                match connect_while_alive(process, &link, plugin).await {
                    Ok(opened) => return Ok(opened),
                    Err(OpenError::Denied) if process.is_alive() => refusals += 1,
                    // It has exited, which the caller's wait reports.
                    Err(OpenError::Denied | OpenError::Unreachable(_)) => {}
                    Err(OpenError::TooOld(version)) => return Err(version::too_old(instance(), version)),
                    Err(OpenError::PluginFaulty(fault)) => {
                        return Err(plugin::cannot_confine(instance(), fault));
                    }
                    Err(OpenError::PluginMissing) => {
                        return Err(self.failed("it did not load the bridge's plugin"));
                    }
                }
            }
            sleep(POLL).await;
        }
        Err(self.failed("it refused the login by the link that it printed"))
    }

    async fn read_log(&self) -> String {
        String::from_utf8_lossy(&tokio::fs::read(&self.log).await.unwrap_or_default()).into_owned()
    }

    fn failed(&self, cause: impl ToString) -> Unavailable {
        let is_untested = self.version.as_deref().is_some_and(|name| !version::is_tested(name));
        Unavailable::StartFailed {
            program: self.program.clone(),
            version: self.version.clone(),
            try_version: is_untested.then_some(MINIMUM_VERSION),
            cause: cause.to_string(),
            log: self.log.clone(),
        }
    }
}

fn new_tree(launch: &Launch) -> Result<Tree, Unavailable> {
    let dir = &launch.state_dir;
    dir.canonicalize().and_then(|dir| Tree::new(&dir)).map_err(unwritable(dir))
}

/// Connects for as long as the process lives and does not turn us away.
async fn connect_while_alive(
    process: Identity,
    link: &LoginUrl,
    plugin: &Plugin,
) -> Result<Opened, OpenError> {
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
    let last = state_dir::read_json::<SocketAddr>(&dir.join(ADDRESS_FILE));
    last.filter(|address| TcpListener::bind(address).is_ok()).map_or(0, |address| address.port())
}

/// Writes the files that Harness starts with, and gives its command line. Blocks.
fn command(launch: &Launch, program: &Path, home: &Path) -> Result<Command, Unavailable> {
    let dir = &launch.state_dir;
    let log = &dir.join(LOG_FILE);
    let patch = launch.plugin().write()?;

    // Its output goes to a file, because a pipe would break when this process is killed.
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
