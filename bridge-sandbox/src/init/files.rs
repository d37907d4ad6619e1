//! File work for the agent's file tools.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::errno::Errno;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::protocol::{FileInfo, FileRequest};

const NOT_REGULAR: &str = "FS_NOT_REGULAR_FILE";
const STALE: &str = "FS_STALE_VERSION";

/// Held from the check of a file's version until it is replaced.
static WRITING: Mutex<()> = Mutex::new(());

/// The error is the name of an errno, or one of this file's codes.
pub fn perform(request: FileRequest) -> Result<Value, String> {
    let outcome = match request {
        FileRequest::Resolve { path } => resolve(&path).map(|real| json!({"real": real.to_string_lossy(), "isMissing": matches!(stat(&real, true), Ok(None))})),
        FileRequest::Stat { path, follow } => {
            stat(&path, follow).map(|found| json!(found.as_ref().map(info)))
        }
        FileRequest::List { path } => list(&path).map(Into::into),
        FileRequest::Read { path, offset, length } => {
            read(&path, offset, length).map(|bytes| BASE64_STANDARD.encode(bytes).into())
        }
        FileRequest::Write { path, text, version } => write(&path, &text, version).map(Into::into),
    };
    outcome.map_err(|error| match error.raw_os_error() {
        Some(errno) => format!("{:?}", Errno::from_raw(errno)),
        None if error.kind() == io::ErrorKind::ReadOnlyFilesystem => format!("{:?}", Errno::EROFS),
        None => error.to_string(),
    })
}

fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (outcome, ..) => outcome,
    }
}

fn stat(path: &Path, follow: bool) -> io::Result<Option<Metadata>> {
    match if follow { path.metadata() } else { path.symlink_metadata() } {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

fn info(file: &Metadata) -> FileInfo {
    let kind = match file.file_type() {
        kind if kind.is_file() => "file",
        kind if kind.is_dir() => "directory",
        kind if kind.is_symlink() => "symlink",
        _ => "other",
    };
    FileInfo { kind: kind.into(), size: file.len(), version: version(file) }
}

/// In Harness's own form, so that a file that was read inside can be written by an escalated call.
fn version(file: &Metadata) -> String {
    let nanos = |seconds: i64, nanos: i64| i128::from(seconds) * 1_000_000_000 + i128::from(nanos);
    let (modified, changed) =
        (nanos(file.mtime(), file.mtime_nsec()), nanos(file.ctime(), file.ctime_nsec()));
    format!("{}:{}:{}:{modified}:{changed}", file.dev(), file.ino(), file.len())
}

fn list(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

fn read(path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    // Opening a named pipe would otherwise wait for a writer.
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other(NOT_REGULAR));
    }
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn write(path: &Path, text: &str, expected: Option<String>) -> io::Result<String> {
    let _writing = WRITING.lock();
    let old = stat(path, true)?;
    if old.as_ref().map(version) != expected {
        return Err(io::Error::other(STALE));
    }
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    if let Some(old) = old {
        draft.as_file().set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
    }
    draft.as_file_mut().write_all(text.as_bytes())?;
    draft.as_file().sync_data()?;
    Ok(version(&draft.persist(path)?.metadata()?))
}
