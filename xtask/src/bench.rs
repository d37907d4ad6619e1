//! `cargo xtask bench`: builds the bridge and the load client for release, and runs them.

use anyhow::Result;

use crate::cargo::{Profile, build_bridge, cargo};
use crate::shell;

pub fn run(args: &[String]) -> Result<()> {
    let bridge = build_bridge(Profile::Release)?;
    shell::run(
        cargo(&["run", "--locked", "--release", "--package", "benches", "--", "--bridge"])
            .arg(bridge)
            .args(args),
    )
}
