use std::{path::PathBuf, time::Duration};

use bridge_core::Prices;

/// The settings that a [`Queue`](crate::Queue) goes by.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How many tasks may run at once.
    pub max_agents: usize,
    /// The folder that holds the tasks' worktrees.
    pub worktrees: PathBuf,
    /// When an unanswered approval is rejected.
    pub approval_timeout: Duration,
    /// What tokens cost.
    pub prices: Prices,
}
