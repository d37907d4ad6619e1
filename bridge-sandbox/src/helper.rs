//! How a sandbox's helper processes are started.

use std::{ffi::OsStr, os::unix::process::CommandExt, process::Command};

/// The first argument by which a program knows that it is started as a helper.
pub const FLAG: &str = "--sandbox-helper";
/// This names the running program even after an upgrade has replaced its file.
pub const OWN_PROGRAM: &str = "/proc/self/exe";
/// The exit code of a helper that finds that this machine cannot make the sandbox.
pub const NO_SANDBOX: u8 = 126;

#[derive(Clone, Copy)]
pub enum Role {
    /// Takes the root of all sandboxes, and the name of one.
    Keeper,
    /// Likewise. It is started by the keeper of a worktree, which holds the lock for it.
    KeeperInView,
    Init,
    /// Takes the root, the name, the tier, the folder, changes to the environment as JSON, and a command.
    Enter,
    /// Takes a [`LateMount`](crate::late_mount::LateMount) as JSON.
    Mount,
    LowPorts,
}

impl Role {
    pub const ALL: [Self; 6] =
        [Self::Keeper, Self::KeeperInView, Self::Init, Self::Enter, Self::Mount, Self::LowPorts];

    pub fn name(self) -> &'static str {
        match self {
            Self::Keeper => "keeper",
            Self::KeeperInView => "keeper-in-view",
            Self::Init => "init",
            Self::Enter => "enter",
            Self::Mount => "mount",
            Self::LowPorts => "low-ports",
        }
    }
}

pub fn arguments(role: Role) -> [&'static str; 2] {
    [FLAG, role.name()]
}

/// It gets neither this process's variables nor its folder.
pub fn command(program: impl AsRef<OsStr>, role: Role) -> Command {
    let mut command = Command::new(program);
    command.arg0("sandbox").args(arguments(role)).env_clear().current_dir("/");
    command
}
