//! Random trees, rules, renames and changes of rules, with git as the judge of what counts.

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::*;

const RULES: [&str; 16] = [
    "a", "/b", "c/", "*.x", "!a", "!*.x", "a/b", "**/c", "a/**", "!/c/", "[ab]", "*", "!*/", "*.{x,y}",
    "b/*", "# a",
];

fn path() -> impl Strategy<Value = String> {
    r"((a|b|c)/){0,2}(a|b|c|d\.x|e\.y)"
}

/// A line of shell. One that does not fit the tree fails, and changes nothing.
fn step() -> impl Strategy<Value = String> {
    let make = |path: &str| format!("mkdir -p $(dirname {path})");
    prop_oneof![
        5 => (path(), any::<u16>()).prop_map(move |(path, text)| format!("{} && echo {text} >>{path}", make(&path))),
        1 => (path(), any::<u16>()).prop_map(move |(path, text)| format!(r"{} && printf '\0{text}x\0' >{path}", make(&path))),
        1 => path().prop_map(|path| format!("rm -r {path}")),
        3 => ("[abc](/[abc])?", path()).prop_map(move |(from, to)| format!("{} && mv -T {from} {to}", make(&to))),
        3 => ("([abc]/)?", vec(select(&RULES[..]), 0..3))
            .prop_map(|(folder, rules)| format!("echo '{}' >{folder}.gitignore", rules.join("\n"))),
        1 => path().prop_map(|path| format!("git add -f {path}")),
    ]
}

fn play(folder: &Path, steps: &[String]) {
    sh(folder, &steps.iter().map(|step| format!("{step} || :\n")).collect::<String>());
}

/// The files that git tracks, or would offer to add.
fn seen_by_git(folder: &Path) -> BTreeSet<PathBuf> {
    let listed = sh(folder, "git ls-files --cached --others --exclude-standard");
    listed.lines().map(PathBuf::from).filter(|path| folder.join(path).is_file()).collect()
}

fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = list(folder).into_iter().filter(|(path, _)| folder.join(path).is_file());
    files.map(|(path, (_, bytes))| (path, bytes)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150, max_shrink_iters: 300, rng_seed: RngSeed::Fixed(13), failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn files_diff_and_undo_agree_with_git(start in vec(step(), 4..16), work in vec(step(), 1..8), in_worktree: bool) {
        let project = Project::new("git init -q --template=");
        let (root, task) = (&project.root, project.task(""));
        play(root, &start);
        sh(root, "mkdir ../old; cp -a . ../old; rm -rf ../old/.git");
        let (before, seen_before) = (files_in(root), seen_by_git(root));
        if in_worktree { begin_in_worktree(&task) } else { task.begin() }.unwrap();
        let folder = if in_worktree { task.worktree().path() } else { root.clone() };
        play(&folder, &work);
        let (after, seen) = (files_in(&folder), &seen_before | &seen_by_git(&folder));

        let files: BTreeSet<_> = changed(&task).into_iter().map(PathBuf::from).collect();
        let expected: BTreeSet<_> = seen.iter().filter(|path| before.get(*path) != after.get(*path)).cloned().collect();
        prop_assert_eq!(&files, &expected);

        // A patch cannot clear ignored files out of its way.
        let old = project.temp.path().join("old");
        before.keys().filter(|path| !seen.contains(*path)).for_each(|path| fs::remove_file(old.join(path)).unwrap());
        fs::write(project.temp.path().join("patch"), task.diff(whole(), 0, 1 << 20).unwrap().diff).unwrap();
        sh(&old, "find . -mindepth 1 -type d -empty -delete; git apply --allow-empty ../patch");
        let seen_after = after.clone().into_iter().filter(|(path, _)| seen.contains(path)).collect::<BTreeMap<_, _>>();
        prop_assert_eq!(files_in(&old), seen_after);

        let outcome = if in_worktree { task.apply() } else { task.undo() }.unwrap();
        let now = files_in(root);
        let ApplyOutcome::Done { saved, .. } = outcome else {
            // Only an ignored file that stands where a file has to go is a reason.
            let (blockers, wanted) = if in_worktree { (&before, &after) } else { (&after, &before) };
            let is_in_the_way = |blocker: &PathBuf| {
                wanted.keys().any(|path| path != blocker && (path.starts_with(blocker) || blocker.starts_with(path)))
            };
            prop_assert!(blockers.keys().filter(|path| !seen.contains(*path)).any(is_in_the_way));
            prop_assert_eq!(&now, blockers);
            return Ok(());
        };
        let (wanted, must_be_right) = match in_worktree {
            true => (&after, seen),
            false => (&before, &seen | &before.keys().cloned().collect()),
        };
        for path in &must_be_right {
            prop_assert_eq!(now.get(path), wanted.get(path), "{:?}", path);
        }
        let saved = saved.as_deref().map(files_in).unwrap_or_default();
        for (path, bytes) in before.iter().chain(&after) {
            prop_assert!(now.values().chain(saved.values()).any(|kept| kept == bytes), "{path:?} is lost");
        }
    }
}
