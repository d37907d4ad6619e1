//! Harness's log files: `<sessions>/<project>/<id>/session[.vN].jsonl[.zstd]`.
//!
//! The folders' names are lossy, so a session's id and folder come from its header. A log is only ever
//! read, and its lock is never probed: Harness tries that lock once, without waiting.

mod frames;

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use bridge_core::SessionId;
use serde::{Deserialize, Serialize};

pub(crate) use self::frames::{Batch, Reader};
use crate::error::SkipReason;

const NEWEST_FORMAT: u32 = 4;

/// The first row of a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    /// The session.
    pub id: SessionId,
    /// The log's format. Converting a log to a newer one renumbers its events.
    pub version: u32,
    /// Unix milliseconds.
    pub created_at: i64,
    /// Its folder, as it was given. Empty if it has none.
    #[serde(default)]
    pub cwd: PathBuf,
    /// The session that it was forked from, or whose sub-agent it is.
    pub parent_session: Option<SessionId>,
    /// `subagent`, for one.
    pub origin: Option<String>,
    /// Whether it opens with a copy of its parent's events, which a marker ends.
    #[serde(default)]
    pub(crate) is_seeded: bool,
    /// The oldest formats count those events instead.
    #[serde(default)]
    pub(crate) seed_length: u64,
}

impl Header {
    /// Whether another session's agent started it.
    pub fn is_subagent(&self) -> bool {
        self.origin.as_deref() == Some("subagent")
    }

    pub(crate) fn decode(row: &[u8]) -> Result<Self, SkipReason> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let unreadable = |_| SkipReason::Unreadable("its first row is not a session header".into());
        let row = row.strip_prefix("\u{feff}".as_bytes()).unwrap_or(row);
        check_format(serde_json::from_slice::<Versioned>(row).map_err(unreadable)?.version)?;
        serde_json::from_slice(row).map_err(unreadable)
    }
}

fn check_format(version: u32) -> Result<(), SkipReason> {
    if version > NEWEST_FORMAT { Err(SkipReason::NewerFormat(version)) } else { Ok(()) }
}

/// The file that holds a session, as it was when looked at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LogFile {
    name: String,
    generation: u32,
    pub compressed: bool,
    inode: u64,
    pub size: u64,
    /// The inode's change time, which, unlike the modification time, cannot be set back.
    changed: (i64, i64),
}

impl LogFile {
    /// Older generations stay beside a converted log. As in Harness, the highest wins, with no fallback.
    pub fn in_folder(folder: &Path) -> io::Result<Option<Self>> {
        let candidates = fs::read_dir(folder)?.flatten().filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let plain = name.strip_suffix(".zstd");
            let generation = match plain.unwrap_or(&name).strip_prefix("session.")?.strip_suffix("jsonl")? {
                "" => 0,
                number => number.strip_prefix('v')?.strip_suffix('.')?.parse().ok()?,
            };
            Some((generation, plain.is_some(), name))
        });
        let Some((generation, compressed, name)) = candidates.max() else { return Ok(None) };
        let file = fs::metadata(folder.join(&name))?;
        let changed = (file.ctime(), file.ctime_nsec());
        Ok(file.is_file().then(|| Self {
            name,
            generation,
            compressed,
            inode: file.ino(),
            size: file.len(),
            changed,
        }))
    }

    pub fn open(&self, folder: &Path) -> Result<File, SkipReason> {
        check_format(self.generation)?;
        Ok(File::open(folder.join(&self.name))?)
    }

    /// Whether this can be `earlier` with more at its end. A change that leaves the size is a rewrite.
    pub fn may_extend(&self, earlier: &Self) -> bool {
        self == earlier
            || (self.name == earlier.name && self.inode == earlier.inode && self.size != earlier.size)
    }
}

/// A digest of a file's start and of the bytes before `end`, which in a compressed log hold the last
/// frame's checksum. Harness cuts a torn tail off in place, so a log's size alone proves nothing.
pub(crate) fn fingerprint(file: &File, end: u64) -> io::Result<u64> {
    let mut sample = [0; 512];
    let size = end.min(256);
    let (head, tail) = sample[..2 * size as usize].split_at_mut(size as usize);
    file.read_exact_at(head, 0)?;
    file.read_exact_at(tail, end - size)?;
    Ok(xxhash_rust::xxh3::xxh3_64(&sample))
}
