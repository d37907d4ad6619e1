//! The state folder: its locks, the token, and the record of the running server.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use bridge_api::{ErrorCode, Failure};
use rustix::{
    fs::FlockOperation,
    io::Errno,
    process::{Flock, FlockType, Pid},
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{failure, settings::Settings, socket};

const SERVER_LOCK: &str = "server.lock";
const RECORD: &str = "server.json";
/// The log of a server that a command has started.
pub const LOG: &str = "server.log";
pub(crate) const TOKEN: &str = "token";

/// The state folder at this path, which need not exist yet.
#[derive(Clone, Copy)]
pub struct StateDir<'a>(pub &'a Path);

impl StateDir<'_> {
    /// Makes the folder, for its owner alone.
    pub fn create(self) -> Result<(), Failure> {
        (DirBuilder::new().recursive(true).mode(0o700).create(self.0))
            .and_then(|()| fs::set_permissions(self.0, Permissions::from_mode(0o700)))
            .map_err(failure::file("cannot make the state folder", self.0))
    }

    /// Opens a private file in the folder for appending, and makes it if need be.
    pub fn open(self, name: &str) -> Result<File, Failure> {
        let path = self.0.join(name);
        let opened = File::options().create(true).append(true).mode(0o600).open(&path);
        opened.map_err(failure::file("cannot open", &path))
    }

    /// Makes this process the folder's one server until it exits.
    ///
    /// The lock is a POSIX one, because that tells others who holds it without their taking it. Closing
    /// any descriptor of the file would release it, so a server never calls [`Self::server_pid`].
    pub fn claim(self) -> Result<(), Failure> {
        let file = self.open(SERVER_LOCK)?;
        match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => {
                std::mem::forget(file);
                Ok(())
            }
            Err(Errno::AGAIN | Errno::ACCESS) => Err(Failure::new(
                ErrorCode::AlreadyRunning,
                "a server is already running",
                self.server_pid().map_or("unknown pid".into(), |pid| format!("pid {pid}")),
                format_args!("it holds the state folder {}", self.0.display()),
                "end it with `hermes-dsh-bridge stop`, or set another stateDir",
            )),
            Err(error) => Err(failure::file("cannot lock the state folder", self.0)(error)),
        }
    }

    /// The folder's server, which may still be starting or already be stopping.
    pub fn server_pid(self) -> Option<Pid> {
        let file = File::open(self.0.join(SERVER_LOCK)).ok()?;
        rustix::process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()??.pid
    }

    /// The stored token, if there is one already.
    pub fn stored_token(self) -> io::Result<String> {
        fs::read_to_string(self.0.join(TOKEN)).map(|token| token.trim().to_owned())
    }

    /// The stored token, made on first use.
    pub fn token(self) -> Result<String, Failure> {
        match self.stored_token() {
            Ok(token) if !token.is_empty() => Ok(token),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(failure::file("cannot read the token", &self.0.join(TOKEN))(error))
            }
            _ => {
                let token = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
                self.replace(TOKEN, &token)?;
                Ok(token)
            }
        }
    }

    pub(crate) fn record(self) -> Option<ServerRecord> {
        serde_json::from_slice(&fs::read(self.0.join(RECORD)).ok()?).ok()
    }

    /// Tells others that a server listens.
    pub fn publish(self, record: &ServerRecord) -> Result<(), Failure> {
        self.replace(RECORD, &serde_json::json!(record).to_string())
    }

    /// Removes what tells others that a server listens.
    pub fn withdraw(self) {
        socket::remove(self.0);
        // A record that stays is harmless: the lock decides whether a server runs.
        let _ = fs::remove_file(self.0.join(RECORD));
    }

    /// Writes a file with mode 0600, all at once.
    fn replace(self, name: &str, line: &str) -> Result<(), Failure> {
        let path = self.0.join(name);
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(self.0)?;
            writeln!(file, "{line}")?;
            io::Result::Ok(file.persist(&path)?)
        };
        write().map(drop).map_err(failure::file("cannot write", &path))
    }
}

/// `server.json`, which exists while a server listens.
#[derive(Serialize, Deserialize)]
pub struct ServerRecord {
    /// The server's process.
    pub pid: u32,
    /// Where it serves MCP, unless `http` is off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Its binary and its settings.
    pub fingerprint: Fingerprint,
}

/// Tells a command whether the server is the one that it would start itself.
#[derive(Serialize, Deserialize)]
pub struct Fingerprint {
    binary: String,
    settings: String,
}

impl Fingerprint {
    /// The fingerprint of this binary with these settings.
    pub fn of(settings: &Settings) -> Self {
        let binary = std::env::current_exe().and_then(fs::metadata).ok();
        Self {
            binary: digest(binary.map(|file| (file.len(), file.modified().ok()))),
            settings: digest(settings),
        }
    }

    /// What has changed, in words. Digests of settings can be compared only within one binary.
    pub(crate) fn change(&self, other: &Self) -> Option<&'static str> {
        if self.binary != other.binary {
            Some("the binary has")
        } else {
            (self.settings != other.settings).then_some("the settings have")
        }
    }
}

fn digest(value: impl Hash) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(value))
}
