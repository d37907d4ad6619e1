//! Runs or joins a DeepSeek Harness (`dsh web`) and speaks its Remote API.
//!
//! [`Dsh`] implements [`bridge_core::Harness`], whose errors are [`bridge_core::HarnessError`]s.
//! [`Connect`] says where Harness comes from:
//!
//! - **Managed.** It is found or installed, started, and restarted if it dies. It outlives a killed
//!   owner, and the next [`Dsh`] with the same state folder adopts it. [`Dsh::stop`] ends it and all
//!   that it started.
//! - **Attached.** Someone else runs it. Its link is traded for a cookie, which outlasts its restarts.
//!   It must have been started with the patch from [`Plugin::write`], which loads the bridge's plugin.
//!
//! ```no_run
//! use bridge_core::{EventKind, Harness, harness::Delivery};
//! use bridge_harness::{Connect, Dsh, Launch};
//! use futures::StreamExt;
//!
//! # async fn example() -> Result<(), bridge_core::HarnessError> {
//! let launch = Launch { home: "/srv/dsh".into(), state_dir: "/srv/state".into(), ..Launch::default() };
//! let dsh = Dsh::start(Connect::Managed(launch));
//! let session = dsh.create_session("/srv/project".as_ref(), None).await?;
//! let mut events = dsh.follow(&session, None).await?.live;
//! dsh.prompt(&session, "request-1", "Run the tests", Delivery::NewTurn).await?;
//! while let Some(event) = events.next().await {
//!     if let EventKind::TurnEnd { reason, .. } = event.kind {
//!         println!("{reason:?}");
//!         break;
//!     }
//! }
//! dsh.stop().await;
//! # Ok(())
//! # }
//! ```
//!
//! # The state folder
//!
//! It has mode 0700 and serves one [`Dsh`] at a time. This crate keeps files nowhere else.
//!
//! | File | |
//! |---|---|
//! | `dsh.log`, `dsh.log.1` | the output of this start and of the one before; they hold the link |
//! | `process.json` | the running Harness: pid, start time and link |
//! | `patch.yml`, `plugin-<hash>/` | the launch patch and the plugin that it loads |
//! | `address.json` | where Harness last listened, so that an open Web UI outlasts a restart |
//! | `cwd/` | Harness's own, empty working folder |
//! | `dsh-<version>/` | the private installation, if one was needed |
//! | `home/`, `own-home.json` | Harness's home if the given one is an older Harness's, and the path of that one |
//! | `cookie.json` | the login to an attached Harness |
//!
//! # Secrets
//!
//! No error or log line holds the link's token, the cookie or a frame. The default feature `no-wire-log`
//! compiles out the `log` crate's trace level, at which the WebSocket library would print them.

mod agents;
mod attached;
mod calls;
mod choice;
mod connection;
mod follow;
mod home;
mod install;
mod launch;
mod link;
mod listener;
mod managed;
mod plugin;
mod process;
mod requests;
mod socket;
mod state_dir;
mod supervisor;
mod tool_names;
mod version;
mod wire;

use std::{path::PathBuf, sync::Arc};

pub use choice::Choice;
pub use launch::{Launch, installation_dirs};
pub use managed::{LOG as LOG_FILE, end_leftover, stored_link};
pub use plugin::{Plugin, PluginConfig};
pub use version::{MINIMUM_VERSION, is_tested};

use crate::supervisor::Supervisor;

/// Where Harness comes from.
#[derive(Clone)]
pub enum Connect {
    /// Start one, and keep it running.
    Managed(Launch),
    /// Join one that runs.
    Attached {
        /// The link that `dsh web` printed.
        link: String,
        /// Where the cookie is kept, and the plugin's files are put.
        state_dir: PathBuf,
        /// Where the plugin finds the tasks' sandboxes.
        plugin: PluginConfig,
    },
}

/// A real Harness. Dropping it without [`stop`](Self::stop) still ends a managed one, but abruptly.
pub struct Dsh {
    supervisor: Supervisor,
    state_dir: PathBuf,
    /// `None` when attached.
    launch: Option<Launch>,
}

impl Dsh {
    /// Returns at once, and brings Harness up in the background. The pid of one that already runs is
    /// known from here on.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn start(connect: Connect) -> Arc<Self> {
        let (state_dir, launch) = match &connect {
            Connect::Managed(launch) => (launch.state_dir.clone(), Some(launch.clone())),
            Connect::Attached { state_dir, .. } => (state_dir.clone(), None),
        };
        Arc::new(Self { supervisor: Supervisor::start(connect), state_dir, launch })
    }

    /// Ends a managed Harness and every process under it; leaves an attached one alone. All later calls
    /// fail.
    pub async fn stop(&self) {
        self.supervisor.stop().await;
    }

    /// The link to Harness's Web UI, while it is connected. Whoever has it controls Harness.
    pub fn link(&self) -> Option<String> {
        self.supervisor.current().map(|connection| connection.link.reveal().to_owned())
    }
}
