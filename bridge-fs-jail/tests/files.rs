//! Paging, names and writing.

#![expect(clippy::unwrap_used, reason = "a test's helper should fail its test at once")]

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::Path,
};

use bridge_fs_jail::{ErrorKind, Folders, Jail, PageRequest, SensitiveNames, WriteMode, names};
use proptest::{prelude::*, test_runner::RngSeed};

fn jail() -> (Jail, tempfile::TempDir) {
    let root = tempfile::tempdir().unwrap();
    let folders = Folders::new("/nonexistent".into(), vec![root.path().into()], vec![]).unwrap();
    (Jail::new(folders, SensitiveNames::new([""; 0]).unwrap()), root)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn pages_add_up_to_the_text_however_it_was_saved(
        lines in prop::collection::vec("[a汉😀 ]{0,30}", 0..12),
        (end, last_end, encoding) in (prop::sample::select(vec!["\n", "\r\n", "\r"]), any::<bool>(), 0..4),
        (room, limit) in (1..60_usize, 1..5_usize),
    ) {
        let clean = lines.join("\n") + if last_end { "\n" } else { "" };
        let text = clean.replace('\n', end);
        let units = || "\u{feff}".encode_utf16().chain(text.encode_utf16());
        let bytes = match encoding {
            0 => text.clone().into_bytes(),
            1 => format!("\u{feff}{text}").into_bytes(),
            2 => units().flat_map(u16::to_le_bytes).collect(),
            _ => units().flat_map(u16::to_be_bytes).collect(),
        };
        let (jail, root) = jail();
        fs::write(root.path().join("f"), bytes).unwrap();

        let (mut request, mut read) = (PageRequest { lines: limit, room, ..PageRequest::default() }, Vec::<String>::new());
        loop {
            let mut page = jail.read("f".as_ref(), request).unwrap();
            prop_assert_eq!(page.total_lines, Some(clean.lines().count() as u64));
            prop_assert!(page.lines.len() <= limit && page.lines.concat().chars().count() <= room);
            if request.start.column > 1 {
                *read.last_mut().unwrap() += &page.lines.remove(0);
            }
            read.extend(page.lines);
            let Some(next) = page.next else { break };
            request.start = next;
        }
        prop_assert_eq!(read, clean.lines().collect::<Vec<_>>());
    }

    #[test]
    fn every_listed_name_opens_its_file(name in prop::collection::vec(
        prop::sample::select(vec![&b"\xE9"[..], b"E9", b"\xEF\xBF\xBD", b" ", b"\n", b"\\", b"~", b"e\xCC\x81", b"\xC3\xA9", b"\xE6\xB1"]), 1..5,
    )) {
        let (jail, root) = jail();
        fs::write(root.path().join(OsStr::from_bytes(&name.concat())), "here").unwrap();
        let shown = names::show(&jail.list(".".as_ref(), 1, 0..1).unwrap().entries[0].name).into_owned();
        prop_assert_eq!(jail.read(&names::parse(&format!("./{shown}")), PageRequest::default()).unwrap().lines, ["here"]);
    }
}

#[test]
fn overwrite_keeps_the_mode_and_of_many_creators_one_wins() {
    let (jail, root) = jail();
    let winners = std::thread::scope(|scope| {
        let racers: Vec<_> = (0..8)
            .map(|_| scope.spawn(|| jail.write("a/b/c".as_ref(), b"1", WriteMode::CreateNew)))
            .collect();
        racers
            .into_iter()
            .filter_map(|racer| {
                racer.join().unwrap().map_err(|error| assert_eq!(error.kind, ErrorKind::Exists)).ok()
            })
            .count()
    });
    assert_eq!(winners, 1);

    let file = root.path().join("a/b/c");
    fs::set_permissions(&file, fs::Permissions::from_mode(0o750)).unwrap();
    jail.write("a/b/c".as_ref(), b"2", WriteMode::Overwrite).unwrap();
    jail.write("a/b/c".as_ref(), b"3", WriteMode::Append).unwrap();
    assert_eq!(
        (fs::read(&file).unwrap(), file.metadata().unwrap().permissions().mode() & 0o777),
        (b"23".into(), 0o750)
    );
    assert_eq!(fs::read_dir(root.path().join("a/b")).unwrap().count(), 1);
}

#[test]
fn a_listing_is_sorted_and_enters_bulky_folders_only_by_path() {
    let (jail, root) = jail();
    for file in ["b/2", "b/1", "a", "target/x", "node_modules/y", "b/deep/z"] {
        jail.write(file.as_ref(), b"", WriteMode::CreateNew).unwrap();
    }
    std::os::unix::fs::symlink(root.path(), root.path().join("b/loop")).unwrap();
    let names = |path: &str, page| {
        let entries = jail.list(Path::new(path), 2, page).unwrap().entries;
        entries
            .iter()
            .map(|entry| format!("{}{}", entry.name.display(), if entry.unlisted { "!" } else { "" }))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(names(".", 0..99), "a b b/1 b/2 b/deep b/loop node_modules! target!");
    assert_eq!((names(".", 3..5), names("target", 0..9)), ("b/2 b/deep".into(), "x".into()));
}

#[test]
fn a_later_page_shows_what_has_changed_since_the_one_before() {
    let (jail, root) = jail();
    let at = |name: &str| root.path().join(name);
    for file in ["list/a", "list/b", "list/inner/c", "elsewhere/plain"] {
        jail.write(file.as_ref(), b"", WriteMode::CreateNew).unwrap();
    }
    let link = |target: &str, name: &str| std::os::unix::fs::symlink(at(target), at(name)).unwrap();
    link("elsewhere/plain", "list/link");
    // Names are kept only once their folder has been still for a while.
    std::thread::sleep(std::time::Duration::from_millis(2100));
    let rest_after = |change: &dyn Fn()| {
        assert_eq!(jail.list("list".as_ref(), 2, 0..1).unwrap().entries[0].name, Path::new("a"));
        change();
        let rest = jail.list("list".as_ref(), 2, 1..99).unwrap().entries;
        rest.iter().map(|entry| entry.name.display().to_string()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(rest_after(&|| ()), "b inner inner/c link");
    let turn_secret = || {
        fs::rename(at("elsewhere/plain"), at("elsewhere/.env")).unwrap();
        link("elsewhere/.env", "elsewhere/plain");
    };
    assert_eq!(rest_after(&turn_secret), "b inner inner/c");
    assert_eq!(rest_after(&|| fs::write(at("list/inner/d"), "").unwrap()), "b inner inner/c inner/d");
    assert_eq!(rest_after(&|| fs::remove_file(at("list/inner/c")).unwrap()), "b inner inner/d");
}
