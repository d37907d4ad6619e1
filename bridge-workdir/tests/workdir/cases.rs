//! Folders as people have them.

use crate::*;

#[test]
fn undo_restores_exact_bytes_and_modes_and_leaves_git_alone() {
    let project = Project::new(
        r"echo '* text=auto' >.gitattributes; printf 'a\r\n' >crlf; echo k >key; printf '\0\1' >bin; commit
        chmod 600 key; echo dirty >dirty",
    );
    let state = || (list(&project.root), list(&project.root.join(".git")));
    let before = state();
    let (task, files) = project
        .run("", r"echo a >crlf; rm key; printf '\0\2' >bin; echo '* text=auto -diff' >.gitattributes");
    assert_eq!(files, [".gitattributes", "bin", "crlf", "key"]);
    assert!(diff(&task, "").contains("-a\r\n+a\n"), "{}", diff(&task, ""));
    assert!(diff(&task, "bin").contains("Binary files"));
    done(task.undo());
    assert_eq!(state(), before);
}

#[test]
fn nested_repositories_are_covered_and_nothing_planted_runs() {
    let project = Project::new(
        r#"mkdir ../lib; (cd ../lib; echo 1 >f; commit); git init -q; echo 1 >f; echo '*.log' >.gitignore
        git -c protocol.file.allow=always submodule -q add "$PWD/../lib" module; commit
        mkdir nested empty; (cd nested; echo 1 >f; commit); (cd empty; git init -q; echo 1 >f)
        trap="$PWD/../trap"; printf '#!/bin/sh\ntouch "%s"\ncat\n' "$PWD/../ran" >"$trap"; chmod +x "$trap"
        for repo in . module nested empty; do (cd $repo
            echo '* filter=x diff=x merge=x' >.gitattributes; echo '*.log' >.gitignore; touch a.log
            hooks=$(git rev-parse --git-path hooks); mkdir -p "$hooks"
            for hook in pre-commit post-checkout post-index-change reference-transaction; do cp "$trap" "$hooks/$hook"; done
            for key in core.fsmonitor filter.x.clean filter.x.smudge diff.x.textconv diff.external merge.x.driver
            do git config $key "$trap"; done
        ) done"#,
    );
    let (before, script) =
        (list(&project.root), "for repo in . module nested empty; do echo 2 >$repo/f; done");
    let (task, files) = project.run("", script);
    assert_eq!(files, ["empty/f", "f", "module/f", "nested/f"]);
    assert_eq!(diff(&task, "").matches("-1\n+2\n").count(), 4);
    done(task.undo());
    assert_eq!(list(&project.root), before);
    for folder in ["", "nested", "module"] {
        let task = project.task(folder);
        begin_in_worktree(&task).unwrap();
        sh(&task.worktree().path(), "echo 3 >>f");
        assert_eq!(changed(&task), ["f"]);
        done(task.apply());
    }
    assert!(!project.temp.path().join("ran").exists());
}

#[test]
fn large_files_are_listed_and_too_large_a_folder_is_refused() {
    let project = Project::new("truncate -s 65M big; echo 1 >small");
    let (task, files) = project.run("", "echo more >>big; echo 2 >small");
    assert_eq!(files, ["big", "small"]);
    assert_eq!(task.diff(whole(), 0, 999).unwrap().unshown, [Path::new("big")]);
    let undone = task.undo().unwrap();
    assert!(matches!(undone, ApplyOutcome::Done { not_restored, .. } if not_restored == [Path::new("big")]));
    assert_eq!(sh(&project.root, "cat small"), "1\n");

    let sum = sh(&project.root, "cksum big");
    done(project.run("", "mv big backup; echo new >big").0.undo());
    assert_eq!(sh(&project.root, "test ! -e backup; cksum big"), sum);

    let (task, _) = project.run("", "gzip big");
    assert!(matches!(task.undo().unwrap(), ApplyOutcome::Conflicts(found) if found.len() == 1));
    sh(&project.root, "test -f big.gz; truncate -s 3G big");
    assert!(matches!(task.begin(), Err(bridge_workdir::Error::TooLarge(_))));
}

