//! Getting many files onto the disk in one wait.
//!
//! A file system serves the syncs that wait at one time together. `syncfs` would also wait for all that others
//! have written, such as a build's output.

use std::{fs::File, io, thread};

/// Each takes a descriptor and, for a moment, a thread.
const MAX_FILES: usize = 128;

/// Files that are written, but may not be on the disk before [`sync`](Self::sync) returns.
#[derive(Default)]
pub struct SyncBatch(Vec<File>);

impl SyncBatch {
    pub fn add(&mut self, file: File) -> io::Result<()> {
        self.0.push(file);
        if self.0.len() < MAX_FILES { Ok(()) } else { self.sync() }
    }

    pub fn sync(&mut self) -> io::Result<()> {
        let start = |file: File| thread::Builder::new().spawn(move || file.sync_data());
        let syncs = self.0.drain(..).map(start).collect::<io::Result<Vec<_>>>()?;
        syncs
            .into_iter()
            .try_for_each(|sync| sync.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_reported_from_any_place_in_any_batch() {
        for place in [0, MAX_FILES - 1, MAX_FILES, MAX_FILES + 2] {
            let (mut sync_batch, good) = (SyncBatch::default(), tempfile::tempfile().unwrap());
            // A device cannot be synced.
            let file = |index| if index == place { File::open("/dev/null") } else { good.try_clone() };
            let added = (0..MAX_FILES + 3).try_for_each(|index| sync_batch.add(file(index).unwrap()));
            assert!(sync_batch.0.len() < MAX_FILES);
            assert!(added.and_then(|()| sync_batch.sync()).is_err(), "{place}");
        }
    }
}
