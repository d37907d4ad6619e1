//! A worktree's view: the whole project, ready to build, with no way to the original code.

use std::path::Path;

use bridge_testkit::{Bridge, Scratch, Step};
use futures::future::join_all;
use serde_json::{Value, json};

use super::{output_of, play, read, repository, result, write};
use crate::{
    changes::{isolated, on, paths},
    world::{assert_failure, bridge, done, settled, submit, task},
};

fn state(scratch: &Scratch, folder: &Path) -> String {
    scratch.sh(folder, r"find . -printf '%p %s %T@ %C@\n' | sort | cksum")
}

/// A task passes `check` as it finds the project, and fails it after `harm`. Neither writes in the project.
async fn assert_checks_test_the_copy(
    scratch: &Scratch,
    bridge: &Bridge,
    folder: &Path,
    check: &str,
    harm: &str,
) -> Value {
    let top = scratch.sh(folder, "git rev-parse --show-toplevel");
    let (before, checked) =
        (state(scratch, top.trim().as_ref()), json!({"isolation": "worktree", "checks": [check]}));
    let passed = done(bridge, task(folder, [Step::bash("touch harmless")], checked.clone())).await;
    let failed = bridge.call("agent_run", task(folder, [Step::bash(harm)], checked)).await;
    assert_eq!(failed["code"], "check-failed", "{failed}");
    assert_eq!(state(scratch, top.trim().as_ref()), before);
    passed
}

#[tokio::test]
async fn an_editable_install_and_linked_packages_lead_to_the_copy() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    let python = repository(
        &scratch,
        "python",
        r#"printf '.venv\n.env\n__pycache__\n' >.gitignore; echo key >.env
        mkdir -p src/calc; echo 'ONE = 1' >src/calc/__init__.py; python3 -m venv --without-pip .venv
        echo "$PWD/src" >"$(echo .venv/lib/*/site-packages)/calc.pth"
        printf '#!%s\nimport calc\nassert calc.ONE == 1\n' "$PWD/.venv/bin/python" >.venv/bin/tests; chmod +x .venv/bin/tests; .venv/bin/tests"#,
    );
    for check in
        ["test -f .env && .venv/bin/tests".to_owned(), format!("cd /; {}/.venv/bin/tests", python.display())]
    {
        assert_checks_test_the_copy(
            &scratch,
            &bridge,
            &python,
            &check,
            "echo 'ONE = 2' >src/calc/__init__.py",
        )
        .await;
    }

    let node = repository(
        &scratch,
        "node",
        r#"echo node_modules >.gitignore; mkdir -p packages/app packages/lib
        echo '{"workspaces": ["packages/*"]}' >package.json; echo 'module.exports = 1' >packages/lib/index.js
        for name in app lib; do echo "{\"name\": \"$name\", \"version\": \"1.0.0\"}" >packages/$name/package.json; done
        npm install --offline --no-audit --silent"#,
    );
    let check = r#"cd ../app; node -e 'require("assert").equal(require("lib"), 1)'"#;
    let passed = assert_checks_test_the_copy(
        &scratch,
        &bridge,
        &node.join("packages/lib"),
        check,
        "echo 'module.exports = 2' >index.js",
    )
    .await;
    assert_eq!(paths(&passed), ["harmless"]);
    assert!(on(&bridge, "task_diff", &passed).await["diff"].as_str().unwrap().contains(" b/harmless\n"));
    assert_eq!(on(&bridge, "task_apply", &passed).await["files"], 1);
    assert!(node.join("packages/lib/harmless").exists());
}