#[test]
fn the_diff_pages_applies_and_keeps_secrets() {
    let project = Project::new(
        "mkdir d; seq 99 >'d/a b'; echo 1 >gone; echo 1 >swap; echo hunter1 >secret; cp -a . ../old",
    );
    let (task, _) = project.run(
        "",
        "seq 50 150 >'d/a b'; echo 你好 >d/文件; printf x >'new\nline'; rm gone swap; mkdir swap; echo 2 >swap/f
        printf '\\0\\1' >bin; ln -s d link; for n in $(seq 50); do printf '\\304\\343'; done >gbk; echo hunter2 >secret",
    );
    let (patch, mut paged, mut next) = (task.diff(whole(), 0, 1 << 20).unwrap().diff, Vec::new(), Some(0));
    while let Some(offset) = next {
        let page = task.diff(whole(), offset, 40).unwrap();
        let stray: usize = page.diff.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
        assert!(3 * stray <= 40);
        paged.extend(page.diff);
        next = page.next;
    }
    assert_eq!(paged, patch);
    assert!(!diff(&task, "").contains("hunter") && diff(&task, "secret").is_empty());
    for (path, count) in [("d", 2), ("d/", 2), ("d/文件", 1), ("swap", 2), ("link", 1), ("nothing", 0)] {
        assert_eq!(diff(&task, path).matches("diff --git").count(), count, "{path}");
    }
    fs::write(project.temp.path().join("patch"), patch).unwrap();
    sh(&project.root, "cd ../old; git apply ../patch; echo hunter2 >secret");
    assert_eq!(list(&project.temp.path().join("old")), list(&project.root));
}

