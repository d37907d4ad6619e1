//! Reads and writes in the areas while the agent's processes may be changing them.
//!
//! No call follows a link in any part of a path, waits on a FIFO, or writes into a file that exists.

use std::{
    ffi::{OsStr, OsString},
    fs::{File, Permissions},
    io::{self, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            ffi::{OsStrExt, OsStringExt},
            fs::{MetadataExt, PermissionsExt, fchown},
        },
    },
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RawDir, ResolveFlags},
    io::{Errno, Result},
};
use serde::{Deserialize, Serialize};

pub const COPY_SUFFIX: &str = ".disarmed";
pub const MAX_FILE_BYTES: u64 = 4 << 20;
/// Git joins a few paths of at most 4096 bytes each, so nothing longer than this can matter.
pub const MAX_PATH_BYTES: usize = 16 << 10;
/// The kernel follows no more links than this in one path.
const MAX_LINKS: usize = 40;
/// This leaves room for a number and the suffix in the longest name that a file can have.
const MAX_COPY_STEM_BYTES: usize = 200;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// What is at a path.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    File(Content),
    Link(OsString),
    Folder,
    /// A special, unreadable or huge file. A change to it shows, but cannot be undone.
    Opaque {
        inode: u64,
        size: u64,
        changed: (i64, i64),
    },
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub bytes: Vec<u8>,
    pub mode: u32,
    pub owner: (u32, u32),
    pub hard_links: u64,
}

pub struct Disk {
    pub areas: Vec<PathBuf>,
}

impl Disk {
    pub fn holds(&self, path: &Path) -> bool {
        self.areas.iter().any(|area| path.starts_with(area))
    }

