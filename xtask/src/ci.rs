//! `cargo xtask ci`: everything that a change must pass.

use std::process::Command;
use std::{env, thread};

use anyhow::Result;
use bridge_testkit::install;

use crate::cargo::{ROOT, cargo};
use crate::{docs, prerequisites, shell, tidy};

/// A test can hold several Harnesses of 340 MB each, so a test for each of many cores would exhaust memory.
const MAX_TEST_THREADS: usize = 4;

pub fn run() -> Result<()> {
    prerequisites::rust_components()?;
    prerequisites::system_packages()?;
    // Tests would install these too, but with the progress hidden.
    install::harness();
    install::old_harness();
    install::hermes();

    shell::run(&mut cargo(&["fmt", "--all", "--check"]))?;
    shell::run(&mut cargo(&["clippy", "--workspace", "--all-targets", "--locked", "--", "-D", "warnings"]))?;
    tidy::run()?;
    docs::run(true)?;
    let python = install::python_tools("linters", &["ruff==0.14.0", "mypy==1.18.2"]);
    let lint =
        |tool: &str, args: &[&str]| shell::run(Command::new(python.join(tool)).args(args).current_dir(ROOT));
    lint("ruff", &["check", "--no-cache"])?;
    lint("ruff", &["format", "--check", "--no-cache"])?;
    lint("mypy", &["--strict", "--cache-dir=/dev/null", "examples/hermes_dsh_mcp.py"])?;
    let mut tests = cargo(&["test", "--workspace", "--locked", "--no-fail-fast"]);
    if env::var_os("RUST_TEST_THREADS").is_none() {
        let cores = thread::available_parallelism()?.get();
        tests.env("RUST_TEST_THREADS", cores.min(MAX_TEST_THREADS).to_string());
    }
    shell::run(&mut tests)
}
