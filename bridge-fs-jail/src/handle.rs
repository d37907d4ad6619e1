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

/// Differs once a folder has gained or lost a name: its device, its inode and the second of its last change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp(u64, u64, i64);

impl Folder {
    /// Walks down an absolute path that holds no link. With `create`, missing folders are made.
    pub fn walk(real: &Path, create: bool) -> Result<Self, ErrorKind> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        if let Ok(folder) = fs::openat2(fs::CWD, real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            return Ok(Self(folder));
        }
        // One name at a time, to make what is missing or to tell what is in the way.
        let mut folder = Self(fs::open("/", flags, Mode::empty())?);
        for step in real.components().skip(1) {
            let Component::Normal(name) = step else { return Err(ErrorKind::NotFound) };
            folder = match folder.enter(name) {
                Err(ErrorKind::NotFound) if create => match fs::mkdirat(&folder.0, name, Mode::from(0o777)) {
                    Ok(()) | Err(Errno::EXIST) => folder.enter(name),
                    Err(errno) => Err(errno.into()),
                },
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
            modified: moment(stat.st_mtime),
        })
    }

    /// `None` if it changed so lately that a further change might get the same time.
    pub fn stamp(&self) -> Result<Option<Stamp>, ErrorKind> {
        let stat = fs::fstat(&self.0)?;
        let is_settled = moment(stat.st_ctime).elapsed().is_ok_and(|age| age > CLOCK_TICK);
        Ok(is_settled.then_some(Stamp(stat.st_dev, stat.st_ino, stat.st_ctime)))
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

fn moment(unix_seconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(unix_seconds.try_into().unwrap_or(0))
}