#[tokio::test]
async fn cargo_reuses_the_projects_build_but_never_takes_it_for_that_of_other_code() {
    let scratch = Scratch::new();
    let tools = Path::new(env!("CARGO")).with_file_name("");
    let path = format!("{}:{}", tools.display(), std::env::var("PATH").unwrap());
    let bridge = bridge(&scratch).env("PATH", &path).start().await;
    let cargo = format!("export PATH='{path}'; cargo");
    let project = repository(
        &scratch,
        "rust",
        &format!(
            r#"echo target >.gitignore; printf '[workspace]\nresolver = "3"\n' >Cargo.toml
        for name in base app; do {cargo} new -q --lib --vcs none $name; done; echo 'base = {{ path = "../base" }}' >>app/Cargo.toml
        echo 'pub const ONE: u8 = 1;' >base/src/lib.rs; echo '#[test] fn one() {{ assert_eq!(base::ONE, 1) }}' >app/src/lib.rs
        cargo test -q --lib -p app"#
        ),
    );
    let (app, harm) = (project.join("app"), "sed -i 's/, 1)/, 2)/' src/lib.rs");
    let passed = assert_checks_test_the_copy(&scratch, &bridge, &app, "cargo test --lib", harm).await;
    assert!(!passed["checks"][0]["output"].as_str().unwrap().contains("Compiling"), "{passed}");

    let steps = [Step::bash(harm), Step::say("Done.").after_gate("built")];
    let id =
        submit(&bridge, task(&app, steps, json!({"isolation": "worktree", "checks": ["cargo test --lib"]})))
            .await;
    scratch.model().wait_for_gate("built").await;
    scratch.sh(&app, &format!("touch src/lib.rs; {cargo} test -q --lib"));
    scratch.model().open_gate("built");
    let failed = settled(&bridge, &id).await;
    let output = failed["result"]["checks"][0]["output"].as_str().unwrap();
    assert!(failed["code"] == "check-failed" && !output.contains("Compiling base"), "{failed}");
}

#[tokio::test]
async fn every_tier_and_tool_sees_the_copy_and_nothing_that_the_project_gains() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    let app = repository(
        &scratch,
        "app",
        "echo node_modules >.gitignore; mkdir -p src node_modules/lib; echo old | tee src/f node_modules/lib/f",
    );
    for tier in ["read-only", "workspace-write", "danger-full-access"] {
        let steps = [
            Step::bash("ls; cat node_modules/lib/f; git status --short").after_gate(tier),
            read("node_modules/lib/f"),
            write(app.join("written"), "new"),
            Step::bash(format!("cd {}; git mv src lib; rm -rf node_modules; ls", app.display())),
        ];
        let id = submit(&bridge, task(&app, steps, json!({"isolation": "worktree", "sandbox": tier}))).await;
        scratch.model().wait_for_gate(tier).await;
        scratch.sh(&app, "touch later src/later");
        let before = state(&scratch, &app);
        scratch.model().open_gate(tier);
        let ended = &settled(&bridge, &id).await["result"];
        assert_eq!(result(ended, 0), "node_modules\nsrc\nold", "{tier}");
        assert!(result(ended, 1).contains("old"), "{ended}");
        if tier != "read-only" {
            assert_eq!((result(ended, 3), paths(ended)), ("lib\nwritten", vec!["lib/f", "src/f", "written"]));
        }
        assert_eq!(state(&scratch, &app), before);
        scratch.sh(&app, "rm later src/later");
    }
}

#[tokio::test]
async fn without_overlays_the_ignored_folders_are_copied() {
    let scratch = Scratch::new();
    let real = scratch.sh(scratch.root(), "command -v bwrap");
    let old = format!(
        r#"case "$*" in *--overlay*) echo 'bwrap: Unknown option' >&2; exit 1; esac; exec {} "$@""#,
        real.trim()
    );
    let folder = scratch.executable("old/bwrap", &old).with_file_name("");
    let bridge = bridge(&scratch)
        .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
        .start()
        .await;
    let app = repository(
        &scratch,
        "app",
        "echo node_modules >.gitignore; mkdir node_modules; echo 1 >f; ln -s $PWD/f node_modules/f",
    );
    assert_checks_test_the_copy(&scratch, &bridge, &app, "grep -q 1 node_modules/f", "echo 2 >f").await;
}

