//! The handle on one Harness.

use std::{path::PathBuf, sync::Arc};

use bridge_core::harness::{HarnessMode, Wording};

use crate::{Launch, Plugin, PluginConfig, attached::Attached, managed::Managed, supervisor::Supervisor};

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
    pub(crate) supervisor: Supervisor,
    pub(crate) state_dir: PathBuf,
    /// `None` when attached.
    pub(crate) launch: Option<Launch>,
}

impl Dsh {
    /// Brings Harness up in the background, without waiting for it. The pid of one that already runs is
    /// known from here on. `wording` gives the texts of its status and of the log.
    pub async fn start(connect: Connect, wording: Wording) -> Arc<Self> {
        Arc::new(match connect {
            Connect::Managed(launch) => {
                let source = Managed::new(launch.clone(), wording);
                let supervisor = Supervisor::start(HarnessMode::Managed, source, wording).await;
                Self { supervisor, state_dir: launch.state_dir.clone(), launch: Some(launch) }
            }
            Connect::Attached { link, state_dir, plugin } => {
                let plugin = Plugin::new(&state_dir, &plugin);
                let source = Attached { link, state_dir: state_dir.clone(), plugin };
                let supervisor = Supervisor::start(HarnessMode::Attached, source, wording).await;
                Self { supervisor, state_dir, launch: None }
            }
        })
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
