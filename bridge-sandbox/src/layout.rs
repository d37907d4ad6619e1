//! The files of all sandboxes, and the way in to a keeper. The plugin inside Harness knows this layout too.
//!
//! | Path | |
//! |---|---|
//! | `policies/NAME.json` | a sandbox's policy; its keeper holds a lock on it |
//! | `sessions/HASH` | a link to the policy that a session runs under, or to its parent session's link |
//! | `git/HASH/NAME` | what was in a repository's git folders before the sandbox could write there |
//! | `live/NAME/socket` | the keeper |
//! | `live/NAME/held` | there until the task is over |
//! | `live/NAME/watched` | there once a keeper has begun to watch who writes in the task's folder |
//! | `live/NAME/ledger.json` | grants, refusals and what was disarmed |
//! | `live/NAME/mask`, `overlay` | the mask and the work folder of a worktree's overlay |
//! | `live/NAME/tmp`, `outputs` | its `/tmp`, and the long outputs of its tools |
//! | `live/NAME/TIER/` | that tier's private folders, and the writes to its caches |

use std::{
    fs::{self, File},
    io::{self, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::{channel::Channel, protocol::Challenge};

pub const POLICIES: &str = "policies";
pub const SESSIONS: &str = "sessions";
pub const LIVE: &str = "live";
pub const SOCKET: &str = "socket";

/// The files of one sandbox.
#[derive(Clone, Debug)]
pub struct Layout {
    pub root: PathBuf,
    pub name: String,
}

impl Layout {
    pub fn policy(&self) -> PathBuf {
        self.root.join(POLICIES).join(format!("{}.json", self.name))
    }

    pub fn live(&self) -> PathBuf {
        self.root.join(LIVE).join(&self.name)
    }

    pub fn held(&self) -> PathBuf {
        self.live().join("held")
    }

    pub fn outputs(&self) -> PathBuf {
        self.live().join("outputs")
    }

    pub fn git_records(&self, repository: &Path) -> PathBuf {
        self.root.join("git").join(file_name_for(repository.as_os_str().as_encoded_bytes()))
    }

    /// Connects to the keeper, and answers its challenge.
    pub fn connect(&self) -> io::Result<Channel> {
        let live = self.live();
        let mut keeper = Channel::new(at_socket(&live, UnixStream::connect)?);
        let Challenge { link } = keeper.receive()?;
        fs::hard_link(live.join(SOCKET), live.join(link))?;
        Ok(keeper)
    }
}

/// Gives `act` a short path to the socket in `folder`, since a socket's path may have only 107 bytes.
pub fn at_socket<T>(folder: &Path, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(folder)?;
    act(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into())
}

pub fn file_name_for(text: &[u8]) -> String {
    hex::encode(Sha256::digest(text))
}

/// Replaces a file in one step, with mode 0600.
pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&serde_json::to_vec(value)?)?;
    file.persist(path)?;
    Ok(())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}
