//! Paths and files spliced from awkward pieces and random bytes. `PROPTEST_CASES` sets how many.

#![expect(clippy::unwrap_used, reason = "a test's helper should fail its test at once")]

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::Path,
};

use bridge_fs_jail::{Folders, Jail, PageRequest, Position, SensitiveNames, names};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

const NAMES: &[&str] = &[
    "/", "..", "../", "./", "~/", "root/", "dir/", "file", "file", "up/", "loop", ".env", "secret",
    "\u{FFFD}", "FF", "+F", "汉", "\0",
];
const TEXT: &[&str] = &["\r", "\n", "\r\n", "\u{FEFF}", "汉", "😀", "line"];
const STARTS: &[&[u8]] = &[b"", b"\xFF\xFE", b"\xFE\xFF", b"\xEF\xBB\xBF"];
const NUMBERS: &[u64] = &[0, 1, 1, 2, 3, 30, i64::MAX as u64, u64::MAX];

fn spliced(pieces: &'static [&str], most: usize) -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![15 => select(pieces).prop_map(Vec::from), 1 => vec(any::<u8>(), 1..3)];
    vec(piece, 0..most).prop_map(|pieces| pieces.concat())
}

fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn jail(home: &Path) -> Jail {
    fs::create_dir_all(home.join("root/dir")).unwrap();
    let folders = Folders::new(home.into(), vec![home.join("root")], vec![]).unwrap();
    Jail::new(folders, SensitiveNames::new(["*.db"]).unwrap())
}

#[test]
fn fuzz_paths() {
    let home = tempfile::tempdir().unwrap();
    let (jail, root) = (jail(home.path()), home.path().canonicalize().unwrap().join("root"));
    for (name, text) in
        [("file", "open"), ("dir/file", "open"), (".env", "no"), ("../file", "no"), ("../secret", "no")]
    {
        fs::write(root.join(name), text).unwrap();
    }
    symlink("..", root.join("up")).unwrap();
    symlink("loop", root.join("loop")).unwrap();

    proptest!(config(), |(bytes in spliced(NAMES, 7))| {
        let raw = Path::new(OsStr::from_bytes(&bytes));
        prop_assert_eq!(names::parse(&names::show(raw)).into_os_string(), raw.as_os_str());
        for path in [raw, &names::parse(&raw.to_string_lossy())] {
            if let Ok((real, _)) = jail.stat(path) {
                prop_assert!(real.starts_with(&root), "{real:?}");
            }
            if let Ok(page) = jail.read(path, PageRequest::default()) {
                prop_assert_eq!(page.lines, ["open"]);
            }
        }
    });
}

#[test]
fn fuzz_pages() {
    let home = tempfile::tempdir().unwrap();
    let jail = jail(home.path());
    let numbers = proptest::array::uniform4(select(NUMBERS));
    proptest!(config(), |(bom in select(STARTS), text in spliced(TEXT, 20), [line, column, lines, room] in numbers)| {
        fs::write(home.path().join("root/file"), [bom, &text].concat()).unwrap();
        let start = Position { line, column };
        let request = PageRequest { start, lines: lines as usize, room: room as usize, cost: str::len };
        if let Ok(page) = jail.read("file".as_ref(), request) {
            prop_assert!(page.lines.iter().all(|line| !line.contains(['\r', '\n', '\0'])), "{page:?}");
        }
    });
}
