//! The private installation of the makers' package.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use bridge_core::{ErrorCode, Failure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::Command,
    time::timeout,
};

use crate::{Launch, link, process::Tree, state_dir};

const PACKAGE: &str = "deepseek-harness-runtime-bin";
const VERSION: &str = "0.2.1rc2";
/// [`VERSION`] as Harness spells it.
pub(crate) const RELEASE: &str = "0.2.1-rc.2";
/// Written last. A virtual environment cannot be moved, so it cannot be built aside and renamed.
const COMPLETE: &str = "complete";
const STEP_LIMIT: Duration = Duration::from_secs(30 * 60);
const HEARTBEAT: Duration = Duration::from_secs(10);

pub(crate) fn folder(state_dir: &Path) -> PathBuf {
    std::path::absolute(state_dir).unwrap_or_default().join(format!("dsh-{VERSION}"))
}

/// Its `dsh`, if it is whole and the Python that it links to is still there.
pub(crate) fn installed(state_dir: &Path) -> Option<PathBuf> {
    let venv = folder(state_dir);
    [COMPLETE, "bin/python3", "bin/dsh"]
        .iter()
        .all(|file| venv.join(file).exists())
        .then(|| venv.join("bin/dsh"))
}

/// Installs from scratch, and returns its `dsh`.
pub(crate) async fn install(launch: &Launch, tree: &mut Tree) -> Result<PathBuf, Failure> {
    let requirement = format!("{PACKAGE}=={VERSION}");
    let failed = |code, why: String, fix| {
        let fix = format!("{fix}, or install dsh yourself and name it in harness.command");
        Failure::new(code, "cannot install Harness", &requirement, why, fix)
    };
    let python = launch.which("python3").ok_or_else(|| {
        failed(ErrorCode::PythonMissing, "python3 is not on PATH".into(), "install Python 3.10 or later")
    })?;
    let venv = folder(&launch.state_dir);
    tracing::info!("installing {requirement} in {}; this happens once", venv.display());
    if venv.exists() {
        fs::remove_dir_all(&venv).map_err(state_dir::unwritable(&venv))?;
    }

    // `-m` looks in the working folder first, so that must not be some project's.
    let mut create = launch.command_for(&python);
    create.args(["-m", "venv"]).arg(&venv).current_dir(&launch.state_dir);
    run(&mut create, tree).await.map_err(|why| {
        let fix = "install Python's venv module (Debian and Ubuntu: apt install python3-venv)";
        failed(ErrorCode::VenvFailed, format!("python3 -m venv failed: {why}"), fix)
    })?;

    let mut pip = launch.command_for(&venv.join("bin/python3"));
    pip.args(["-m", "pip", "install", "--no-input", "--disable-pip-version-check", "--progress-bar=off"]);
    pip.args(["--retries=2", "--only-binary=:all:", &requirement]).current_dir(&launch.state_dir);
    run(&mut pip, tree).await.map_err(|why| {
        let fix = "check the network, pip's index or proxy settings, and that Python is 3.10 or later";
        failed(ErrorCode::PipFailed, format!("pip failed: {why}"), fix)
    })?;

    state_dir::write(&venv.join(COMPLETE), b"")?;
    tracing::info!("installed {requirement}");
    Ok(venv.join("bin/dsh"))
}

/// Runs one step and logs its progress. The error is its last words.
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
        Ok(Ok((_, output))) => Err(link::last_words(&output)),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("it took over {} minutes", STEP_LIMIT.as_secs() / 60)),
    }
}
