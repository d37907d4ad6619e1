use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::fs::OFlags;

use crate::{
    ErrorKind, Folders, JailError, Kind, Listing, Metadata, Page, PageRequest, SensitiveNames, WriteMode,
    handle::{Folder, IfMissing},
    list, read,
    resolved::Resolved,
    visible::{Filter, FolderCache},
    write,
};

/// Linux's own limit.
const MAX_PATH_BYTES: usize = 4096;

/// Reads, lists and writes inside the open folders. Paths may be absolute, start with `~`, or be relative to
/// the default folder. Calls block, and may be made from many threads.
#[derive(Clone, Debug)]
pub struct Jail {
    folders: Folders,
    sensitive: SensitiveNames,
    last_page: Arc<Mutex<FolderCache>>,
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
        self.sensitive.matches(real, Kind::File)
    }

    /// Whether a folder at this real path is closed with all that is in it.
    pub fn is_sensitive_folder(&self, real: &Path) -> bool {
        self.sensitive.matches(real, Kind::Dir)
    }

    /// The real path of a file or folder that an agent may be given to read. It is resolved like a task's
    /// folder, and must not be sensitive.
    pub fn readable(&self, path: &Path) -> Result<PathBuf, JailError> {
        let resolved = Resolved { given: self.folders.expand(path), real: self.folders.resolve(path) };
        let verdict = || {
            self.folders.check_folder(&resolved.real)?;
            if resolved.is_sensitive(&self.sensitive, Kind::at(&resolved.real)) {
                return Err(ErrorKind::Sensitive);
            }
            Ok(dunce::canonicalize(&resolved.given)?)
        };
        verdict().map_err(|kind| JailError { kind, path: path.to_owned() })
    }

    /// The real path, and what is there, if anything.
    pub fn stat(&self, path: &Path) -> Result<(PathBuf, Option<Metadata>), JailError> {
        self.with_checked(path, None, |path| {
            let (folder, name) = path.split();
            match Folder::walk(folder, IfMissing::Fail).and_then(|folder| folder.stat(name)) {
                Ok(found) if found.kind == Kind::Symlink => Err(ErrorKind::BadLink),
                Ok(found) if found.kind != Kind::Dir && path.is_sensitive(&self.sensitive, found.kind) => {
                    Err(ErrorKind::Sensitive)
                }
                Ok(found) => Ok((path.real, Some(found))),
                Err(ErrorKind::NotFound | ErrorKind::NotAFolder) => Ok((path.real, None)),
                Err(other) => Err(other),
            }
        })
    }

    /// A page of a text file, in memory that does not grow with the file.
    pub fn read(&self, path: &Path, request: PageRequest) -> Result<Page, JailError> {
        self.with_checked(path, Some(Kind::File), |path| {
            let (folder, name) = path.split();
            let file = Folder::walk(folder, IfMissing::Fail)?.file(name, OFlags::RDONLY)?;
            read::page(file, request, path.real)
        })
    }

    /// The entries in `page` of a folder's tree, `depth` levels deep.
    pub fn list(&self, path: &Path, depth: usize, page: Range<usize>) -> Result<Listing, JailError> {
        self.with_checked(path, Some(Kind::Dir), |path| {
            self.folders.make_if_default(&path.given)?;
            let filter = Filter { folders: &self.folders, sensitive: &self.sensitive };
            list::tree(filter, &self.last_page, path, depth, page)
        })
    }

    /// Writes a file, making its folders, and returns its real path. A write that fails leaves the old
    /// content. Only the roots that [`Folders`] was made with can be written, and never `.git`.
    pub fn write(&self, path: &Path, content: &[u8], mode: WriteMode) -> Result<PathBuf, JailError> {
        let names_a_folder =
            ["/", "/."].iter().any(|end| path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes()));
        self.with_checked(path, Some(Kind::File), |path| {
            let in_git = |path: &Path| path.iter().any(|name| name.eq_ignore_ascii_case(".git"));
            if !self.folders.has_roots() || in_git(&path.given) || in_git(&path.real) {
                return Err(ErrorKind::NotWritable);
            }
            // A root that has gone is not made again as a file.
            let is_root = path.real.parent().is_none_or(|parent| self.folders.check_access(parent).is_err());
            if names_a_folder || is_root {
                return Err(ErrorKind::IsAFolder);
            }
            let (folder, name) = path.split();
            write::write(&Folder::walk(folder, IfMissing::Create)?, name, content, mode)?;
            Ok(path.real)
        })
    }

    /// Runs `act` if `path` may be used. It is judged as the `expected` kind, or else as what it is.
    fn with_checked<T>(
        &self,
        path: &Path,
        expected: Option<Kind>,
        act: impl FnOnce(Resolved) -> Result<T, ErrorKind>,
    ) -> Result<T, JailError> {
        self.check(path, expected).and_then(act).map_err(|kind| JailError { kind, path: path.to_owned() })
    }

    /// Judges before it looks, so that a refusal never tells what exists outside.
    fn check(&self, path: &Path, expected: Option<Kind>) -> Result<Resolved, ErrorKind> {
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.len() > MAX_PATH_BYTES || bytes.contains(&0) {
            return Err(ErrorKind::InvalidPath);
        }
        let path = Resolved {
            given: self.folders.expand(path).components().collect(),
            real: self.folders.resolve(path),
        };
        self.folders.check_access(&path.real)?;
        if path.is_sensitive(&self.sensitive, expected.unwrap_or_else(|| Kind::at(&path.real))) {
            return Err(ErrorKind::Sensitive);
        }
        // A `..` is left unresolved only if it comes after a name that does not exist.
        if path.real.iter().any(|name| name == "..") { Err(ErrorKind::NotFound) } else { Ok(path) }
    }
}
