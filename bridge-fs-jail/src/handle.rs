//! Directory handles. Nothing here follows a link, and all that is particular to the system is here.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Component, Path},
    time::{Duration, SystemTime},
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags},
    io::Errno,
};

use crate::ErrorKind;

/// What a name in a folder is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A folder.
    Dir,
    /// A regular file.
    File,
    /// A symbolic link.
    Symlink,
    /// A pipe, socket or device.
    Other,
}

impl Kind {
    /// `Dir` if `path` leads to a folder, and `File` for all else, a missing path included.
    pub(crate) fn at(path: &Path) -> Self {
        if path.is_dir() { Self::Dir } else { Self::File }
    }
}

impl From<FileType> for Kind {
    fn from(kind: FileType) -> Self {
        match kind {
            FileType::Directory => Self::Dir,
            FileType::RegularFile => Self::File,
            FileType::Symlink => Self::Symlink,
            _ => Self::Other,
        }
    }
}

/// What is known of a name without opening it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// What it is.
    pub kind: Kind,
    /// Its bytes.
    pub size: u64,
    /// When its content last changed, to the second.
    pub modified: SystemTime,
}

/// The coarsest clock that a file system keeps.
const CLOCK_TICK: Duration = Duration::from_secs(2);

pub(crate) struct Folder(OwnedFd);

/// What a walk does about a folder that does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfMissing {
    Fail,
    Create,
}

/// Differs once a folder has gained or lost a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    changed_seconds: i64,
}

impl Folder {
    /// Walks down an absolute path that holds no link.
    pub fn walk(real: &Path, missing: IfMissing) -> Result<Self, ErrorKind> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        if let Ok(folder) = fs::openat2(fs::CWD, real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            return Ok(Self(folder));
        }
        // Going one name at a time lets us make what is missing or tell what is in the way.
        let mut folder = Self(fs::open("/", flags, Mode::empty())?);
        for step in real.components().skip(1) {
            let Component::Normal(name) = step else { return Err(ErrorKind::NotFound) };
            folder = match folder.enter(name) {
                Err(ErrorKind::NotFound) if missing == IfMissing::Create => {
                    match fs::mkdirat(&folder.0, name, Mode::from(0o777)) {
                        Ok(()) | Err(Errno::EXIST) => folder.enter(name),
                        Err(errno) => Err(errno.into()),
                    }
                }
                entered => entered,
            }?;
        }
        Ok(folder)
    }

    pub fn enter(&self, name: &OsStr) -> Result<Self, ErrorKind> {
        match self.open(name, OFlags::PATH | OFlags::DIRECTORY) {
            Err(ErrorKind::NotAFolder) if self.stat(name)?.kind == Kind::Symlink => Err(ErrorKind::BadLink),
            opened => opened.map(Self),
        }
    }

    pub fn stat(&self, name: &OsStr) -> Result<Metadata, ErrorKind> {
        let stat = fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?;

        Ok(Metadata {
            kind: FileType::from_raw_mode(stat.st_mode).into(),
            size: stat.st_size.unsigned_abs(),
            modified: system_time(stat.st_mtime),
        })
    }

    /// `None` if it changed so lately that a further change might get the same time.
    pub fn stamp(&self) -> Result<Option<Stamp>, ErrorKind> {
        let stat = fs::fstat(&self.0)?;
        let is_settled = system_time(stat.st_ctime).elapsed().is_ok_and(|age| age > CLOCK_TICK);
        Ok(is_settled.then_some(Stamp {
            device: stat.st_dev,
            inode: stat.st_ino,
            changed_seconds: stat.st_ctime,
        }))
    }

    /// Opens a regular file. Anything else is refused unopened, and if it is swapped in, without blocking.
    pub fn file(&self, name: &OsStr, flags: OFlags) -> Result<File, ErrorKind> {
        match self.stat(name).map(|found| found.kind) {
            Ok(Kind::Symlink) => return Err(ErrorKind::BadLink),
            Ok(Kind::Dir) => return Err(ErrorKind::IsAFolder),
            Ok(Kind::Other) => return Err(ErrorKind::NotAFile),
            Ok(Kind::File) | Err(_) => {}
        }
        let file = File::from(self.open(name, flags | OFlags::NONBLOCK | OFlags::NOCTTY)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(ErrorKind::NotAFile) }
    }

    pub fn names(&self) -> Result<Vec<(OsString, Kind)>, ErrorKind> {
        let mut names = Vec::new();
        for entry in fs::Dir::new(self.open(".".as_ref(), OFlags::RDONLY | OFlags::DIRECTORY)?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                _ if name == "." || name == ".." => continue,
                FileType::Unknown => self.stat(name).map_or(Kind::Other, |found| found.kind),
                known => known.into(),
            };
            names.push((name.to_owned(), kind));
        }
        Ok(names)
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr) -> Result<(), ErrorKind> {
        Ok(fs::renameat(&self.0, from, &self.0, to)?)
    }

    pub fn remove(&self, name: &OsStr) {
        let _ = fs::unlinkat(&self.0, name, AtFlags::empty());
    }

    fn open(&self, name: &OsStr, flags: OFlags) -> Result<OwnedFd, ErrorKind> {
        Ok(fs::openat(&self.0, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::from(0o666))?)
    }
}

fn system_time(unix_seconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(unix_seconds.try_into().unwrap_or(0))
}
