//! Starts a server that outlives the command which needs it.

use std::{
    fs::{File, TryLockError},
    io::{Read, Seek, SeekFrom},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use bridge_api::{ErrorCode, Failure};

use crate::{
    failure,
    settings::Config,
    socket,
    state::{LOG, StateDir},
};

/// Covers a server that has yet to finish stopping.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(3);

/// Returns once a server listens, whoever started it.
pub async fn ensure_server(config: &Config) -> Result<(), Failure> {
    let state = StateDir(config.state_dir());
    if socket::connect(state.0).await.is_ok() {
        return Ok(());
    }
    state.create()?;
    // Only one command at a time starts a server, so an error in the log belongs to that start.
    let start_lock = state.open("start.lock")?;
    // The lock is polled, since another call on this same thread may hold it.
    while let Err(refusal) = start_lock.try_lock() {
        match refusal {
            TryLockError::WouldBlock => tokio::time::sleep(POLL).await,
            TryLockError::Error(error) => {
                return Err(failure::file("cannot lock the state folder", state.0)(error));
            }
        }
    }

    let deadline = Instant::now() + START_TIMEOUT;
    let mut started: Option<StartedServer> = None;
    while let Err(error) = socket::connect(state.0).await {
        if let Some(failure) = started.as_mut().and_then(|started| started.failure(state)) {
            if state.server_pid().is_none() {
                return Err(failure);
            }
            started = None;
        } else if started.is_none() && state.server_pid().is_none() {
            started = Some(StartedServer::spawn(config)?);
        }
        if Instant::now() > deadline {
            return Err(not_started(state, &format!("it does not answer: {error}")));
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// Called by the new server: leaves the terminal and the folder of the command that started it.
pub fn leave_terminal() -> Result<(), Failure> {
    rustix::process::setsid().map_err(failure::system("setsid"))?;
    std::env::set_current_dir("/").map_err(failure::system("chdir"))
}

struct StartedServer {
    child: Child,
    log_offset: u64,
}

impl StartedServer {
    fn spawn(config: &Config) -> Result<Self, Failure> {
        let mut log = StateDir(config.state_dir()).open(LOG)?;
        let mut spawn = || {
            let log_offset = log.seek(SeekFrom::End(0))?;
            let mut command = Command::new(&config.places.program);
            command.args(["serve", "--detached", "--json"]);
            if let Some(file) = &config.file {
                command.arg("--config").arg(file);
            }
            let child =
                command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).spawn()?;
            std::io::Result::Ok(Self { child, log_offset })
        };
        spawn().map_err(failure::system("starting the server"))
    }

    /// Why the server exited, if it has. With `--json`, its last line is its failure.
    fn failure(&mut self, state: StateDir) -> Option<Failure> {
        let status = self.child.try_wait().ok()??;
        let logged_failure = || {
            let (mut log, mut text) = (File::open(state.0.join(LOG)).ok()?, String::new());
            log.seek(SeekFrom::Start(self.log_offset)).and_then(|_| log.read_to_string(&mut text)).ok()?;
            serde_json::from_str(text.lines().last()?).ok()
        };
        Some(logged_failure().unwrap_or_else(|| not_started(state, &format!("it ended with {status}"))))
    }
}

fn not_started(state: StateDir, why: &str) -> Failure {
    let fix = format!("see {}", state.0.join(LOG).display());
    Failure::new(ErrorCode::ServerNotStarted, "cannot start", "the server", why, fix)
}
