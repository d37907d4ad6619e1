//! `cargo xtask ci`: everything that a change must pass.

use std::path::Path;
use std::process::Command;
use std::{env, thread};

use anyhow::Result;
use bridge_testkit::install;

use crate::cargo::{ROOT, cargo};
use crate::{docs, prerequisites, shell, tidy};

/// A test can hold several Harnesses of 340 MB each, so a test for each of many cores would exhaust memory.
const MAX_TEST_THREADS: usize = 4;

const JS_TOOLS: &str = "eslint@9.39.5 @eslint/js@9.39.5 globals@17.15.1 typescript@5.9.3 @types/node@22.20.8";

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
    docs::run(docs::Mode::Check)?;
    shell::run(cargo(&["doc", "--workspace", "--no-deps", "--locked"]).env("RUSTDOCFLAGS", "-D warnings"))?;
    let deny = prerequisites::cargo_deny()?;
    shell::run(Command::new(deny).args(["--locked", "check", "licenses", "bans"]).current_dir(ROOT))?;
    let python = install::python_tools("linters", &["ruff==0.14.0", "mypy==1.18.2"]);
    let lint =
        |tool: &str, args: &[&str]| shell::run(Command::new(python.join(tool)).args(args).current_dir(ROOT));
    lint("ruff", &["check", "--no-cache"])?;
    lint("ruff", &["format", "--check", "--no-cache"])?;
    lint("mypy", &["--strict", "--cache-dir=/dev/null", "examples/hermes_dsh_mcp.py"])?;
    check_plugin()?;
    let mut tests = cargo(&["test", "--workspace", "--locked", "--no-fail-fast"]);
    if env::var_os("RUST_TEST_THREADS").is_none() {
        let cores = thread::available_parallelism()?.get();
        tests.env("RUST_TEST_THREADS", cores.min(MAX_TEST_THREADS).to_string());
    }
    shell::run(&mut tests)
}

/// Lints the plugin for Harness, and checks its types.
fn check_plugin() -> Result<()> {
    let modules = install::npm(JS_TOOLS);
    let run = |script: &str, args: &[&str]| {
        let mut node = Command::new(install::node());
        node.arg(modules.join(script)).args(args).env("NODE_PATH", &modules);
        shell::run(node.current_dir(Path::new(ROOT).join("bridge-harness/plugin")))
    };
    run("eslint/bin/eslint.js", &["--max-warnings=0", "."])?;
    run("typescript/bin/tsc", &["--project", ".", "--typeRoots", &modules.join("@types").to_string_lossy()])
}
