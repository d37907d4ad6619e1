//! Turns a view into bubblewrap's command line.

use std::{
    collections::HashMap,
    fs::{self, Metadata},
    io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    process::Command,
};

use bridge_core::SandboxMode;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use super::scratch;
use crate::{
    error::{Error, Result},
    helper::{self, Role},
    layout::Layout,
    policy::{Access, Policy, View},
};

/// Where the first process's program is inside. On a read-only mount, `/proc/1/exe` is no way to write it.
const INIT: &str = "/run/sandbox-init";
const ISOLATION: &str = "--unshare-pid --unshare-net --unshare-ipc --unshare-cgroup-try --as-pid-1 \
    --new-session --cap-drop ALL --chdir / --dev /dev --proc /proc";
/// The first process needs the last three to give them up. Root could change the kernel through `/proc`.
const FOR_ROOT: &str = "--cap-add CAP_CHOWN --cap-add CAP_DAC_OVERRIDE --cap-add CAP_FOWNER \
    --cap-add CAP_SETUID --cap-add CAP_SETGID --cap-add CAP_SETPCAP --remount-ro /proc";

#[derive(Clone, Copy, PartialEq)]
pub enum Caches {
    /// They start with what the user's have.
    Warm,
    Cold,
}

pub struct Launch<'a> {
    layout: &'a Layout,
    policy: &'a Policy,
    tier: SandboxMode,
    mounts: Vec<(PathBuf, Access)>,
    /// What each path of the host was when it was found to be free of links.
    sources: HashMap<PathBuf, Metadata>,
}

impl<'a> Launch<'a> {
    pub fn new(layout: &'a Layout, policy: &'a Policy, mut view: View, tier: SandboxMode) -> Result<Self> {
        view.set(layout.outputs(), Access::Locked);
        for socket in procfs::net::unix().into_iter().flatten().filter_map(|socket| socket.path) {
            if socket.is_absolute()
                && let Ok(real) = socket.canonicalize()
                && view.shows(&real)
                && view.access(&real) != Some(&Access::Socket)
            {
                view.set(real, Access::Hidden);
            }
        }
        let (mut mounts, mut sources) = (view.mounts(tier), HashMap::new());
        for (path, _) in mounts.iter().filter(|(_, access)| access.shows_host()) {
            sources.extend(find(CWD, path, ResolveFlags::empty()).map(|found| (path.clone(), found)));
        }
        let around = |path: &Path| path.parent().and_then(|parent| view.access(parent));
        mounts.retain(|(path, access)| match (access, around(path)) {
            _ if sources.contains_key(path) => true,
            // A mount point can be made only in what is the sandbox's own.
            (Access::Cache | Access::Private | Access::Hidden, Some(Access::Read | Access::Locked)) => {
                path.exists()
            }
            (Access::Cache, Some(Access::Private)) => false,
            (Access::Read | Access::Locked | Access::Write | Access::Socket, _) => false,
            _ => true,
        });
        Ok(Self { layout, policy, tier, mounts, sources })
    }

    pub fn command(&self, caches: Caches) -> Result<Command> {
        let missing = || Error::Unavailable("bwrap is not on PATH".into());
        let mut command = Command::new(self.policy.bubblewrap.as_ref().ok_or_else(missing)?);
        command.env_clear().args(ISOLATION.split(' '));
        if rustix::process::geteuid().is_root() {
            command.args(FOR_ROOT.split(' '));
        }
        let mut read_only = Vec::new();
        for (path, access) in &self.mounts {
            self.clear_the_way(path, access)?;
            match access {
                Access::Read | Access::Locked | Access::Socket => command.arg("--ro-bind").arg(path),
                Access::Write => command.arg("--bind").arg(path),
                Access::Link(target) => command.arg("--symlink").arg(target),
                Access::Hidden if path.metadata().is_ok_and(|it| !it.is_dir()) => {
                    command.args(["--ro-bind", "/dev/null"])
                }
                Access::Hidden => {
                    read_only.push(path);
                    command.arg("--tmpfs")
                }
                Access::Cache if caches == Caches::Warm && self.sources.contains_key(path) => {
                    let upper = self.own_folder(path)?;
                    let work = upper.with_extension("work");
                    fs::create_dir_all(&work)?;
                    command.arg("--overlay-src").arg(path).arg("--overlay").args([upper, work])
                }
                Access::Cache | Access::Private => command.arg("--bind").arg(self.own_folder(path)?),
            };
            command.arg(path);
        }
        command.arg("--ro-bind").arg(&self.policy.program).arg(INIT);
        for path in read_only {
            command.arg("--remount-ro").arg(path);
        }
        command.args(["--remount-ro", "/", "--", INIT]).args(helper::arguments(Role::Init));
        Ok(command)
    }

    /// A link that another task's process swapped in while bubblewrap started would have been followed.
    pub fn verify(&self, root: &OwnedFd) -> Result<()> {
        for (path, _) in self.mounts.iter().filter(|(_, access)| *access != Access::Cache) {
            let Some(judged) = self.sources.get(path) else { continue };
            let mounted = find(root, path, ResolveFlags::IN_ROOT);
            if mounted.is_none_or(|it| (it.dev(), it.ino()) != (judged.dev(), judged.ino())) {
                return Err(Error::path(path, "it was replaced while the sandbox started"));
            }
        }
        Ok(())
    }

    /// The folder that holds what the sandbox writes at `path`. A new one gets its settings files.
    fn own_folder(&self, path: &Path) -> io::Result<PathBuf> {
        let folder = scratch::backing(self.layout, self.tier, path);
        if !folder.exists() {
            fs::create_dir_all(&folder)?;
            for (file, text) in &self.policy.settings_files {
                if let Ok(file) = file.strip_prefix(path).map(|name| folder.join(name)) {
                    fs::create_dir_all(file.parent().unwrap_or(&folder))?;
                    fs::write(file, text)?;
                }
            }
        }
        Ok(folder)
    }

    /// Before a tier is started again, the agent may have left a link where bubblewrap makes a mount point.
    fn clear_the_way(&self, path: &Path, access: &Access) -> io::Result<()> {
        let around = self.mounts.iter().rfind(|(outer, _)| outer != path && path.starts_with(outer));
        let Some((outer, Access::Private | Access::Cache)) = around else { return Ok(()) };
        let mut place = scratch::backing(self.layout, self.tier, outer);
        let mut names = path.iter().skip(outer.iter().count()).peekable();
        while let Some(name) = names.next() {
            place.push(name);
            let Ok(found) = place.symlink_metadata() else { break };
            if found.is_dir() {
                continue;
            }
            // An empty file may be the mount point that another tier is using.
            let is_its_file = found.is_file()
                && names.peek().is_none()
                && !matches!(access, Access::Link(_))
                && !path.is_dir();
            return if is_its_file { Ok(()) } else { fs::remove_file(place) };
        }
        Ok(())
    }
}

/// What is at `path`, if no link is on the way.
fn find(root: impl std::os::fd::AsFd, path: &Path, how: ResolveFlags) -> Option<Metadata> {
    let opened =
        openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), how | ResolveFlags::NO_SYMLINKS);
    fs::File::from(opened.ok()?).metadata().ok()
}
