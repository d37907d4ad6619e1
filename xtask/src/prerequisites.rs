//! Installs the programs that checks and tests need, or says how.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use bridge_testkit::{Browser, install};

use crate::{
    cargo::cargo,
    shell::{run, succeeds},
};

const CARGO_DENY_VERSION: &str = "0.21.0";

/// A rustup component, and the cargo subcommand that it brings.
const COMPONENTS: [(&str, &str); 2] = [("rustfmt", "fmt"), ("clippy", "clippy")];

/// A Debian package, and a command that succeeds once it is installed.
const PACKAGES: [(&str, &str, &[&str]); 5] = [
    ("python3-venv", "python3", &["-c", "import ensurepip, venv"]),
    ("git", "git", &["--version"]),
    ("curl", "curl", &["--version"]),
    ("bubblewrap", "bwrap", &["--version"]),
    ("libfaketime", "sh", &["-c", "ls /usr/lib/*/faketime/libfaketime.so.1"]),
];

/// Makes sure of rustfmt and clippy.
pub fn rust_components() -> Result<()> {
    for (component, subcommand) in COMPONENTS {
        if !succeeds("cargo", &[subcommand, "--version"]) {
            run(Command::new("rustup").args(["component", "add", component]))
                .with_context(|| format!("{component} is missing; install it the way you installed Rust"))?;
        }
    }
    Ok(())
}

/// Makes sure of Python with venv, git, curl, libfaketime, a browser, and a bubblewrap that works.
pub fn system_packages() -> Result<()> {
    let missing: Vec<_> = PACKAGES
        .iter()
        .filter(|(_, program, args)| !succeeds(program, args))
        .map(|(name, ..)| *name)
        .chain(Browser::program().is_none().then_some("chromium"))
        .collect();
    if !missing.is_empty() {
        run(apt_get().arg("update"))
            .and_then(|()| {
                run(apt_get().args(["install", "--yes", "--no-install-recommends"]).args(&missing))
            })
            .with_context(|| format!("install these with your package manager: {}", missing.join(" ")))?;
    }
    ensure!(
        succeeds("bwrap", &["--ro-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "true"]),
        "bubblewrap cannot make a sandbox here, as user namespaces are restricted. On Ubuntu 24.04, run \
         `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`; a container must allow namespaces"
    );
    Ok(())
}

/// The pinned cargo-deny, which is built on first use.
pub fn cargo_deny() -> Result<PathBuf> {
    let root = install::target_dir().join(format!("pinned/cargo-deny-{CARGO_DENY_VERSION}"));
    let program = root.join("bin/cargo-deny");
    if !program.exists() {
        // An unoptimised build is much quicker to make, and checks this workspace in seconds.
        let mut install =
            cargo(&["install", "--locked", "--debug", "cargo-deny", "--version", CARGO_DENY_VERSION]);
        run(install.arg("--root").arg(root).env("CARGO_PROFILE_DEV_DEBUG", "false"))?;
    }
    Ok(program)
}

fn apt_get() -> Command {
    let mut command = Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]);
    command
}
