//! Random trees, random tasks and random later edits.

use std::{collections::BTreeSet, ffi::OsStr, os::unix::ffi::OsStrExt};

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::*;

const NAMES: [&[u8]; 4] = [b"a", b"-b c", "文\n件".as_bytes(), b"\xff*"];

/// A path, what to put there, and which variety of it.
type Edit = (Vec<usize>, u8, usize);

fn edits(most: usize) -> impl Strategy<Value = Vec<Edit>> {
    vec((vec(0..NAMES.len(), 1..4), 0..8_u8, 0..12_usize), 0..most)
}

fn edit(root: &Path, edits: &[Edit]) {
    for (names, kind, variety) in edits {
        let mut path = root.to_owned();
        for name in names {
            if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                let _ = fs::remove_file(&path);
                fs::create_dir(&path).unwrap();
            }
            path.push(OsStr::from_bytes(NAMES[*name]));
        }
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        let set_mode = |mode| fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        match kind {
            0 => {}
            1 => std::os::unix::fs::symlink(["a", ".", "gone"][variety % 3], &path).unwrap(),
            2 => fs::create_dir(&path).map(|()| set_mode([0o755, 0o700][variety % 2])).unwrap(),
            _ => {
                let line =
                    |line| if line == *variety { format!("{kind}\r\n") } else { format!("line {line}\n") };
                fs::write(&path, (0..12).map(line).collect::<String>()).unwrap();
                set_mode([0o644, 0o644, 0o600, 0o755][variety % 4]);
            }
        }
    }
}

fn differing(one: &Listing, other: &Listing) -> BTreeSet<PathBuf> {
    let leaf = |side: &Listing, path| side.get(path).filter(|(mode, _)| mode & 0o170000 != 0o040000).cloned();
    one.keys().chain(other.keys()).filter(|path| leaf(one, *path) != leaf(other, *path)).cloned().collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 120, max_shrink_iters: 100, rng_seed: RngSeed::Fixed(6), failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn undo_and_apply_are_exact_or_change_nothing(
        start in edits(14), work in edits(7), later in edits(3), in_worktree: bool,
    ) {
        let project = Project::new("");
        let (root, task) = (&project.root, project.task(""));
        edit(root, &start);
        let before = list(root);
        if in_worktree { begin_in_worktree(&task) } else { task.begin() }.unwrap();
        let folder = if in_worktree { task.worktree().path() } else { root.clone() };
        prop_assert_eq!(&list(&folder), &before);
        edit(&folder, &work);
        let after = list(&folder);
        let files: BTreeSet<_> = task.compare(&Writers::default(), |_| false).unwrap().files.into_iter().map(|file| file.path).collect();
        prop_assert_eq!(&files, &differing(&before, &after));
        for path in files.iter().take(2).flat_map(|file| file.ancestors()) {
            let shown = diff(&task, path).lines().filter(|line| line.starts_with("diff --git")).count();
            // A file that becomes a link has two headers. Git shows no mode but the executable bit.
            let within = files.iter().filter(|file| file.starts_with(path));
            let bytes = |side: &Listing, file| side.get(file).map(|(_, bytes)| bytes.clone());
            let rewritten = within.clone().filter(|file| bytes(&before, *file) != bytes(&after, *file));
            prop_assert!((rewritten.count()..=2 * within.count()).contains(&shown), "{path:?}");
        }
        task.release();

        edit(root, &later);
        let now = list(root);
        let (outcome, from, to) =
            if in_worktree { (task.apply(), &before, &after) } else { (task.undo(), &after, &before) };
        let end = list(root);
        match outcome.unwrap() {
            ApplyOutcome::Conflicts(_) => prop_assert!(now != *from && end == now),
            ApplyOutcome::Done { saved, .. } => {
                prop_assert!(now != *from || end == *to);
                let (saved, edited) = (saved.as_deref().map(list).unwrap_or_default(), differing(from, &now));
                for path in differing(&now, &end) {
                    prop_assert!(files.contains(&path));
                    if let Some((_, bytes)) = now.get(&path).filter(|(_, bytes)| !bytes.is_empty()) {
                        prop_assert_eq!(saved.get(&path).map(|(_, kept)| kept), Some(bytes));
                    }
                }
                prop_assert!(differing(&end, to).is_subset(&edited));
            }
        }
    }
}
