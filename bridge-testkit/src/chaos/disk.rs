//! A small disk of the run's own, which can really be filled.

use std::{
    env, fs,
    io::Write,
    path::Path,
    process::{Command, ExitStatus},
};

const MARK: &str = "CHAOS_ON_SMALL_DISK";
const SIZE: usize = 256 << 20;

/// Starts this program again with `arguments`, in a mount namespace whose `/var/tmp` is a small tmpfs, and returns how
/// that ended. In that process, it returns `None`.
pub fn rerun_on_small_disk(arguments: impl IntoIterator<Item = String>) -> Option<ExitStatus> {
    env::var_os(MARK).is_none().then(|| {
        let mut command = Command::new("bwrap");
        command.args(["--dev-bind", "/", "/", "--size", &SIZE.to_string(), "--tmpfs", "/var/tmp", "--"]);
        command.arg(env::current_exe().unwrap()).args(arguments).env(MARK, "1").status().unwrap()
    })
}

/// Writes `filler` until only `room` bytes of its disk are free.
pub(super) fn fill(filler: &Path, room: u64) {
    assert!(env::var_os(MARK).is_some(), "only the small disk may be filled");
    let mut file = fs::File::create(filler).unwrap();
    let chunk = vec![0; 1 << 20];
    while file.write_all(&chunk).is_ok() {}
    file.set_len(file.metadata().unwrap().len().saturating_sub(room)).unwrap();
}
