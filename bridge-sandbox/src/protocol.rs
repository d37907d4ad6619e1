//! What is said on each kind of connection. A reply is a `Result`, unless noted.
//!
//! The plugin inside Harness speaks [`KeeperRequest`] and [`InitRequest`] too.

use std::{collections::BTreeMap, path::PathBuf};

use bridge_core::{SandboxMode, files::Writers};
use serde::{Deserialize, Serialize};

use crate::policy::{Environment, Host};

/// The keeper's first message. A client proves that it is not confined by linking the socket to this name.
#[derive(Serialize, Deserialize)]
pub struct Challenge {
    pub link: String,
}

/// From any client to the keeper.
#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "camelCase")]
pub enum KeeperRequest {
    /// Makes a tier ready.
    Start {
        tier: SandboxMode,
    },
    /// Hands this connection to the tier's first process, which takes [`InitRequest`]s on it.
    Attach {
        tier: SandboxMode,
    },
    /// A tool call or a check begins. It lasts until `Settle`, or until this connection ends.
    Begin {
        tier: SandboxMode,
    },
    /// The call waits for a person, so what is written meanwhile is not its work.
    Pause,
    Resume,
    /// The call has been allowed full access, so what it does to git folders stands.
    Escalate,
    /// The call has ended. Returns what was refused or disarmed since the last time, as sentences.
    Settle,
    /// Returns whether granting this would add anything, or refuses what cannot be granted.
    Judge(AccessRequest),
    Grant(AccessRequest),
    /// Refuses a URL whose host is not allowed.
    Admit {
        url: String,
    },
    /// Returns the [`Findings`], after ending every process if `stop` is set.
    Finish {
        stop: bool,
    },
    /// The task is over: the sandbox goes once nothing runs in it.
    Release,
    /// Ends every process and the keeper. Returns whether anything was running.
    Stop,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AccessRequest {
    pub hosts: Vec<String>,
    pub read: Vec<PathBuf>,
}

/// What a task did in its sandbox that its caller should know.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    /// The hosts that it tried in vain, and was not granted later.
    pub refused_hosts: Vec<RefusedHost>,
    /// What was disarmed in git folders, as sentences.
    pub disarmed: Vec<String>,
    /// Files that it wrote in its private home, other than tools' own.
    pub discarded: Vec<PathBuf>,
    /// What still runs.
    pub background: Vec<Background>,
    /// Who has written in its folder.
    pub writers: Writers,
}

/// A host that the proxy did not let through.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusedHost {
    /// As a list would name it.
    pub host: Host,
    /// Why listing it would not help. `None` if it only is not listed.
    pub obstacle: Option<String>,
}

/// A command that still runs, with all that it started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Background {
    /// Its command line.
    pub command: String,
    /// Where a browser on this machine reaches it, if it listens on a port.
    pub url: Option<String>,
}

/// The keeper's first message to a first process. The reply brings its root folder, and its mount and
/// network namespaces.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub env: Environment,
    /// `None` at full access.
    pub lockdown: Option<Lockdown>,
}

#[derive(Serialize, Deserialize)]
pub struct Lockdown {
    pub owner: Option<(u32, u32)>,
    /// The host's Unix sockets that may be connected to.
    pub sockets: Vec<PathBuf>,
}

/// From the keeper to a first process.
#[derive(Serialize, Deserialize)]
pub enum Control {
    /// Brings a client's connection. The client gets the reply.
    Attach,
    /// Returns listeners on this port of the sandbox's loopback.
    Listen(u16),
    /// Returns a connection to this port of the sandbox's loopback.
    Connect(u16),
    /// Returns whether no command runs.
    IsIdle,
    /// Returns the [`Running`] commands.
    List,
    /// Ends every command, and returns whether there was one.
    EndAll,
}

#[derive(Serialize, Deserialize)]
pub struct Running {
    pub command: String,
    /// The lowest TCP port that it listens on.
    pub port: Option<u16>,
}

/// From a client to a first process.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum InitRequest {
    /// The reply is the exit code. Until then the client may send signal numbers.
    Spawn(Spawn),
    File(FileRequest),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spawn {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    /// Changes to the sandbox's environment. `None` removes a variable.
    pub env: BTreeMap<String, Option<String>>,
    /// The number that each descriptor of the message gets in the command.
    pub descriptors: Vec<i32>,
    /// Whether its errors go to its output, in order, and its process group ends with it.
    pub is_check: bool,
    /// Whether the client gets [`Output`] messages. Node cannot pass descriptors.
    pub sends_output: bool,
}

/// What a command printed.
#[derive(Serialize)]
pub struct Output {
    /// In base64.
    pub output: String,
    pub descriptor: i32,
}

/// The error of each is the name of an errno, or a code of Harness's that starts with `FS_`.
#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "camelCase")]
pub enum FileRequest {
    /// Returns the real path that `path` has or would have, and whether nothing is there.
    Resolve { path: PathBuf },
    /// Returns a [`FileInfo`], or nothing.
    Stat { path: PathBuf, follow: bool },
    /// Returns the names in a folder.
    List { path: PathBuf },
    /// Returns bytes of a regular file, in base64.
    Read { path: PathBuf, offset: u64, length: u64 },
    /// Replaces a file in one step if it has `version`, or is missing and none is given. Returns its new one.
    Write { path: PathBuf, text: String, version: Option<String> },
}

#[derive(Serialize, Deserialize)]
pub struct FileInfo {
    #[serde(rename = "type")]
    pub kind: String,
    pub size: u64,
    pub version: String,
}
