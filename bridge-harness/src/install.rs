//! Installs the makers' package in a private virtual environment.

use std::{io, path::PathBuf, process::Stdio, time::Duration};

use bridge_core::harness::Unavailable;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::Command,
    time::timeout,
};

use crate::{
    Launch,
    blocking::blocking,
    output,
    process::Tree,
    state_dir,
    venv::{self, COMPLETE, PACKAGE, VERSION},
};

const STEP_LIMIT: Duration = Duration::from_secs(30 * 60);
const HEARTBEAT: Duration = Duration::from_secs(10);

/// Installs from scratch, and returns its `dsh`.
pub(crate) async fn install(launch: &Launch, tree: &mut Tree) -> Result<PathBuf, Unavailable> {
    let requirement = format!("{PACKAGE}=={VERSION}");
    let python = launch.blocking(|launch| launch.which("python3")).await;
    let python = python.ok_or_else(|| Unavailable::PythonMissing(requirement.clone()))?;
    let venv = venv::folder(&launch.state_dir);
    tracing::info!("installing {requirement} in {}; this happens once", venv.display());
    if tokio::fs::try_exists(&venv).await.unwrap_or(false) {
        tokio::fs::remove_dir_all(&venv).await.map_err(state_dir::unwritable(&venv))?;
    }

    // `-m` looks in the working folder first, so that must not be some project's.
    let mut create = launch.command_for(&python);
    create.args(["-m", "venv"]).arg(&venv).current_dir(&launch.state_dir);
    run(&mut create, tree)
        .await
        .map_err(|output| Unavailable::VenvFailed { package: requirement.clone(), output })?;

    let mut pip = launch.command_for(&venv.join("bin/python3"));
    pip.args(["-m", "pip", "install", "--no-input", "--disable-pip-version-check", "--progress-bar=off"]);
    pip.args(["--retries=2", "--only-binary=:all:", &requirement]).current_dir(&launch.state_dir);
    run(&mut pip, tree)
        .await
        .map_err(|output| Unavailable::PipFailed { package: requirement.clone(), output })?;

    let marker = venv.join(COMPLETE);
    blocking(move || state_dir::write(&marker, b"")).await?;
    tracing::info!("installed {requirement}");
    Ok(venv.join("bin/dsh"))
}

/// Runs one step and logs its progress. The error is the end of its output.
async fn run(command: &mut Command, tree: &mut Tree) -> Result<(), String> {
    let step = async {
        let mut child = tree.spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let (Some(stdout), Some(mut stderr)) = (child.stdout.take(), child.stderr.take()) else {
            return Err(io::Error::other("its output cannot be read"));
        };
        let (mut output, mut errors) = (String::new(), Vec::new());
        let progress = async {
            let mut lines = BufReader::new(stdout).split(b'\n');
            loop {
                match timeout(HEARTBEAT, lines.next_segment()).await {
                    Err(_) => tracing::info!("still installing Harness"),
                    Ok(line) => {
                        let Some(line) = line? else { return Ok(()) };
                        let line = String::from_utf8_lossy(&line);
                        tracing::info!("{}", line.trim());
                        output.extend([&line, "\n"]);
                    }
                }
            }
        };
        let (status, ..) = tokio::try_join!(child.wait(), progress, stderr.read_to_end(&mut errors))?;
        Ok((status, output + &String::from_utf8_lossy(&errors)))
    };
    match timeout(STEP_LIMIT, step).await {
        Ok(Ok((status, _))) if status.success() => Ok(()),
        Ok(Ok((_, printed))) => Err(output::tail(&printed)),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("it took over {} minutes", STEP_LIMIT.as_secs() / 60)),
    }
}
