//! `cargo xtask ci`: everything that a change must pass.

use anyhow::Result;
use bridge_testkit::install;

use crate::cargo::cargo;
use crate::{prerequisites, shell, tidy};

pub fn run() -> Result<()> {
    prerequisites::rust_components()?;
    prerequisites::system_packages()?;
    // Tests would install these too, but with the progress hidden.
    install::harness();
    install::hermes();

    shell::run(&mut cargo(&["fmt", "--all", "--check"]))?;
    shell::run(&mut cargo(&["clippy", "--workspace", "--all-targets", "--locked", "--", "-D", "warnings"]))?;
    tidy::run()?;
    shell::run(&mut cargo(&["test", "--workspace", "--locked"]))
}