#[tokio::test]
async fn git_is_as_in_the_project_and_commits_are_the_users() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    let lib = repository(&scratch, "lib", "touch f");
    let app = repository(
        &scratch,
        "app",
        &format!(
            "mkdir in out; echo 1 | tee f in/f out/f; git -c protocol.file.allow=always submodule -q add {} in/lib",
            lib.display()
        ),
    );
    scratch.sh(&app, r"git switch -qc side; echo side >f; git commit -qam side; git switch -q main; echo main >f; git commit -qam main
        git worktree add -q ../linked; echo stashed >f; git stash -q; git sparse-checkout set in; git merge side || :
        printf '#!/bin/sh\necho hooked >>$1\n' >.git/hooks/commit-msg; chmod +x .git/hooks/commit-msg");
    let look = "git status; git submodule status; git -C in/lib log --oneline; git sparse-checkout list 2>&1; git stash list; git log --oneline";
    for folder in [app.clone(), app.with_file_name("linked")] {
        let expected = scratch.sh(&folder, &format!("set +e; {look}"));
        assert_eq!(output_of(&bridge, &folder, look, isolated()).await, expected.trim());
    }
    let commit = Step::bash("echo both >f; git commit -qam merged; git log -1 --format='%an %p%n%B'");
    let merged = play(&bridge, &app, [commit], isolated()).await;
    let words: Vec<_> = result(&merged, 0).split_whitespace().collect();
    assert!(matches!(words[..], ["Tester", _, _, "merged", "hooked"]), "{merged}");
    assert_eq!(merged["commits"][0]["subject"], "merged");
    assert!(app.join(".git/MERGE_HEAD").exists());
}

#[tokio::test]
async fn setup_runs_first_and_eight_worktrees_serve_on_one_port() {
    let scratch = Scratch::new();
    let (bridge, app) =
        (bridge(&scratch).start().await, repository(&scratch, "app", "echo site >.gitignore"));
    let failed = bridge
        .call("agent_run", task(&app, [], json!({"isolation": "worktree", "setup": ["echo no tool; false"]})))
        .await;
    assert_failure(&failed, "setup-failed", "no tool");
    assert!(scratch.model().agent_requests().is_empty());

    let serve = "python3 -m http.server -d site 8000 >/dev/null 2>&1 &";
    let runs = (0..8).map(async |number| {
        let check = format!("curl -s --retry 20 --retry-delay 1 --retry-connrefused localhost:8000 | grep -x {number}");
        let more = json!({"isolation": "worktree", "setup": [format!("mkdir site; echo {number} >site/index.html")], "checks": [check]});
        done(&bridge, task(&app, [Step::bash(serve), Step::say("Serving.").after_gate(number.to_string())], more)).await
    });
    let all_at_once = async {
        for number in 0..8 {
            scratch.model().wait_for_gate(&number.to_string()).await;
        }
        (0..8).for_each(|number| scratch.model().open_gate(&number.to_string()));
    };
    for served in tokio::join!(join_all(runs), all_at_once).0 {
        assert!(served["background"][0]["url"].is_string(), "{served}");
        assert_eq!(on(&bridge, "task_undo", &served).await["discarded"], true);
    }
}

#[tokio::test]
async fn readers_and_worktrees_start_from_the_snapshot_of_a_task_that_writes_in_place() {
    let scratch = Scratch::new();
    let (bridge, app) =
        (bridge(&scratch).start().await, repository(&scratch, "app", "mkdir sub; echo old >sub/f"));
    let steps = [Step::bash("echo half >f; touch new"), Step::say("Done.").after_gate("writing")];
    let writer = submit(&bridge, task(&app.join("sub"), steps, json!({}))).await;
    scratch.model().wait_for_gate("writing").await;
    assert!(on(&bridge, "task_diff", &writer).await["diff"].as_str().unwrap().contains("-old\n+half\n"));
    assert_eq!(output_of(&bridge, &app, "cat sub/*", isolated()).await, "old");
    let reader = play(&bridge, &app, [Step::bash("cat sub/*")], json!({"sandbox": "read-only"})).await;
    assert_eq!((result(&reader, 0), &reader["files"]), ("old", &json!([])));

    scratch.model().open_gate("writing");
    assert_eq!(settled(&bridge, &writer).await["changeState"], "in-place");
    assert_eq!(
        output_of(&bridge, &app, "cat sub/*", json!({"sessionId": reader["sessionId"]})).await,
        "half"
    );
}
