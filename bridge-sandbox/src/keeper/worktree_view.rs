//! Shows a worktree in its project's place, for a keeper and all that it starts.
//!
//! The copy is the upper layer of one overlay, and the project the lowest. A **mask** lies between them, and hides all
//! of the project but the paths that are shared. So the project is never written, and no path leads to its code.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs,
    io::{self, BufRead, BufReader},
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use bridge_core::files::Worktree;
use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::{
    error::{Error, Result},
    helper::{self, Role},
    layout::Layout,
    policy::Policy,
};

/// Hides from the overlay what the project has besides the shared paths.
pub struct Mask {
    folder: PathBuf,
    /// The folders on the way to a shared path, each with the names that show in it.
    shown: BTreeMap<PathBuf, BTreeSet<OsString>>,
    /// Leads to the project both inside and outside the view.
    original: PathBuf,
}

impl Mask {
    pub fn of(layout: &Layout, worktree: &Worktree) -> Self {
        let mut shown = BTreeMap::<_, BTreeSet<_>>::new();
        for path in worktree.shared.iter().flat_map(|shared| Path::new(shared).ancestors()) {
            if let Some((folder, name)) = path.parent().zip(path.file_name()) {
                shown.entry(folder.to_owned()).or_default().insert(name.to_owned());
            }
        }
        Self { folder: layout.live().join("mask"), shown, original: worktree.original.clone() }
    }

    /// Hides what the project has gained, too. A device with the number 0 is the overlay's mark for that.
    pub fn refresh(&self) -> io::Result<()> {
        for (folder, shown) in &self.shown {
            let mask = self.folder.join(folder);
            fs::create_dir_all(&mask)?;
            let names = fs::read_dir(self.original.join(folder))
                .into_iter()
                .flatten()
                .flatten()
                .map(|it| it.file_name());
            for name in names.filter(|name| !shown.contains(name)) {
                match mknodat(CWD, mask.join(name), FileType::CharacterDevice, Mode::empty(), 0) {
                    Ok(()) | Err(rustix::io::Errno::EXIST) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(())
    }
}

/// Starts the keeper inside the view, and returns once it listens. It ends with this process.
pub fn start_keeper(layout: &Layout, policy: &Policy, worktree: &Worktree) -> Result<Child> {
    let Worktree { project, copy, .. } = worktree;
    let start = |mount: &[&Path]| start_with(layout, policy, worktree, mount);
    let plain = || start(&["--bind".as_ref(), copy, project]);
    if worktree.shared.is_empty() {
        return plain();
    }
    let (mask, work) = (Mask::of(layout, worktree), layout.live().join("overlay"));
    fs::create_dir_all(&work)?;
    let lower: &Path = "--overlay-src".as_ref();
    let overlay =
        || start(&[lower, project, lower, &mask.folder, "--overlay".as_ref(), copy, &work, project]);
    // Overlays need bubblewrap 0.11, and a file system that can hold their upper layer.
    mask.refresh().map_err(Error::from).and_then(|()| overlay()).or_else(|_| {
        let probe = bubblewrap(policy)?.arg("--").arg(&policy.program).arg("--version").output()?;
        if !probe.status.success() {
            return Err(Error::Unavailable(String::from_utf8_lossy(&probe.stderr).trim().into()));
        }
        copy_shared(worktree)?;
        plain()
    })
}

/// Ends this process as the keeper has ended, so that whoever started it can tell if that was killed.
pub fn follow(mut keeper: Child) -> io::Result<()> {
    let ended = keeper.wait()?;
    // Bubblewrap passes on a signal as a shell would.
    if ended.signal().is_some() || ended.code().is_some_and(|code| code > 128) {
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)?;
    }
    Ok(())
}

fn bubblewrap(policy: &Policy) -> Result<Command> {
    let missing = || Error::Unavailable("bwrap is not on PATH".into());
    let mut command = Command::new(policy.bubblewrap.as_ref().ok_or_else(missing)?);
    command.env_clear().args(["--die-with-parent", "--dev-bind", "/", "/"]);
    Ok(command)
}

fn start_with(layout: &Layout, policy: &Policy, worktree: &Worktree, mount: &[&Path]) -> Result<Child> {
    let Worktree { project, copy, original, .. } = worktree;
    let mut command = bubblewrap(policy)?;
    // Bubblewrap takes every source from outside, where the project is still itself.
    command.args(mount);
    command.arg("--tmpfs").args(original.parent()).arg("--ro-bind").args([project, original]);
    // As a link, the copy's own path gives each file one real path, which tools such as pytest insist on.
    command.arg("--tmpfs").args(copy.parent()).arg("--symlink").args([project, copy]);
    command
        .arg("--")
        .arg(&policy.program)
        .args(helper::arguments(Role::KeeperInView))
        .arg(&layout.root)
        .arg(&layout.name);
    let mut keeper = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;

    // An empty line says that it listens. Bubblewrap keeps the pipe open, so its end cannot.
    let mut complaint = String::new();
    keeper.stderr.take().map(|errors| BufReader::new(errors).read_line(&mut complaint)).transpose()?;
    if complaint == "\n" {
        return Ok(keeper);
    }
    keeper.wait()?;
    Err(if complaint.starts_with("bwrap:") {
        Error::Unavailable(complaint.trim().into())
    } else {
        Error::Io(complaint.trim().into())
    })
}

/// The slow way to the same files. What the copy has already stays as it is.
fn copy_shared(Worktree { project, copy, shared, .. }: &Worktree) -> Result<()> {
    let done = copy.with_added_extension("copied");
    if done.exists() {
        return Ok(());
    }
    for paths in shared.chunks(500) {
        let mut cp = Command::new("cp");
        cp.args(["-a", "-u", "--reflink=auto", "--parents", "-t"]).arg(copy).arg("--");
        let copied =
            cp.args(paths.iter().filter(|path| project.join(path).exists())).current_dir(project).output()?;
        if !copied.status.success() {
            return Err(Error::Io(String::from_utf8_lossy(&copied.stderr).trim().into()));
        }
    }
    Ok(fs::write(done, "")?)
}