    pub fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(self.open_if_there(path, OFlags::PATH | OFlags::NOFOLLOW)?.is_some())
    }

    pub fn read(&self, path: &Path) -> io::Result<Option<Node>> {
        let Some(handle) = self.open_if_there(path, OFlags::PATH | OFlags::NOFOLLOW)? else {
            return Ok(None);
        };
        let handle = File::from(handle);
        let about = handle.metadata()?;
        if about.is_dir() {
            return Ok(Some(Node::Folder));
        }
        if about.is_symlink() {
            return Ok(Some(Node::Link(OsString::from_vec(fs::readlinkat(&handle, "", [])?.into_bytes()))));
        }
        if about.is_file() && about.len() <= MAX_FILE_BYTES {
            // Without `NONBLOCK`, a lease that the agent holds on the file would make this wait.
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            match fs::open(path_of(&handle), flags, Mode::empty()) {
                Ok(file) => {
                    let mut bytes = Vec::with_capacity(about.len() as usize);
                    File::from(file).take(about.len()).read_to_end(&mut bytes)?;
                    let (mode, owner) = (about.mode() & 0o777, (about.uid(), about.gid()));
                    return Ok(Some(Node::File(Content { bytes, mode, owner, hard_links: about.nlink() })));
                }
                Err(Errno::ACCESS | Errno::WOULDBLOCK) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let changed = (about.ctime(), about.ctime_nsec());
        Ok(Some(Node::Opaque { inode: about.ino(), size: about.len(), changed }))
    }

    /// Shows `opened` the folder, and then `each` its entries. A missing folder has none.
    pub fn list(
        &self,
        path: &Path,
        mut opened: impl FnMut(&OwnedFd),
        mut each: impl FnMut(&OsStr, FileType),
    ) -> io::Result<()> {
        let listed = self.despite_modes(path, || {
            let folder = open(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
            opened(&folder);
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut entries = RawDir::new(&folder, &mut buffer);
            while let Some(entry) = entries.next().transpose()? {
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                let kind = match entry.file_type() {
                    _ if name == "." || name == ".." => continue,
                    FileType::Unknown => match fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                        Err(Errno::NOENT) => continue,
                        stat => FileType::from_raw_mode(stat?.st_mode),
                    },
                    kind => kind,
                };
                each(name, kind);
            }
            Ok(())
        });
        if_there(listed).map(drop)
    }

    /// Where an absolute path leads, even if its end is missing. `None` if that cannot be told.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return None;
        }
        let climbs = |path: &Path| path.components().any(|part| part == Component::ParentDir);
        if !climbs(path) && matches!(open(path, OFlags::PATH), Ok(_) | Err(Errno::NOENT)) {
            return Some(path.components().collect());
        }
        let (mut real, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
        loop {
            let mut parts = rest.components();
            let Some(part) = parts.next() else { return Some(real) };
            let mut after = parts.as_path().to_owned();
            match part {
                Component::ParentDir => drop(real.pop()),
                Component::CurDir => {}
                part => real.push(part),
            }
            // Links such as `/proc/self/cwd` lead elsewhere for the user's git than for us.
            if real.starts_with("/proc") || links > MAX_LINKS {
                return None;
            }
            match self.open_if_there(&real, OFlags::PATH | OFlags::NOFOLLOW).ok()? {
                None => return (!climbs(&after)).then(|| real.join(after).components().collect()),
                Some(handle) => {
                    if let Ok(text) = fs::readlinkat(handle, "", []) {
                        real.pop();
                        after = Path::new(OsStr::from_bytes(text.as_bytes())).join(after);
                        links += 1;
                    }
                }
            }
            rest = after;
        }
    }

    /// Moves `node`, which is at `path`, to an unused `*.disarmed` name in `folder`, which is above it.
    pub fn set_aside(&self, path: &Path, node: &Node, folder: &Path) -> io::Result<PathBuf> {
        let (parent, name) = split(path)?;
        let stem = OsStr::from_bytes(&name.as_bytes()[..name.len().min(MAX_COPY_STEM_BYTES)]);
        let (mut copy, mut number) = (OsString::new(), 0);
        while copy.is_empty() || self.exists(&folder.join(&copy))? {
            number += 1;
            copy = stem.to_owned();
            copy.push(if number == 1 { COPY_SUFFIX.to_owned() } else { format!(".{number}{COPY_SUFFIX}") });
        }
        if let Node::Link(text) = node {
            // Git could be led through a link under any name, so only its text is kept.
            let owner = self.owner(folder)?;
            let content = Content { bytes: text.as_bytes().to_vec(), mode: 0o600, owner, hard_links: 1 };
            self.create(&folder.join(&copy), &Node::File(content))?;
            self.despite_modes(parent, || fs::unlinkat(open(parent, FOLDER)?, name, AtFlags::empty()))?;
        } else {
            let rename = || fs::renameat(open(parent, FOLDER)?, name, open(folder, FOLDER)?, &copy);
            self.despite_modes(path, rename)?;
        }
        Ok(folder.join(copy))
    }

    /// Makes `node` at `path`, where nothing is, and any missing folders above it.
    pub fn create(&self, path: &Path, node: &Node) -> io::Result<()> {
        let (parent, name) = split(path)?;
        if !self.holds(parent) {
            return Err(Errno::NOENT.into());
        }
        if !self.exists(parent)? {
            self.create(parent, &Node::Folder)?;
        }
        let folder = || open(parent, FOLDER);
        let (made, owner) = match node {
            Node::File(content) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let create = || fs::openat(folder()?, name, flags, Mode::RUSR | Mode::WUSR);
                let mut file = File::from(self.despite_modes(parent, create)?);
                file.write_all(&content.bytes)?;
                file.set_permissions(Permissions::from_mode(content.mode))?;
                (file.into(), content.owner)
            }
            Node::Folder => {
                let made = self.despite_modes(parent, || {
                    fs::mkdirat(folder()?, name, Mode::from(0o755))?;
                    open(path, OFlags::RDONLY | OFlags::DIRECTORY)
                })?;
                (made, self.owner(parent)?)
            }
            Node::Link(text) => {
                return Ok(self.despite_modes(parent, || fs::symlinkat(text, folder()?, name))?);
            }
            Node::Opaque { .. } => return Err(Errno::INVAL.into()),
        };
        // Only root can give a file away, and for anyone else the file is of use as it is.
        let _ = fchown::<OwnedFd>(made, Some(owner.0), Some(owner.1));
        Ok(())
    }

    fn owner(&self, folder: &Path) -> Result<(u32, u32)> {
        let stat = fs::fstat(self.despite_modes(folder, || open(folder, FOLDER))?)?;
        Ok((stat.st_uid, stat.st_gid))
    }

    fn open_if_there(&self, path: &Path, flags: OFlags) -> io::Result<Option<OwnedFd>> {
        if_there(self.despite_modes(path, || open(path, flags)))
    }

    /// If `act` is refused, tries again while the areas' folders down to `path` are open to their owner.
    fn despite_modes<T>(&self, path: &Path, mut act: impl FnMut() -> Result<T>) -> Result<T> {
        match act() {
            Err(Errno::ACCESS) => {}
            result => return result,
        }
        let folders: Vec<_> = path.ancestors().take_while(|folder| self.holds(folder)).collect();
        let unlock = |folder| {
            let handle = open(folder, FOLDER).ok()?;
            let mode = Mode::from_raw_mode(fs::fstat(&handle).ok()?.st_mode);
            let is_unlocked =
                !mode.contains(Mode::RWXU) && fs::chmod(path_of(&handle), mode | Mode::RWXU).is_ok();
            is_unlocked.then_some((folder, mode))
        };
        // Paths are kept, not descriptors, so that a deep tree cannot use those up.
        let unlocked: Vec<_> = folders.into_iter().rev().filter_map(unlock).collect();
        let result = act();
        for (folder, mode) in unlocked.into_iter().rev() {
            // A folder that has gone meanwhile has no mode to put back.
            let _ = open(folder, FOLDER).and_then(|handle| fs::chmod(path_of(&handle), mode));
        }
        result
    }
}

/// A path to exactly what a descriptor has open, for the calls that take no descriptor.
pub fn path_of(handle: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

fn open(path: &Path, flags: OFlags) -> Result<OwnedFd> {
    let (rules, mode) = (ResolveFlags::NO_SYMLINKS, Mode::empty());
    match fs::openat2(CWD, path, flags | OFlags::CLOEXEC, mode, rules) {
        // Git uses relative paths, and so reaches files whose whole path is too long for one call.
        Err(Errno::NAMETOOLONG) => {
            let (parent, name) = split(path)?;
            let mut folder = open(Path::new("/"), FOLDER)?;
            for part in parent {
                folder = fs::openat2(folder, part, FOLDER | OFlags::CLOEXEC, mode, rules)?;
            }
            fs::openat2(folder, name, flags | OFlags::CLOEXEC, mode, rules)
        }
        result => result,
    }
}

/// What is still refused after `despite_modes` is another user's, and closed to the agent as well.
fn if_there<T>(result: Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => Ok(None),
        result => Ok(Some(result?)),
    }
}

fn split(path: &Path) -> Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or(Errno::INVAL)
}
