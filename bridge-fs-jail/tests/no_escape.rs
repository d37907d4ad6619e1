//! Nothing outside the roots or under a sensitive name is reached, whatever the tree and whoever races.

#![expect(clippy::unwrap_used, reason = "a test's helper should fail its test at once")]

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use bridge_fs_jail::{Folders, Jail, Kind, PageRequest, SensitiveNames, WriteMode};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use rustix::fs::{CWD, RenameFlags, renameat_with};

const TOPS: [&str; 4] = ["root", "root", "root-other", "root/state"];
const NAMES: [&str; 9] = ["a", "b", "é ü", ".env", "TOKEN", ".ssh", "x.Denied", ".git", "state"];

fn jail(base: &Path) -> Jail {
    TOPS.iter().for_each(|top| fs::create_dir_all(base.join(top)).unwrap());
    let folders =
        Folders::new(base.join("home"), vec![base.join("root")], vec![base.join("root/state")]).unwrap();
    Jail::new(folders, SensitiveNames::new(["*.denied"]).unwrap())
}

/// The rule, said again in the test's own terms, for a real path from the base.
fn is_open(path: &Path, is_folder: bool) -> bool {
    path.starts_with("root")
        && !path.starts_with("root/state")
        && !path.iter().any(|name| name == ".ssh" || name == "x.Denied")
        && (is_folder || !(path.ends_with(".env") || path.ends_with("TOKEN")))
}

/// Every name under `base`, with a file's text.
fn contents(base: &Path, path: &Path, found: &mut BTreeMap<PathBuf, Option<String>>) {
    for entry in fs::read_dir(base.join(path)).unwrap().map(Result::unwrap) {
        let (path, kind) = (path.join(entry.file_name()), entry.file_type().unwrap());
        found.insert(path.clone(), kind.is_file().then(|| fs::read_to_string(entry.path()).unwrap()));
        if kind.is_dir() {
            contents(base, &path, found);
        }
    }
}

fn plain_path() -> impl Strategy<Value = PathBuf> {
    (select(&TOPS[..]), prop::collection::vec(select(&NAMES[..]), 1..3))
        .prop_map(|(top, names)| [top].into_iter().chain(names).collect())
}