#[test]
fn a_diff_does_not_follow_a_link_that_replaced_a_folder() {
    let project = Project::new("mkdir -p d/e ../outside; echo 1 >d/e/f");
    let (task, _) = project.run("", r#"rm -r d; ln -s "$PWD/../outside" d"#);
    assert!(diff(&task, "d/e").contains("-1\n"));
    done(task.undo());
    assert!(list(&project.temp.path().join("outside")).is_empty());
}

#[test]
fn a_later_edit_is_merged_unless_it_is_to_the_same_lines() {
    let project = Project::new("seq 9 >f");
    let (task, _) = project.run("", "sed -i s/1/task/ f; touch new");
    sh(&project.root, "sed -i s/task/same/ f");
    let before = list(&project.root);
    assert!(matches!(task.undo().unwrap(), ApplyOutcome::Conflicts(_)));
    assert_eq!(list(&project.root), before);
    sh(&project.root, "sed -i 's/same/task/; s/9/later/' f");
    done(task.undo());
    assert_eq!(sh(&project.root, "ls; cat f"), "f\n1\n2\n3\n4\n5\n6\n7\n8\nlater\n");
}

#[test]
fn an_apply_that_fails_midway_is_taken_back() {
    let project = Project::new("echo 1 >a; echo 1 >z");
    let task = project.task("");
    begin_in_worktree(&task).unwrap();
    sh(&task.worktree().path(), "rm a; mkdir -m 700 a; echo 2 >a/f; echo 2 >z");
    assert_eq!(changed(&task), ["a", "a/f", "z"]);
    // A folder with the name of z's draft makes the last write fail, even for root.
    let draft = blake3::hash(b"z").to_hex();
    fs::create_dir(project.root.join(format!(".{}.tmp", &draft[..16]))).unwrap();
    let before = list(&project.root);
    assert!(task.apply().is_err());
    assert_eq!(list(&project.root), before);
}

#[test]
fn hundreds_of_files_are_saved_and_replaced_and_a_crash_leaves_no_draft() {
    let project = Project::new("mkdir d; for n in $(seq 300); do echo old $n >d/$n; done");
    let before = list(&project.root);
    let (task, _) = project.run("", "sed -i s/old/new/ d/*");
    let after = list(&project.root);
    // As a run leaves it that was cut short.
    let draft = blake3::hash(b"d/7").to_hex();
    sh(&project.root, &format!("echo old 1 >d/1; echo ol >d/.{}.tmp", &draft[..16]));
    let ApplyOutcome::Done { files: 299, saved: Some(saved), .. } = task.undo().unwrap() else { panic!() };
    assert_eq!(list(&project.root), before);
    let same = |(path, (_, bytes)): &(PathBuf, (u32, Vec<u8>))| after[path].1 == *bytes;
    assert_eq!(list(&saved).into_iter().filter(same).count(), 1 + 299);
}

#[test]
fn undo_sets_no_mode_through_a_link() {
    for script in ["mkdir -p cur/x; chmod 555 cur/x", "mkdir -p cur/x; touch cur/x/f; chmod 555 cur/x cur"] {
        let project = Project::new("mkdir -p real/x; ln -s real cur");
        let before = list(&project.root);
        done(project.run("", &format!("rm cur; {script}")).0.undo());
        assert_eq!(list(&project.root), before, "{script}");
    }
}

#[test]
fn undo_writes_in_read_only_folders_and_leaves_their_modes_right() {
    if ran_as_plain_user() {
        return;
    }
    for script in [
        "touch d/new; chmod 555 d",
        "rm f; mkdir f; touch f/new; chmod 555 f",
        "echo 2 >locked/f",
        "chmod u+w locked; rm locked/f; mkdir locked/new; chmod u-w locked",
        "touch new; chmod 555 .",
    ] {
        let project = Project::new("mkdir d locked; echo 1 | tee f locked/f; chmod 1555 locked");
        let before = list(&project.root);
        let (task, _) = project.run("", script);
        let top = sh(&project.root, "stat -c %a .");
        done(task.undo());
        assert_eq!((list(&project.root), sh(&project.root, "stat -c %a .")), (before, top), "{script}");
        sh(&project.root, "chmod -R u+w .");
    }
}

#[test]
fn a_file_that_vanishes_during_the_comparison_is_absent() {
    for vanish in ["rm d/new d/old", "rm -r d; touch d", "rm d/*; mkdir d/new; ln -s gone d/old"] {
        let project = Project::new("mkdir d; echo 1 | tee a d/old");
        let (before, task) = (list(&project.root), project.task(""));
        task.begin().unwrap();
        sh(&project.root, "echo 2 | tee a d/new d/old");
        // This is asked after the scan, and first of `a`.
        let files = task
            .compare(&Writers::default(), |path| path.ends_with("a") && sh(&project.root, vanish) == "secret")
            .unwrap()
            .files;
        let files: Vec<_> = files.iter().map(|file| (file.path.to_str().unwrap(), file.status)).collect();
        assert_eq!(files, [("a", FileStatus::Modified), ("d/old", FileStatus::Deleted)], "{vanish}");
        sh(&project.root, "rm -r d; mkdir d");
        done(task.undo());
        assert_eq!(list(&project.root), before);
    }
}

#[test]
fn undo_and_apply_keep_owners_attributes_and_hard_links() {
    for in_worktree in [false, true] {
        // Only root can give files away, and others keep their own.
        let project = Project::new(
            r#"echo 1 | tee plain linked gone; chmod 444 linked; ln linked ../outside
            [ "$(id -u)" != 0 ] || chown -R 1234:5678 .; sleep 0.1"#,
        );
        xattr::set(project.root.join("plain"), "user.note", b"kept").unwrap();
        let (task, owner) = (project.task(""), sh(&project.root, "stat -c %u:%g ."));
        if in_worktree { begin_in_worktree(&task) } else { task.begin() }.unwrap();
        let script =
            "chmod 644 linked; echo 2 | tee plain linked; chmod 444 linked; rm gone; mkdir d; ln -s x d/new";
        sh(&if in_worktree { task.worktree().path() } else { project.root.clone() }, script);
        changed(&task);
        done(if in_worktree { task.apply() } else { task.undo() });
        let expected = if in_worktree { "2\n" } else { "1\n" }.repeat(3) + "444\n";
        assert_eq!(sh(&project.root, "cat plain linked ../outside; stat -c %a linked"), expected);
        assert_eq!(sh(&project.root, r"find . -printf '%U:%G\n' | sort -u"), owner);
        assert_eq!(xattr::get(project.root.join("plain"), "user.note").unwrap().unwrap(), b"kept");
    }
}

#[test]
fn undoing_a_new_hard_link_leaves_its_other_name_alone() {
    let project = Project::new("echo a >a; echo b >b; sleep 0.1");
    done(project.run("", "ln -f a b").0.undo());
    assert_eq!(sh(&project.root, "cat a b"), "a\nb\n");
}

#[test]
fn a_worktrees_diff_follows_its_later_changes() {
    let project = Project::new("echo 1 >f");
    let task = project.task("");
    begin_in_worktree(&task).unwrap();
    for (line, as_checked) in [("2", Checked::Unknown), ("3", Checked::Stale), ("3", Checked::Passed)] {
        sh(&task.worktree().path(), &format!("echo {line} >f"));
        changed(&task);
        assert!(diff(&task, "").ends_with(&format!("+{line}\n")));
        assert_eq!(task.checked().unwrap(), as_checked);
        task.mark_passed().unwrap();
    }
}
