use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::fs::OFlags;

use crate::{
    ErrorKind, Folders, JailError, Kind, Listing, Metadata, Page, PageRequest, SensitiveNames, WriteMode,
    handle::Folder, list, read, screened::Visited, write,
};

/// Linux's own limit.
const MAX_PATH_BYTES: usize = 4096;

/// Reads, lists and writes inside the open folders. Paths may be absolute, start with `~`, or be relative to
/// the default folder. Calls block, and may be made from many threads.
#[derive(Clone, Debug)]
pub struct Jail {
    pub(crate) folders: Folders,
    pub(crate) sensitive: SensitiveNames,
    pub(crate) last_page: Arc<Mutex<Visited>>,
}

/// A path that may be used.
pub(crate) struct Judged {
    /// As it was given, made absolute.
    pub given: PathBuf,
    pub real: PathBuf,
}

impl Judged {
    pub fn join(&self, name: &OsStr) -> Self {
        Self { given: self.given.join(name), real: self.real.join(name) }
    }

    /// Its folder, and its name in that.
    fn place(&self, create: bool) -> Result<(Folder, &OsStr), ErrorKind> {
        let name = self.real.file_name().unwrap_or(".".as_ref());
        Ok((Folder::walk(self.real.parent().unwrap_or(&self.real), create)?, name))
    }
}

impl Jail {
    /// A jail that follows `folders` as more of them are opened.
    pub fn new(folders: Folders, sensitive: SensitiveNames) -> Self {
        Self { folders, sensitive, last_page: Arc::default() }
    }

    /// See [`Folders::with_worktrees`].
    pub fn with_worktrees(self, folder: &Path) -> Self {
        Self { folders: self.folders.with_worktrees(folder), ..self }
    }

    /// Its rule on folders.
    pub fn folders(&self) -> &Folders {
        &self.folders
    }

    /// Whether a file at this real path has a sensitive name.
    pub fn is_sensitive(&self, real: &Path) -> bool {
        self.sensitive.hide(real, false)
    }

    /// Whether a folder at this real path is closed with all that is in it.
    pub fn is_sensitive_folder(&self, real: &Path) -> bool {
        self.sensitive.hide(real, true)
    }

    /// The real path of a file or folder that an agent may be given to read. It is judged like a task's
    /// folder, and must not be sensitive.
    pub fn readable(&self, path: &Path) -> Result<PathBuf, JailError> {
        let judged = Judged { given: self.folders.expand(path), real: self.folders.resolve(path) };
        let verdict = || {
            self.folders.judge_as_folder(&judged.real)?;
            if self.hides(&judged, judged.real.is_dir()) {
                return Err(ErrorKind::Sensitive);
            }
            Ok(dunce::canonicalize(&judged.given)?)
        };
        verdict().map_err(|kind| JailError { kind, path: path.to_owned() })
    }

    /// The real path, and what is there, if anything.
    pub fn stat(&self, path: &Path) -> Result<(PathBuf, Option<Metadata>), JailError> {
        self.within(path, Path::is_dir, |path| {
            match path.place(false).and_then(|(folder, name)| folder.stat(name)) {
                Ok(found) if found.kind == Kind::Symlink => Err(ErrorKind::BadLink),
                Ok(found) if found.kind != Kind::Dir && self.hides(&path, false) => Err(ErrorKind::Sensitive),
                Ok(found) => Ok((path.real, Some(found))),
                Err(ErrorKind::NotFound | ErrorKind::NotAFolder) => Ok((path.real, None)),
                Err(other) => Err(other),
            }
        })
    }

    /// A page of a text file, in memory that does not grow with the file.
    pub fn read(&self, path: &Path, request: PageRequest) -> Result<Page, JailError> {
        self.within(
            path,
            |_| false,
            |path| {
                let (folder, name) = path.place(false)?;
                read::page(folder.file(name, OFlags::RDONLY)?, request, path.real.clone())
            },
        )
    }

    /// The entries in `page` of a folder's tree, `depth` levels deep.
    pub fn list(
        &self,
        path: &Path,
        depth: usize,
        page: std::ops::Range<usize>,
    ) -> Result<Listing, JailError> {
        self.within(
            path,
            |_| true,
            |path| {
                self.folders.make_if_default(&path.given)?;
                list::tree(self, &Folder::walk(&path.real, false)?, path, depth, page)
            },
        )
    }

    /// Writes a file, making its folders, and returns its real path. A write that fails leaves the old
    /// content. Only the roots that [`Folders`] was made with can be written, and never `.git`.
    pub fn write(&self, path: &Path, content: &[u8], mode: WriteMode) -> Result<PathBuf, JailError> {
        let names_a_folder =
            ["/", "/."].iter().any(|end| path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes()));
        self.within(
            path,
            |_| false,
            |path| {
                let in_git = |path: &Path| path.iter().any(|name| name.eq_ignore_ascii_case(".git"));
                if !self.folders.has_roots() || in_git(&path.given) || in_git(&path.real) {
                    return Err(ErrorKind::NotWritable);
                }
                // A root that has gone is not made again as a file.
                if names_a_folder
                    || path.real.parent().is_none_or(|parent| self.folders.admit(parent).is_err())
                {
                    return Err(ErrorKind::IsAFolder);
                }
                let (folder, name) = path.place(true)?;
                write::write(&folder, name, content, mode).map(|()| path.real.clone())
            },
        )
    }

    /// Judges before it looks, so that a refusal never tells what exists outside.
    fn within<T>(
        &self,
        path: &Path,
        is_folder: fn(&Path) -> bool,
        act: impl FnOnce(Judged) -> Result<T, ErrorKind>,
    ) -> Result<T, JailError> {
        let judged = || {
            let bytes = path.as_os_str().as_encoded_bytes();
            if bytes.len() > MAX_PATH_BYTES || bytes.contains(&0) {
                return Err(ErrorKind::InvalidPath);
            }
            let path = Judged {
                given: self.folders.expand(path).components().collect(),
                real: self.folders.resolve(path),
            };
            self.folders.admit(&path.real)?;
            if self.hides(&path, is_folder(&path.real)) {
                return Err(ErrorKind::Sensitive);
            }
            // What is left of `..` comes after a name that does not exist.
            if path.real.iter().any(|name| name == "..") { Err(ErrorKind::NotFound) } else { Ok(path) }
        };
        judged().and_then(act).map_err(|kind| JailError { kind, path: path.to_owned() })
    }

    pub(crate) fn hides(&self, path: &Judged, is_folder: bool) -> bool {
        self.sensitive.hide(&path.real, is_folder)
            || (path.given.as_os_str() != path.real.as_os_str()
                && self.sensitive.hide(&path.given, is_folder))
    }
}