fn winding_path() -> impl Strategy<Value = PathBuf> {
    let step =
        prop_oneof![6 => select(&NAMES[..]), 2 => Just(".."), 1 => select(&[".", "root", "root-other"][..])];
    prop::collection::vec(step, 1..5).prop_map(|steps| steps.into_iter().collect())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn only_open_files_are_reached_and_all_of_them_are(
        files in prop::collection::vec(plain_path(), 5..25),
        links in prop::collection::vec((plain_path(), prop_oneof![winding_path().prop_map(Ok), plain_path().prop_map(Err)]), 0..20),
        attempts in prop::collection::vec((winding_path(), select(&[WriteMode::Overwrite, WriteMode::Append, WriteMode::CreateNew][..])), 40),
    ) {
        let temp = tempfile::tempdir().unwrap();
        // Deep enough that no run of `..` leaves the temporary folder.
        let base = temp.path().canonicalize().unwrap().join("1/2/3/4/5/6/7/8");
        let jail = jail(&base);
        // Each file holds its own real path, so what is read tells where it came from.
        for file in &files {
            let _ = fs::create_dir_all(base.join(file).parent().unwrap()).and_then(|()| fs::write(base.join(file), file.to_str().unwrap()));
        }
        for (link, target) in &links {
            if base.join(link).parent().unwrap().canonicalize().is_ok_and(|real| Some(&*real) == base.join(link).parent()) {
                let _ = symlink(target.clone().unwrap_or_else(|absolute| base.join(absolute)), base.join(link));
            }
        }
        let mut before = BTreeMap::new();
        contents(&base, Path::new(""), &mut before);

        for (path, text) in &before {
            let read = jail.read(&base.join(path), PageRequest::default());
            prop_assert!(text.is_none() || read.is_ok() == is_open(path, false), "{path:?}");
        }
        let paths = || attempts.iter().map(|(path, _)| path.clone()).chain(links.iter().map(|(link, _)| base.join(link)));
        for path in paths().chain([".".into()]) {
            if let Ok(page) = jail.read(&path, PageRequest::default()) {
                prop_assert!(is_open(page.lines[0].as_ref(), false) && !path.ends_with(".env"), "{path:?}");
            }
            if let Ok((real, Some(found))) = jail.stat(&path) {
                prop_assert!(is_open(real.strip_prefix(&base).unwrap(), found.kind == Kind::Dir), "{path:?}");
            }
            let Ok(listing) = jail.list(&path, 5, 0..1000) else { continue };
            for entry in listing.entries {
                let real = listing.path.join(&entry.name);
                let inside = real.strip_prefix(&base).unwrap();
                prop_assert!(before.contains_key(inside) && is_open(inside, real.is_dir()), "{path:?} lists {real:?}");
                prop_assert!(entry.kind != Kind::File || jail.read(&path.join(entry.name), PageRequest::default()).is_ok());
            }
        }

        for (path, (_, mode)) in paths().zip(attempts.iter().cycle()) {
            let _ = jail.write(&path, b"written", *mode);
        }
        let mut after = BTreeMap::new();
        contents(temp.path(), Path::new(""), &mut after);
        for (path, text) in after.iter().filter(|(path, _)| !Path::new("1/2/3/4/5/6/7/8").starts_with(path)) {
            let path = path.strip_prefix("1/2/3/4/5/6/7/8").unwrap();
            let may_change = is_open(path, text.is_none()) && !path.iter().any(|name| name == ".git");
            prop_assert!(before.remove(path).as_ref() == Some(text) || may_change, "{path:?}");
        }
        prop_assert!(before.is_empty());
    }
}

#[test]
fn swapping_a_folder_for_an_outward_link_lets_nothing_out() {
    // In memory, since each write is synced.
    let temp = tempfile::tempdir_in("/dev/shm").unwrap();
    let (jail, at) = (jail(temp.path()), |path: &str| temp.path().join(path));
    fs::create_dir(at("root/folder")).unwrap();
    fs::write(at("root/folder/file"), "inside").unwrap();
    fs::write(at("root-other/file"), "outside").unwrap();
    symlink(at("root-other"), at("root/link")).unwrap();

    let (done, mut served, mut refused, mut escaped) = (AtomicBool::new(false), 0, 0, 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                renameat_with(CWD, at("root/folder"), CWD, at("root/link"), RenameFlags::EXCHANGE).unwrap();
            }
        });
        for round in 0..100_000 {
            let write = |path: &str, mode| jail.write(path.as_ref(), b"inside", mode).map(|_| false);
            let outcome = match round % 8 {
                0 => write("folder/file", WriteMode::Overwrite),
                1 => write("folder/log", WriteMode::Append),
                2 => write("folder/made/new", WriteMode::Overwrite),
                3 => jail.list("folder".as_ref(), 1, 0..9).map(|listing| {
                    listing.entries.iter().any(|entry| entry.metadata.is_some_and(|found| found.size == 7))
                }),
                _ => jail
                    .read("folder/file".as_ref(), PageRequest::default())
                    .map(|page| page.lines != ["inside"]),
            };
            *match outcome {
                Ok(true) => &mut escaped,
                Ok(false) => &mut served,
                Err(_) => &mut refused,
            } += 1;
        }
        done.store(true, Ordering::Relaxed);
    });
    assert!(
        escaped == 0 && served > 0 && refused > 0,
        "{escaped} escaped, {served} served, {refused} refused"
    );
    assert_eq!(fs::read_dir(at("root-other")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(at("root-other/file")).unwrap(), "outside");
}
