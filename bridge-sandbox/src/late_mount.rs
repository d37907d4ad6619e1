//! Adds a path to a sandbox that runs, so that a grant costs it none of its servers or shells.
//!
//! This is a process of its own, because only one with a single thread can enter namespaces. It prepares
//! the mount out of the sandbox's sight, read-only and with its secrets covered, and then moves it in.

#![expect(unsafe_code, reason = "no library has safe forms of these three system calls")]

use std::{
    fs::{self, File},
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, mkdirat, openat, openat2},
    io::Errno,
    mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags},
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe},
};
use serde::{Deserialize, Serialize};

use crate::{policy::Access, readable::Readable};

#[derive(Serialize, Deserialize)]
pub struct LateMount {
    readable: Readable,
    /// The sandbox's mounts inside that path, which must stay on top.
    kept: Vec<PathBuf>,
}

impl LateMount {
    pub fn new(readable: &Readable, mounts: Vec<(PathBuf, Access)>) -> Self {
        let is_inside = |path: &PathBuf| path.starts_with(&readable.path) && *path != readable.path;
        let is_kept = |access: &Access| access.shows_host() || *access == Access::Private;
        let mut kept: Vec<_> =
            mounts.into_iter().filter(|(path, it)| is_inside(path) && is_kept(it)).map(|it| it.0).collect();
        kept.dedup_by(|inner, outer| inner.starts_with(outer));
        Self { readable: readable.clone(), kept }
    }

    /// Standard input is the sandbox's mount namespace.
    pub fn run(self) -> io::Result<()> {
        let (Self { readable: Readable { path, hidden }, kept }, input) = (self, io::stdin());
        enter_owner_of(input.as_fd())?;
        // SAFETY: a new mount namespace leaves every descriptor valid.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        for secret in &hidden {
            if secret.is_dir() {
                mount::mount("tmpfs", secret, "tmpfs", MountFlags::RDONLY, None)?
            } else {
                mount::mount_bind("/dev/null", secret)?
            }
        }
        let is_folder = path.is_dir();
        let new = copy_tree(&open(&path)?)?;
        set_attributes(&new, libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV, 0)?;

        move_into_link_name_space(input.as_fd(), Some(LinkNameSpaceType::Mount))?;
        let kept: Vec<_> =
            kept.into_iter().filter_map(|path| Some((copy_tree(&open(&path).ok()?).ok()?, path))).collect();
        make_mount_point(&path, is_folder)?;
        attach(&new, &path)?;
        // A private folder or a cache that the host does not have cannot be mounted there any more.
        kept.iter()
            .filter(|(_, path)| fs::exists(path).unwrap_or(true))
            .try_for_each(|(tree, path)| attach(tree, path))
    }
}

/// Gains all rights over a namespace. Root's sandboxes have no user namespace of their own.
pub fn enter_owner_of(namespace: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: this request takes no argument, and returns a new descriptor or -1.
    let owner = unsafe {
        match libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS) {
            -1 => return Err(io::Error::last_os_error()),
            descriptor => OwnedFd::from_raw_fd(descriptor),
        }
    };
    match move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User)) {
        Ok(()) | Err(Errno::INVAL) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn open(path: &Path) -> io::Result<OwnedFd> {
    Ok(openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn copy_tree(top: &OwnedFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(mount::open_tree(top, "", flags)?)
}

fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", open(path)?, "", flags)?)
}

/// Makes what is missing of `path`, through a writable copy of the sandbox's read-only scaffolding.
fn make_mount_point(path: &Path, is_folder: bool) -> io::Result<()> {
    let missing = |step: &&Path| matches!(open(step), Err(error) if error.kind() == io::ErrorKind::NotFound);
    let steps: Vec<_> = path.ancestors().take_while(missing).collect();
    let Some(existing) = steps.last().and_then(|outermost| outermost.parent()) else { return Ok(()) };
    let copy =
        mount::open_tree(open(existing)?, "", OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_EMPTY_PATH)?;
    set_attributes(&copy, 0, libc::MOUNT_ATTR_RDONLY)?;
    let mut folder = copy.try_clone()?;
    for step in steps.into_iter().rev() {
        let name = step.file_name().unwrap_or_default();
        if step == path && !is_folder {
            return Ok(openat(&folder, name, OFlags::CREATE | OFlags::EXCL, Mode::RUSR)
                .map(File::from)
                .map(drop)?);
        }
        mkdirat(&folder, name, Mode::from_raw_mode(0o755))?;
        folder = openat(&folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::DIRECTORY, Mode::empty())?;
    }
    Ok(())
}

fn set_attributes(tree: &OwnedFd, attr_set: u64, attr_clr: u64) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set, attr_clr, propagation: 0, userns_fd: 0 };
    let (flags, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&attributes));
    // SAFETY: both pointers are valid for the call, and `size` is that of the structure.
    match unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree.as_raw_fd(), c"".as_ptr(), flags, &attributes, size)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
