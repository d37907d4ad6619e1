//! Running a command under a tier. All that is particular to Linux is here.

use std::{
    collections::VecDeque,
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use bridge_core::SandboxMode;
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use crate::{Error, Result, git::find_program};

const TAIL_BYTES: usize = 8 << 10;
/// Runs its arguments, and kills their process group once its own input closes. That happens at the time
/// limit, on a cancel, and when the bridge dies. It stays as the parent, since bubblewrap would die with
/// the bridge's thread that started it.
const LEASH: &str =
    r#"exec 3<&0 </dev/null 2>&1; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & "$@" 3<&-; exit"#;
/// Harness keeps variables with these in their names from its agent's commands.
const SECRET_WORDS: [&str; 4] = ["KEY", "TOKEN", "SECRET", "PASSWORD"];

/// Runs commands with the confinement that Harness gives its own, by bubblewrap.
#[derive(Clone, Debug)]
pub struct Sandbox {
    bubblewrap: Option<PathBuf>,
    shell: PathBuf,
    hidden_env: Vec<String>,
}

/// How a command went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ran {
    /// As a shell would give it; `None` if the time limit ended the command.
    pub exit_code: Option<i32>,
    /// The last 8 KiB of its output and errors.
    pub output: String,
}

impl Sandbox {
    /// Looks for bubblewrap now. Commands get neither `hidden_env` nor variables named like secrets.
    pub fn new(hidden_env: Vec<String>) -> Self {
        Self {
            bubblewrap: find_program("bwrap"),
            shell: find_program("bash").unwrap_or_else(|| "/bin/sh".into()),
            hidden_env,
        }
    }

    /// Runs a shell command in `folder`. If the tier cannot be enforced, it does not run. Dropping the call
    /// kills the command, and nothing that it started in its process group outlives it.
    pub async fn run(&self, command: &str, folder: &Path, tier: SandboxMode, limit: Duration) -> Result<Ran> {
        let ran = self.attempt(command, folder, tier, limit).await?;
        // Bubblewrap fails with 1, like any command.
        if tier != SandboxMode::DangerFullAccess && ran.exit_code == Some(1) {
            let probe = self.attempt("true", folder, tier, limit).await?;
            if probe.exit_code == Some(1) {
                return Err(Error::NoSandbox(probe.output.trim().to_owned()));
            }
        }
        Ok(ran)
    }

    async fn attempt(&self, command: &str, folder: &Path, tier: SandboxMode, limit: Duration) -> Result<Ran> {
        let is_secret = |name: &OsString| {
            let (given, name) = (name.to_string_lossy(), name.to_string_lossy().to_uppercase());
            name.starts_with("DSH_")
                || SECRET_WORDS.iter().any(|word| name.contains(word))
                || self.hidden_env.iter().any(|hidden| *hidden == given)
        };
        let mut leash = Command::new("/bin/sh");
        leash
            .args(["-c", LEASH, "sh"])
            .args(self.confinement(folder, tier)?)
            .arg(&self.shell)
            .args(["-c", "--", command]);
        leash.env_clear().envs(std::env::vars_os().filter(|(name, _)| !is_secret(name))).current_dir(folder);
        let mut child = leash.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;

        let (input, output, mut tail) = (child.stdin.take(), child.stdout.take(), VecDeque::new());
        let read = async {
            let (Some(mut output), mut chunk) = (output, vec![0; 64 << 10]) else { return };
            while let Ok(size @ 1..) = output.read(&mut chunk).await {
                tail.extend(&chunk[size.saturating_sub(TAIL_BYTES)..size]);
                tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            }
        };
        let status = {
            let mut read = std::pin::pin!(read);
            let mut ended = std::pin::pin!(timeout(limit, child.wait()));
            tokio::select! {
                () = &mut read => ended.await,
                status = &mut ended => {
                    drop(input);
                    // A process that has left the group can hold the pipe open for ever.
                    let _ = timeout(Duration::from_millis(500), read).await;
                    status
                }
            }
        };
        let exit_code = status
            .ok()
            .transpose()?
            .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        Ok(Ran { exit_code, output: String::from_utf8_lossy(tail.make_contiguous()).into_owned() })
    }

    fn confinement(&self, folder: &Path, tier: SandboxMode) -> Result<Vec<OsString>> {
        if tier == SandboxMode::DangerFullAccess {
            return Ok(Vec::new());
        }
        let bubblewrap =
            self.bubblewrap.as_ref().ok_or_else(|| Error::NoSandbox("bwrap is not on PATH".into()))?;
        let base = "--ro-bind / / --dev /dev --proc /proc --unshare-pid --new-session --die-with-parent --cap-drop ALL";
        let mut words: Vec<OsString> =
            [bubblewrap.into()].into_iter().chain(base.split(' ').map(Into::into)).collect();
        if tier == SandboxMode::WorkspaceWrite {
            words.extend(["--tmpfs".into(), "/tmp".into(), "--bind".into(), folder.into(), folder.into()]);
        }
        words.extend(["--chdir".into(), folder.into(), "--".into()]);
        Ok(words)
    }
}
