//! The private socket in the state folder.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::{fs::PermissionsExt, net::SocketAddr},
    },
    path::{Path, PathBuf},
};

use tokio::net::{UnixListener, UnixStream};

const NAME: &str = "bridge.sock";

/// Listens in `folder`. Only the holder of the folder's lock may call this, since it replaces a socket that was left behind.
pub fn bind(folder: &Path) -> io::Result<UnixListener> {
    remove(folder);
    let listener = UnixListener::bind(&Address::new(folder)?.path)?;
    fs::set_permissions(folder.join(NAME), Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub(crate) async fn connect(folder: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(&Address::new(folder)?.path).await
}

pub(crate) fn remove(folder: &Path) {
    // If it stays, `bind` says why.
    let _ = fs::remove_file(folder.join(NAME));
}

/// A socket's address holds about 100 bytes. On Linux, a longer path is reached through a descriptor.
struct Address {
    path: PathBuf,
    _folder: Option<File>,
}

impl Address {
    fn new(folder: &Path) -> io::Result<Self> {
        let path = folder.join(NAME);
        if SocketAddr::from_pathname(&path).is_ok() || !cfg!(target_os = "linux") {
            return Ok(Self { path, _folder: None });
        }
        let folder = File::open(folder)?;
        Ok(Self {
            path: format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()).into(),
            _folder: Some(folder),
        })
    }
}
